#include "runtime/passes/fuse/cost.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "hal/cpu/costs.hpp"
#include "messages/plan/tile_axes.hpp"

namespace jumar::fusion {
namespace {

namespace costs = hal::cpu::costs;

constexpr double kTileElements = 1024;
constexpr double kVectorElements = 16;

/// Whether a value that varies along the `walked` axes is a small table that repeats along a short last axis. The last
/// two axes then cannot merge, and vectors stay mostly empty. Storing the table with its repeats would cost little.
bool repeats_along_short_axis(uint64_t walked, double distinct, std::span<const double> sizes, double elements) {
  if (sizes.size() < 2 || sizes.back() >= kVectorElements) return false;
  const bool varies_only_before_last = (walked >> (sizes.size() - 2) & 0b11) == 0b01;
  return varies_only_before_last && distinct * sizes.back() * kVectorElements <= elements;
}

}  // namespace

double CostModel::typical(const Size& size) const {
  // The plan also serves other sizes, so a first request with a batch or length of 0 or 1 must not decide too much.
  return static_cast<double>(size.is_constant() ? size.value() : std::max<int64_t>(symbols_.hint(size), 2));
}

double CostModel::bytes(ValueId value) const {
  const Type& type = graph_.type(value);
  double total = bits_of(type.dtype) / 8.0;
  for (const Size& size : type.shape) total *= typical(size);
  return total;
}

double CostModel::nanoseconds(const Nests& nests) const {
  double time = costs::kKernel;
  std::map<ValueId, double> traffic;
  for (const LoopNest& nest : nests) {
    time += costs::kLoopNest;
    std::vector<double> sizes;
    for (const LoopAxis& axis : nest.axes) sizes.push_back(typical(axis.size));
    const double elements = std::reduce(sizes.begin(), sizes.end(), 1.0, std::multiplies());
    bool has_short_vectors = false;
    const std::vector<uint64_t> variation = axes_walked(nest);
    for (size_t i = 0; i < variation.size(); ++i) {
      const Instruction& instruction = nest.instructions[i];
      if (instruction.as<Instruction::Literal>()) continue;
      const uint64_t axes = instruction.as<Instruction::Fold>() ? ~uint64_t{0} : variation[i];
      // A value is computed once along the reduced axes and within a tile, and again in every other tile.
      double distinct = 1;
      double computed = 1;
      double room = kTileElements;
      for (size_t axis = sizes.size(); axis-- > 0;) {
        const double in_tile = axis + 2 >= sizes.size() ? std::clamp(sizes[axis], 1.0, room) : 1;
        room = std::max(room / in_tile, 1.0);
        const bool varies = (axes >> axis & 1) != 0;
        distinct *= varies ? sizes[axis] : 1;
        computed *= varies ? sizes[axis] : nest.axes[axis].reduced ? 1 : sizes[axis] / in_tile;
      }
      if (instruction.access.operand >= 0) {
        traffic[instruction.access.operand] += distinct * bits_of(instruction.dtype) / 8;
        has_short_vectors = has_short_vectors || repeats_along_short_axis(axes, distinct, sizes, elements);
      } else {
        time += computed * (is_costly(instruction) ? costs::kCostlyElement : costs::kCheapElement);
      }
    }
    if (has_short_vectors) time += elements * costs::kCostlyElement;
  }
  for (const auto& [value, moved] : traffic) time += costs::kByte * std::min(moved, bytes(value));
  return time;
}

}  // namespace jumar::fusion
