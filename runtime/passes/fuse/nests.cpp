#include "runtime/passes/fuse/nests.hpp"

#include <algorithm>
#include <numeric>

#include "runtime/passes/fuse/axes.hpp"

namespace jumar::fusion {
namespace {

using Load = Instruction::Load;
using Store = Instruction::Store;

// Past these, a tile's values no longer fit the first-level cache, or the streams outnumber the prefetchers.
constexpr size_t kMaxInstructions = 160;
constexpr int kMaxAccesses = 40;

constexpr const char* kTooLarge = "the kernel would pass its limit of instructions, operands or schedule groups";
constexpr const char* kOtherReduction = "they reduce, or broadcast a reduction, over different axes";
constexpr const char* kUnrelatedAxes = "the consumer's axes do not map onto the producer's at every size";
constexpr const char* kCutReduction = "the pieces do not map onto the consumer's axes, or cut an axis that it reduces";
constexpr const char* kGathered = "the consumer gathers from it, so all of it must exist first";
constexpr const char* kRepeatedStore = "a result would be written many times";

/// A number that tells two actions of the same kind apart. It leaves out a Load's row stride.
uint64_t detail_of(const Instruction& instruction) {
  if (const auto* literal = instruction.as<Instruction::Literal>()) return literal->bits;
  if (const auto* unary = instruction.as<Unary>()) return static_cast<uint64_t>(unary->op);
  if (const auto* binary = instruction.as<Binary>()) return static_cast<uint64_t>(binary->op);
  if (const auto* fold = instruction.as<Instruction::Fold>()) return static_cast<uint64_t>(fold->op);
  if (const auto* cast = instruction.as<Cast>())
    return static_cast<uint64_t>(cast->e8m0_rounding) * 2 + (cast->saturate ? 1 : 0);
  return 0;
}

bool same(const Instruction& a, const Instruction& b) {
  return a.action.index() == b.action.index() && a.access.operand == b.access.operand && a.arguments == b.arguments &&
         a.dtype == b.dtype && detail_of(a) == detail_of(b) && a.access == b.access &&
         (!a.as<Load>() || a.as<Load>()->row_stride == b.as<Load>()->row_stride);
}

bool reduces(const LoopNest& nest) { return std::ranges::any_of(nest.axes, &LoopAxis::reduced); }

int find_access(const LoopNest& nest, const std::function<bool(const Instruction&)>& wanted) {
  const auto found = std::ranges::find_if(nest.instructions, wanted);
  return found == nest.instructions.end() ? -1 : static_cast<int>(found - nest.instructions.begin());
}

/// Keeps only the Stores that `wanted` accepts, and the instructions that they need.
LoopNest pruned(LoopNest nest, const std::function<bool(int index)>& wanted) {
  std::vector<Instruction>& code = nest.instructions;
  constexpr int kUnneeded = -1;
  constexpr int kNeeded = 0;  // until the second loop gives the instruction its new index
  std::vector<int> renumbered(code.size(), kUnneeded);
  for (int i = static_cast<int>(code.size()) - 1; i >= 0; --i) {
    if (code[i].as<Store>() && wanted(i)) renumbered[i] = kNeeded;
    if (renumbered[i] == kUnneeded) continue;
    for (const int argument : code[i].arguments) renumbered[argument] = kNeeded;
  }
  int count = 0;
  for (int i = 0; i < code.size(); ++i) {
    if (renumbered[i] == kUnneeded) continue;
    for (int& argument : code[i].arguments) argument = renumbered[argument];
    if (i != count) code[count] = std::move(code[i]);
    renumbered[i] = count++;
  }
  code.resize(count);
  return nest;
}

/// Whether each Store writes every element once, even where an axis turns out empty.
bool stores_once(const LoopNest& nest) {
  return std::ranges::all_of(nest.instructions, [&](const Instruction& instruction) {
    if (!instruction.as<Store>()) return true;
    bool walks_reduced = false;
    bool skips_reduced = false;
    for (size_t axis = 0; axis < nest.axes.size(); ++axis) {
      if (nest.axes[axis].size == 1) continue;
      const bool walks = instruction.access.strides[axis] != 0;
      if (!nest.axes[axis].reduced) {
        if (!walks) return false;
      } else if (walks) {
        walks_reduced = true;
      } else {
        skips_reduced = true;
      }
    }
    return !walks_reduced || !skips_reduced;
  });
}

bool is_within_limits(const LoopNest& nest) {
  return nest.instructions.size() <= kMaxInstructions &&
         std::ranges::count_if(nest.instructions, &Instruction::has_access) <= kMaxAccesses;
}

/// A producer's Store that stands in for a consumer's Load.
struct Handover {
  int store = -1;
  int load = -1;
  bool stays = false;  // the Store is still needed
};

/// Makes one nest on `second`'s axes, with the instructions of both. `map` takes the axes of `first` to those of
/// `second`.
Joined join(LoopNest first, LoopNest second, AxisMap map, Handover handover = {}) {
  const bool second_reduces = reduces(second);
  if (!match_reduced_axes(first, second, map)) return {.obstacle = kOtherReduction};
  const AxisMap source = inverse(map, second.axes.size());
  for (size_t axis = 0; reduces(first) && axis < source.size(); ++axis) {
    const bool reduced = source[axis] >= 0 && first.axes[source[axis]].reduced;
    if (second_reduces && second.axes[axis].reduced != reduced) return {.obstacle = kOtherReduction};
    second.axes[axis].reduced = reduced;
  }
  LoopNest both{std::move(second.axes), std::move(first.instructions)};
  for (Instruction& instruction : both.instructions) {
    if (!instruction.has_access()) continue;
    Shape strides(source.size());
    for (size_t axis = 0; axis < source.size(); ++axis) {
      if (source[axis] >= 0) strides[axis] = std::move(instruction.access.strides[source[axis]]);
    }
    instruction.access.strides = std::move(strides);
  }
  const auto shift = static_cast<int>(both.instructions.size());
  for (Instruction& instruction : second.instructions) {
    for (int& argument : instruction.arguments) {
      argument = argument == handover.load ? both.instructions[handover.store].arguments[0] : argument + shift;
    }
    both.instructions.push_back(std::move(instruction));
  }
  both = pruned(std::move(both), [&](int store) { return store != handover.store || handover.stays; });
  if (!stores_once(both)) return {.obstacle = kRepeatedStore};
  Nests nests = tidy(std::move(both));
  if (!std::ranges::all_of(nests, is_within_limits)) return {.obstacle = kTooLarge};
  return {std::move(nests)};
}

/// Replaces a consumer's Loads, one at a time, with copies of the producer's instructions that computed them. `tidy`
/// merges the copies of one instruction again. The producer's Stores that must stay go to the first copy with room.
class Inliner {
 public:
  Inliner(const Nests& producer, const std::function<bool(int)>& keeps)
      : producer_(producer), keeps_(keeps), handed_over_(producer.size()) {
    for (int nest = 0; nest < producer.size(); ++nest) {
      for (const Instruction& instruction : producer[nest].instructions) {
        if (instruction.as<Store>()) pieces_.push_back({nest, &instruction.access});
      }
    }
  }

  Joined run(const Nests& consumer) {
    Nests done;
    Nests waiting(consumer.rbegin(), consumer.rend());
    while (!waiting.empty()) {
      if (done.size() + waiting.size() > kMaxNests) return {.obstacle = kTooLarge};
      LoopNest nest = std::move(waiting.back());
      waiting.pop_back();
      const int load = find_access(nest, [&](const Instruction& instruction) {
        return instruction.as<Load>() && pieces_of(instruction.access.operand) > 0;
      });
      if (load < 0) {
        done.push_back(std::move(nest));
        continue;
      }
      if (!nest.instructions[load].arguments.empty()) return {.obstacle = kGathered};
      for (auto piece = pieces_.rbegin(); piece != pieces_.rend(); ++piece) {
        if (piece->access->operand != nest.instructions[load].access.operand) continue;
        Joined joined = substitute(*piece, nest, load);
        if (joined.obstacle) return joined;
        std::ranges::move(joined.nests, std::back_inserter(waiting));
      }
    }
    for (int nest = 0; nest < producer_.size(); ++nest) {
      if (!handed_over_[nest] && has_kept_store(nest))
        std::ranges::move(part_of(nest, nullptr, true), std::back_inserter(done));
    }
    if (done.size() > kMaxNests) return {.obstacle = kTooLarge};
    return {std::move(done)};
  }

 private:
  /// One of the producer's Stores. A Concat or a Pad writes its operand in several pieces.
  struct Piece {
    int nest;
    const Access* access;
  };

  int64_t pieces_of(int operand) const {
    return std::ranges::count_if(pieces_, [&](const Piece& piece) { return piece.access->operand == operand; });
  }

  bool has_kept_store(int nest) const {
    return std::ranges::any_of(pieces_,
                               [&](const Piece& piece) { return piece.nest == nest && keeps_(piece.access->operand); });
  }

  /// The instructions of one of the producer's nests that `store` needs, and perhaps those that its kept Stores need.
  Nests part_of(int index, const Access* store, bool with_kept) const {
    const LoopNest& nest = producer_[index];
    LoopNest part = pruned(nest, [&](int i) {
      const Access& access = nest.instructions[i].access;
      return &access == store || (with_kept && keeps_(access.operand));
    });
    if (part.instructions.size() < nest.instructions.size()) return tidy(std::move(part));
    Nests whole;
    whole.push_back(std::move(part));
    return whole;
  }

  Joined substitute(const Piece& piece, const LoopNest& consumer, int load) {
    if (!handed_over_[piece.nest] && has_kept_store(piece.nest)) {
      Joined joined = substitute(piece, consumer, load, true);
      handed_over_[piece.nest] = joined.obstacle == nullptr;
      if (!joined.obstacle) return joined;
    }
    return substitute(piece, consumer, load, false);
  }

  Joined substitute(const Piece& piece, LoopNest consumer, int load, bool with_kept) const {
    Nests parts = part_of(piece.nest, piece.access, with_kept);
    if (parts.size() != 1) return {.obstacle = kRepeatedStore};
    LoopNest& source = parts[0];
    const int operand = piece.access->operand;
    const int store = find_access(source, [&](const Instruction& instruction) {
      return instruction.as<Store>() && instruction.access.operand == operand &&
             instruction.access.offset == piece.access->offset;
    });
    AxisMap map;
    if (pieces_of(operand) > 1) {
      std::optional<Alignment> aligned = align(consumer, load, source, store);
      if (!aligned) return {.obstacle = kCutReduction};
      map = std::move(aligned->box_to_whole);
    } else {
      const std::optional<Alignment> aligned = align(source, store, consumer, load);
      if (!aligned || (aligned->cropped && with_kept)) return {.obstacle = kUnrelatedAxes};
      map = inverse(aligned->box_to_whole, source.axes.size());
    }
    return join(std::move(source), std::move(consumer), std::move(map), {store, load, with_kept && keeps_(operand)});
  }

  const Nests& producer_;
  const std::function<bool(int)>& keeps_;
  std::vector<Piece> pieces_;
  std::vector<bool> handed_over_;  // for each of the producer's nests, whether a copy has its kept Stores
};

bool are_alike(const LoopNest& a, const LoopNest& b) {
  auto same_axis = [](const LoopAxis& x, const LoopAxis& y) { return x.size == y.size && x.reduced == y.reduced; };
  return std::ranges::equal(a.axes, b.axes, same_axis) &&
         std::ranges::any_of(a.instructions, [&](const Instruction& load) {
           return load.as<Load>() && load.arguments.empty() &&
                  std::ranges::any_of(b.instructions, [&](const Instruction& other) { return same(load, other); });
         });
}

}  // namespace

Nests tidy(LoopNest nest) {
  merge_axes(nest);
  std::vector<Instruction>& code = nest.instructions;
  std::vector<int> first_equal(code.size());
  for (int i = 0; i < code.size(); ++i) {
    for (int& argument : code[i].arguments) argument = first_equal[argument];
    if (code[i].as<Instruction::Fold>() && !reduces(nest)) {  // a reduction over no axis changes nothing
      first_equal[i] = code[i].arguments[0];
      continue;
    }
    // An equal instruction has the same arguments, so it comes after them.
    int equal = code[i].arguments.empty() ? 0 : std::ranges::max(code[i].arguments) + 1;
    while (equal < i && !same(code[equal], code[i])) ++equal;
    first_equal[i] = equal;
  }
  return schedule_groups(pruned(std::move(nest), [](int /*store*/) { return true; }));
}

Joined inline_producer(const Nests& producer, const Nests& consumer, const std::function<bool(int)>& keeps) {
  if (producer.size() > kMaxNests || consumer.size() > kMaxNests) return {.obstacle = kTooLarge};
  return Inliner(producer, keeps).run(consumer);
}

Joined join_siblings(const LoopNest& first, const LoopNest& second, int operand) {
  auto loads_it = [&](const Instruction& instruction) {
    return instruction.as<Load>() && instruction.access.operand == operand && instruction.arguments.empty();
  };
  LoopNest whole = first;
  LoopNest box = second;
  const int whole_load = find_access(whole, loads_it);
  const int box_load = find_access(box, loads_it);
  if (whole_load < 0 || box_load < 0) return {.obstacle = kUnrelatedAxes};
  std::optional<Alignment> aligned = align(whole, whole_load, box, box_load);
  if (!aligned || aligned->cropped) return {.obstacle = kUnrelatedAxes};
  return join(std::move(box), std::move(whole), std::move(aligned->box_to_whole));
}

Nests join_alike(Nests nests) {
  Nests result;
  for (LoopNest& nest : nests) {
    const auto alike = std::ranges::find_if(result, [&](const LoopNest& other) { return are_alike(other, nest); });
    AxisMap identity(nest.axes.size());
    std::iota(identity.begin(), identity.end(), 0);
    Joined joined = alike == result.end() ? Joined{} : join(*alike, nest, std::move(identity));
    if (joined.nests.size() == 1) {
      *alike = std::move(joined.nests[0]);
    } else {
      result.push_back(std::move(nest));
    }
  }
  return result;
}

}  // namespace jumar::fusion
