#include <boost/unordered/unordered_flat_map.hpp>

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
  const Tensor result = result_tensor(DType::I64, {x.rank(), count});
  int64_t stride = x.size();
  for (int axis = 0; axis < x.rank() && count > 0; ++axis) {
    const int64_t size = x.shape()[axis];
    stride /= size;
    int64_t* row = data_of<int64_t>(result) + axis * count;
    // Division is slow. The indices ascend, so the coordinate is worked out anew only when it must have changed.
    int64_t block = 0;  // where the current run through this axis starts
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
  io.set_output(0, take(io, x, axis, indices));
}

/// Numbers the distinct keys, in ascending order or in that of their first appearance. Writes each key's number to
/// `numbers`, and returns how many there are.
template <class Key>
int64_t number_keys(const Operands& io, std::span<int64_t> numbers, bool sorted, const auto& key_at) {
  boost::unordered_flat_map<Key, int64_t> seen;
  for (size_t i = 0; i < numbers.size(); ++i) {
    io.poll();
    numbers[i] = seen.try_emplace(key_at(i), std::ssize(seen)).first->second;
  }
  if (sorted) {
    std::vector<std::pair<Key, int64_t>> order(seen.begin(), seen.end());
    std::ranges::sort(order, [&io](const auto& a, const auto& b) {
      io.poll();
      return a.first < b.first;
    });
    Dims ranks(order.size());
    for (int64_t rank = 0; rank < std::ssize(order); ++rank) ranks[order[rank].second] = rank;
    for (int64_t& number : numbers) number = ranks[number];
  }
  return std::ssize(seen);
}

/// Does what number_keys does, for the slices of `x` along an axis.
int64_t number_slices(const Operands& io, const Tensor& x, int axis, std::span<int64_t> numbers, bool sorted) {
  if (x.dtype() == DType::String) {
    // Slices of strings are compared by the strings' ranks.
    const Tensor ranks(DType::I64, x.shape());
    number_keys<std::string_view>(io, ranks.values<int64_t>(), sorted, [&](int64_t i) { return x.string_at(i); });
    return number_slices(io, ranks, axis, numbers, sorted);
  }
  const AxisSplit split(x.shape(), axis);
  if (split.outer * split.inner == 1) {
    return number_keys<uint64_t>(io, numbers, sorted, [&](int64_t i) { return order_key(x, i); });
  }
  // With their high bytes first, the keys of a slice compare as one text.
  std::string keys;
  for (int64_t slice = 0; slice < split.length && x.size() > 0; ++slice) {
    for (int64_t i = 0; i < split.outer * split.inner; ++i) {
      io.poll();
      const uint64_t key = order_key(x, (i / split.inner * split.length + slice) * split.inner + i % split.inner);
      for (int shift = 56; shift >= 0; shift -= 8) keys += static_cast<char>(key >> shift);
    }
  }
  const size_t width = sizeof(uint64_t) * split.outer * split.inner;
  return number_keys<std::string_view>(io, numbers, sorted,
                                       [&](int64_t i) { return std::string_view(keys).substr(i * width, width); });
}

/// (x) -> (distinct slices, their first indices, each slice's place among them, their counts)
void unique(const Operands& io) {
  const Tensor x = io.input(0);
  const int axis = static_cast<int>(io.integer("axis"));
  const std::span places = io.output(2).values<int64_t>();
  const int64_t distinct = number_slices(io, x, axis, places, io.integer("sorted") != 0);
  Dims firsts(distinct);
  Dims counts(distinct);
  // Going backwards leaves the first index of each.
  for (int64_t i = std::ssize(places) - 1; i >= 0; --i) {
    firsts[places[i]] = i;
    ++counts[places[i]];
  }
  io.set_output(0, take(io, x, axis, firsts));
  io.set_output(1, Tensor::of({distinct}, firsts));
  io.set_output(3, Tensor::of({distinct}, counts));
}

}  // namespace

HostKernels selection_kernels() { return {{"NonZero", non_zero}, {"Compress", compress}, {"Unique", unique}}; }

}  // namespace jumar::hal::cpu
