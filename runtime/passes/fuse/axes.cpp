#include "runtime/passes/fuse/axes.hpp"

#include <algorithm>

namespace jumar::fusion {
namespace {

/// `size` divided by `factor`, if the division is exact and neither part is trivial.
std::optional<Size> cofactor(const Size& size, const Size& factor) {
  if (factor == size || factor.upper_bound() <= 1 || size == 0) return std::nullopt;
  return size.divided_exactly(factor);
}

/// Splits `axis` in two, of which the second has the size `inner`. Returns false if it does not divide.
bool split(LoopNest& nest, int axis, const Size inner) {
  const std::optional<Size> outer = cofactor(nest.axes[axis].size, inner);
  if (!outer || nest.axes.size() >= kMaxRank) return false;
  nest.axes.insert(nest.axes.begin() + axis, {*outer, nest.axes[axis].reduced});
  nest.axes[axis + 1].size = inner;
  for (Instruction& instruction : nest.instructions) {
    Shape& strides = instruction.access.strides;
    if (instruction.has_access()) strides.insert(strides.begin() + axis, strides[axis] * inner);
  }
  return true;
}

/// The axes that `access` walks, innermost first, if together they cover a run from element 0.
std::optional<std::vector<int>> dense_order(const LoopNest& nest, const Access& access) {
  if (access.offset != 0) return std::nullopt;
  std::vector<int> order;
  Size covered = 1;
  const auto walked = std::ranges::count_if(access.strides, [](const Size& stride) { return stride != 0; });
  while (std::ssize(order) < walked) {
    const auto next = std::ranges::find(access.strides, covered);
    if (next == access.strides.end()) return std::nullopt;
    order.push_back(static_cast<int>(next - access.strides.begin()));
    covered *= nest.axes[order.back()].size;
  }
  return order;
}

class Aligner {
 public:
  Aligner(LoopNest& whole, int whole_access, LoopNest& box, int box_access)
      : whole_(whole),
        box_(box),
        walk_(whole.instructions[whole_access].access),
        part_(box.instructions[box_access].access) {}

  std::optional<Alignment> run() {
    Progress progress = Progress::Split;
    while (progress == Progress::Split) progress = match();
    if (progress == Progress::Failed) return std::nullopt;
    return crop();
  }

 private:
  enum class Progress : uint8_t { Matched, Split, Failed };

  /// Splits an axis of the whole so that one of its parts has this stride.
  bool split_whole_at(const Size& stride) {
    return std::ranges::any_of(order_, [&](int axis) {
      const std::optional<Size> inner = stride.divided_exactly(walk_.strides[axis]);
      return inner && split(whole_, axis, *inner);
    });
  }

  /// Pairs the axes that have equal strides. After it has split an axis, it must run again.
  Progress match() {
    std::optional<std::vector<int>> order = dense_order(whole_, walk_);
    if (!order) return Progress::Failed;
    order_ = std::move(*order);
    map_.assign(box_.axes.size(), -1);
    for (size_t axis = 0; axis < map_.size(); ++axis) {
      const Size& stride = part_.strides[axis];
      if (stride == 0) continue;
      const auto same = std::ranges::find(walk_.strides, stride);
      if (same == walk_.strides.end()) return split_whole_at(stride) ? Progress::Split : Progress::Failed;
      const auto found = static_cast<int>(same - walk_.strides.begin());
      if (std::ranges::count(map_, found) != 0) return Progress::Failed;
      map_[axis] = found;
    }
    for (int axis = 0; axis < map_.size(); ++axis) {
      if (map_[axis] >= 0 && split(box_, axis, whole_.axes[map_[axis]].size)) return Progress::Split;
    }
    return Progress::Matched;
  }

  /// Shrinks the whole's axes to the box, and moves its accesses to the box's first element.
  std::optional<Alignment> crop() {
    struct Cut {
      int axis;
      Size extent;
      Size start;
    };
    const AxisMap box_axis = inverse(map_, whole_.axes.size());
    std::vector<Cut> cuts;  // outermost first
    for (auto axis = order_.rbegin(); axis != order_.rend(); ++axis) {
      const Size extent = box_axis[*axis] < 0 ? Size(1) : box_.axes[box_axis[*axis]].size;
      if (extent != whole_.axes[*axis].size) cuts.push_back({*axis, extent});
    }
    Size rest = part_.offset;
    for (Cut& cut : cuts) {
      const Size& stride = walk_.strides[cut.axis];
      if (const std::optional<Size> start = rest.divided_exactly(stride)) {
        cut.start = *start;
      } else if (rest.is_constant() && stride.is_constant()) {
        cut.start = rest.value() / stride.value();
      }
      rest = rest - cut.start * stride;
      const LoopAxis& axis = whole_.axes[cut.axis];
      if (axis.reduced || cut.start.lower_bound() < 0 || (axis.size - cut.start - cut.extent).lower_bound() < 0) {
        return std::nullopt;
      }
    }
    if (rest != 0) return std::nullopt;
    for (const Cut& cut : cuts) {
      whole_.axes[cut.axis].size = cut.extent;
      for (Instruction& instruction : whole_.instructions) {
        if (instruction.has_access()) instruction.access.offset += cut.start * instruction.access.strides[cut.axis];
      }
    }
    return Alignment{std::move(map_), !cuts.empty()};
  }

  LoopNest& whole_;
  LoopNest& box_;
  const Access& walk_;      // the whole's access
  const Access& part_;      // the box's access
  std::vector<int> order_;  // the axes that the whole walks, innermost first
  AxisMap map_;
};

/// The last axis longer than 1 that `map` lacks, or -1.
int last_unmapped(const LoopNest& nest, const AxisMap& map) {
  int axis = static_cast<int>(map.size()) - 1;
  while (axis >= 0 && (map[axis] >= 0 || nest.axes[axis].size == 1)) --axis;
  return axis;
}

}  // namespace

AxisMap inverse(const AxisMap& map, size_t size) {
  AxisMap result(size, -1);
  for (int axis = 0; axis < map.size(); ++axis) {
    if (map[axis] >= 0) result[map[axis]] = axis;
  }
  return result;
}

std::optional<Alignment> align(LoopNest& whole, int whole_access, LoopNest& box, int box_access) {
  return Aligner(whole, whole_access, box, box_access).run();
}

bool match_reduced_axes(LoopNest& producer, LoopNest& consumer, AxisMap& map) {
  auto last_free = [&] { return last_unmapped(consumer, inverse(map, consumer.axes.size())); };
  if (last_unmapped(producer, map) < 0) return true;
  if (last_free() < 0) {  // the consumer does not broadcast the result, so it gains the reduced axes
    for (size_t axis = 0; axis < map.size(); ++axis) {
      if (map[axis] >= 0 || producer.axes[axis].size == 1) continue;
      if (!producer.axes[axis].reduced || consumer.axes.size() >= kMaxRank) return false;
      map[axis] = static_cast<int>(consumer.axes.size());
      consumer.axes.push_back({producer.axes[axis].size});
      for (Instruction& instruction : consumer.instructions) {
        if (instruction.has_access()) instruction.access.strides.emplace_back();
      }
    }
    return true;
  }
  // A reduction is complete before it is broadcast, so any pairing of equal sizes gives the same result. Pairing them
  // in order lets both sides share their loads.
  for (int axis = last_unmapped(producer, map); axis >= 0; axis = last_unmapped(producer, map)) {
    const int free = last_free();
    if (free < 0 || !producer.axes[axis].reduced) return false;
    if (producer.axes[axis].size == consumer.axes[free].size) {
      map[axis] = free;
    } else if (split(producer, axis, consumer.axes[free].size)) {
      map.insert(map.begin() + axis, -1);
    } else if (split(consumer, free, producer.axes[axis].size)) {
      for (int& target : map) {
        if (target > free) ++target;
      }
    } else {
      return false;
    }
  }
  return last_free() < 0;
}

}  // namespace jumar::fusion
