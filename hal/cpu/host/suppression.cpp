#include <algorithm>
#include <bit>

#include "hal/cpu/host/host.hpp"

namespace jumar::hal::cpu {
namespace {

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
};

/// The boxes that are kept so far. They lie in blocks, so that vector instructions can test a whole block at once.
/// A block's spare places hold boxes without an area.
class ChosenBoxes {
 public:
  int64_t size() const { return size_; }

  void add(const Box& box) {
    const int64_t place = size_ % kBlock;
    ++size_;
    if (place == 0) blocks_.emplace_back();
    Block& block = blocks_.back();
    for (int axis = 0; axis < 2; ++axis) {
      block.low[axis][place] = box.low[axis];
      block.high[axis][place] = box.high[axis];
    }
    block.area[place] = box.area;
  }

  /// Whether the intersection over the union is above `threshold` for any of them.
  bool overlap(const Box box, float threshold) const {
    // Unlike std::min and std::max, these return values, which lets the compiler vectorise the loop.
    const auto lower = [](float a, float b) { return b < a ? b : a; };
    const auto higher = [](float a, float b) { return a < b ? b : a; };
    return std::ranges::any_of(blocks_, [&](const Block& block) {
      int found = 0;
      for (int i = 0; i < kBlock; ++i) {
        const float height = lower(box.high[0], block.high[0][i]) - higher(box.low[0], block.low[0][i]);
        const float width = lower(box.high[1], block.high[1][i]) - higher(box.low[1], block.low[1][i]);
        const float shared = height * width;
        found |= int{height > 0} & int{width > 0} & int{shared / (box.area + block.area[i] - shared) > threshold};
      }
      return found != 0;
    });
  }

 private:
  static constexpr int kBlock = 32;
  struct Block {
    float low[2][kBlock];
    float high[2][kBlock];
    float area[kBlock];
  };

  std::vector<Block> blocks_;
  int64_t size_ = 0;
};

/// The boxes whose scores are high enough, best first, with ties to the lower index. Few are usually taken, so they are
/// sorted in batches that grow.
class Candidates {
 public:
  Candidates(std::span<const float> scores, float least) : keys_(scores.size()) {
    size_t count = 0;
    for (size_t i = 0; i < scores.size(); ++i) {
      // Every key is stored, and only a good one is kept, so that the loop has no branch.
      keys_[count] = uint64_t{descending_key(scores[i])} << 32 | i;
      count += scores[i] > least ? 1 : 0;
    }
    keys_.resize(count);
  }

  bool empty() const { return taken_ == std::ssize(keys_); }

  int64_t take_best() {
    if (taken_ == sorted_) {
      sorted_ = std::min(std::ssize(keys_), 4 * sorted_ + kFirstBatch);
      std::nth_element(keys_.begin() + taken_, keys_.begin() + sorted_, keys_.end());
      std::sort(keys_.begin() + taken_, keys_.begin() + sorted_);
    }
    return static_cast<uint32_t>(keys_[taken_++]);
  }

 private:
  static constexpr int64_t kFirstBatch = 256;

  /// A number that is smaller for a higher score.
  static uint32_t descending_key(float score) {
    const auto bits = std::bit_cast<int32_t>(score + 0.0F);  // adding zero turns -0 into 0
    return static_cast<uint32_t>(bits < 0 ? bits : INT32_MAX - bits);
  }

  std::vector<uint64_t> keys_;  // the score's key in the high half, and the box's index in the low half
  int64_t taken_ = 0;
  int64_t sorted_ = 0;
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

  // A lane is one class of one image. Each has its own rows of the result.
  std::vector<Dims> rows(count == 0 ? 0 : scores.size() / count);
  io.for_ranges(std::ssize(rows), 20.0 * count, [&](int64_t begin, int64_t end) {
    for (int64_t lane = begin; lane < end; ++lane) {
      Candidates candidates({data_of<float>(scores) + lane * count, static_cast<size_t>(count)}, least_score);
      ChosenBoxes chosen;
      while (!candidates.empty() && chosen.size() < most) {
        io.poll();
        const int64_t index = candidates.take_best();
        const Box box(data_of<float>(boxes) + (lane / classes * count + index) * 4, centered);
        if (chosen.overlap(box, overlap)) continue;
        chosen.add(box);
        rows[lane].insert(rows[lane].end(), {lane / classes, lane % classes, index});
      }
    }
  });
  Dims all;
  for (const Dims& part : rows) all.insert(all.end(), part.begin(), part.end());
  io.set_output(0, Tensor::of({std::ssize(all) / 3, 3}, all));
}

}  // namespace

HostKernels suppression_kernels() { return {{"NonMaxSuppression", suppress_non_maxima}}; }

}  // namespace jumar::hal::cpu
