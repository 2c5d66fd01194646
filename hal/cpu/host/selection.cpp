#include "hal/cpu/host/host.hpp"

namespace jumar::hal::cpu {
namespace {

Dims true_indices(const Tensor& flags) {
  const auto* values = data_of<uint8_t>(flags);
  const int64_t size = flags.size();
  // One spare place lets the loop store without a branch.
  Dims indices(size - std::count(values, values + size, 0) + 1);
  for (int64_t i = 0, found = 0; i < size; ++i) {
    indices[found] = i;
    found += values[i] != 0;
  }
  indices.pop_back();
  return indices;
}

/// (Bool x) -> [rank, count]
void non_zero(const Operands& io) {
  const Tensor x = io.input(0);
  const Dims flat = true_indices(x);
  const int64_t count = std::ssize(flat);
  const Tensor result(DType::I64, {x.rank(), count});
  int64_t stride = x.size();
  for (int axis = 0; axis < x.rank() && count > 0; ++axis) {
    const int64_t size = x.shape()[axis];
    stride /= size;
    int64_t* row = data_of<int64_t>(result) + axis * count;
    // Indices ascend, so a division is needed only on leaving the block of `size * stride` or `stride` elements.
    int64_t block = 0;
    int64_t coordinate = 0;
    for (int64_t i = 0; i < count; ++i) {
      if (flat[i] >= block + size * stride) {
        block = flat[i] - flat[i] % (size * stride);
        coordinate = 0;
      }
      const int64_t within = flat[i] - block;
      if (stride == 1) {
        coordinate = within;
      } else if (within >= (coordinate + 1) * stride) {
        coordinate = within / stride;
      }
      row[i] = coordinate;
    }
  }
  io.set_output(0, result);
}

void compress(const Operands& io) {
  const Tensor x = io.input(0);
  const int axis = static_cast<int>(io.integer("axis"));
  const Dims indices = true_indices(io.input(1));
  if (!indices.empty() && indices.back() >= x.shape()[axis]) {
    fail(ErrorCode::InvalidArgument, "the condition selects index {} of a size of {}", indices.back(), x.shape()[axis]);
  }
  io.set_output(0, take(x, axis, indices));
}

/// Keys that order as the elements do, with those of each slice along the axis together.
std::vector<uint64_t> slice_keys(const Tensor& x, const AxisSplit& split) {
  std::vector<uint64_t> flat(x.size());
  if (x.dtype() == DType::String) {
    std::vector<std::string_view> sorted(x.size());
    for (int64_t i = 0; i < x.size(); ++i) sorted[i] = x.string_at(i);
    std::ranges::sort(sorted);
    for (int64_t i = 0; i < x.size(); ++i) flat[i] = std::ranges::lower_bound(sorted, x.string_at(i)) - sorted.begin();
  } else {
    for (int64_t i = 0; i < x.size(); ++i) flat[i] = order_key(x, i);
  }
  if (split.outer == 1) return flat;
  std::vector<uint64_t> keys(flat.size());
  for (int64_t run = 0; run * split.inner < x.size(); ++run) {
    std::copy_n(&flat[run * split.inner], split.inner,
                &keys[(run % split.length * split.outer + run / split.length) * split.inner]);
  }
  return keys;
}

/// (x) -> (distinct slices, their first indices, each slice's place among them, their counts)
void unique(const Operands& io) {
  const Tensor x = io.input(0);
  const int axis = static_cast<int>(io.integer("axis"));
  const AxisSplit split(x.shape(), axis);
  const std::vector<uint64_t> keys = slice_keys(x, split);
  const int64_t width = split.outer * split.inner;

  struct Slice {
    uint64_t first_key;  // settles most comparisons without a look at `keys`
    int64_t index;
  };
  auto compare = [&](const Slice& a, const Slice& b) {
    if (a.first_key != b.first_key || width <= 1) return a.first_key <=> b.first_key;
    const uint64_t* left = &keys[a.index * width];
    const uint64_t* right = &keys[b.index * width];
    return std::lexicographical_compare_three_way(left, left + width, right, right + width);
  };
  std::vector<Slice> order(split.length);
  for (int64_t i = 0; i < split.length; ++i) order[i] = {width > 0 ? keys[i * width] : 0, i};
  std::stable_sort(order.begin(), order.end(), [&](const Slice& a, const Slice& b) { return compare(a, b) < 0; });

  std::vector<std::span<const Slice>> groups;
  for (int64_t begin = 0, end = 1; begin < split.length; begin = end++) {
    while (end < split.length && compare(order[begin], order[end]) == 0) ++end;
    groups.emplace_back(&order[begin], end - begin);
  }
  if (!io.integer("sorted")) std::ranges::sort(groups, {}, [](const auto& group) { return group[0].index; });

  Dims firsts;
  Dims counts;
  int64_t* places = data_of<int64_t>(io.output(2));
  for (const auto& group : groups) {
    for (const Slice& slice : group) places[slice.index] = std::ssize(firsts);
    firsts.push_back(group[0].index);
    counts.push_back(std::ssize(group));
  }
  io.set_output(0, take(x, axis, firsts));
  io.set_output(1, Tensor::of({std::ssize(firsts)}, firsts));
  io.set_output(3, Tensor::of({std::ssize(counts)}, counts));
}

struct Box {
  float low[2];
  float high[2];
  float area;

  Box(const float* given, bool centered) {
    for (int i = 0; i < 2; ++i) {
      const float a = centered ? given[i] - given[i + 2] / 2 : given[i];
      const float b = centered ? given[i] + given[i + 2] / 2 : given[i + 2];
      low[i] = std::min(a, b);
      high[i] = std::max(a, b);
    }
    area = (high[0] - low[0]) * (high[1] - low[1]);
  }

  bool overlaps(const Box& other, float threshold) const {
    const float height = std::min(high[0], other.high[0]) - std::max(low[0], other.low[0]);
    const float width = std::min(high[1], other.high[1]) - std::max(low[1], other.low[1]);
    return height > 0 && width > 0 && height * width / (area + other.area - height * width) > threshold;
  }
};

/// (boxes[B, N, 4], scores[B, C, N], most per class, overlap threshold, score threshold) -> [count, 3]
void suppress_non_maxima(const Operands& io) {
  const Tensor boxes = io.input(0);
  const Tensor scores = io.input(1);
  const int64_t most = io.input(2).integer_at(0);
  const auto overlap = static_cast<float>(io.input(3).number_at(0));
  const auto least_score = static_cast<float>(io.input(4).number_at(0));
  const bool centered = io.integer("center_point_box");
  const int64_t classes = scores.shape()[1];
  const int64_t count = scores.shape()[2];

  std::vector<Dims> rows(count == 0 ? 0 : scores.size() / count);
  io.for_ranges(std::ssize(rows), 20.0 * count, [&](int64_t begin, int64_t end) {
    for (int64_t lane = begin; lane < end; ++lane) {
      const float* score = data_of<float>(scores) + lane * count;
      std::vector<std::pair<float, int64_t>> heap;  // the index is negated, so that ties go to the lower one
      for (int64_t i = 0; i < count; ++i) {
        if (score[i] > least_score) heap.emplace_back(score[i], -i);
      }
      std::make_heap(heap.begin(), heap.end());
      std::vector<Box> chosen;
      for (; !heap.empty() && std::ssize(chosen) < most; heap.pop_back()) {
        std::pop_heap(heap.begin(), heap.end());
        const int64_t index = -heap.back().second;
        const Box box(data_of<float>(boxes) + (lane / classes * count + index) * 4, centered);
        if (std::ranges::any_of(chosen, [&](const Box& other) { return box.overlaps(other, overlap); })) continue;
        chosen.push_back(box);
        rows[lane].insert(rows[lane].end(), {lane / classes, lane % classes, index});
        io.poll();
      }
    }
  });
  Dims all;
  for (const Dims& part : rows) all.insert(all.end(), part.begin(), part.end());
  io.set_output(0, Tensor::of({std::ssize(all) / 3, 3}, all));
}

}  // namespace

HostKernels selection_kernels() {
  return {
      {"NonZero", non_zero}, {"Compress", compress}, {"Unique", unique}, {"NonMaxSuppression", suppress_non_maxima}};
}

}  // namespace jumar::hal::cpu
