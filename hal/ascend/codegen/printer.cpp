#include "hal/ascend/codegen/printer.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <ranges>

#include "hal/ascend/codegen/elementwise.hpp"
#include "hal/ascend/codegen/refusal.hpp"
#include "hal/ascend/codegen/rules.hpp"
#include "messages/plan/tile_axes.hpp"
#include "messages/values/numeric.hpp"

namespace jumar::hal::ascend::codegen {
namespace {

/// A row that is longer than this does not stay on the chip from one reduction to the next, and so is read again.
constexpr int64_t kLongestResidentRow = 8192;
/// A core that sums columns takes at least this many, which are one block of F32.
constexpr double kColumnsPerCore = 8;

Dims listed(Axes axes, size_t rank) {
  Dims list;
  for (size_t axis = 0; axis < rank; ++axis) {
    if (contains(axes, axis)) list.push_back(static_cast<int64_t>(axis));
  }
  return list;
}

/// The position in `list` of each of `wanted`.
template <class List, class Wanted>
Dims positions_in(const List& list, const Wanted& wanted) {
  Dims positions;
  for (const auto axis : wanted) positions.push_back(std::ranges::find(list, axis) - list.begin());
  return positions;
}

bool commutes(const Instruction& instruction) {
  constexpr std::array kCommuting = {BinaryOp::Add, BinaryOp::Mul, BinaryOp::Min, BinaryOp::Max,
                                     BinaryOp::And, BinaryOp::Or,  BinaryOp::Xor, BinaryOp::Equal};
  const auto* binary = instruction.as<Binary>();
  return binary != nullptr && std::ranges::count(kCommuting, binary->op) > 0;
}

/// Prints one schedule group. A value has only the axes along which it varies, in the nest's order, and is broadcast
/// when it meets one that has more.
class GroupPrinter {
 public:
  GroupPrinter(const Kernel& kernel, const LoopNest& nest, MlirFunction& to, KernelSource& source)
      : kernel_(kernel), nest_(nest), to_(to), source_(source), sizes_(sizes_of(nest)), reduced_(reduced_axes(nest)) {
    for (size_t axis = 0; axis < sizes_.size(); ++axis) {
      all_ |= Axes{1} << axis;
      if (sizes_[axis] == 1) units_ |= Axes{1} << axis;
    }
  }

  /// Returns what the group writes to each output, in the order of that output's memory. `is_whole` says that it
  /// writes all of each.
  std::vector<Ssa> print(bool is_whole) {
    std::vector<Ssa> results(kernel_.outputs.size());
    for (const Instruction& instruction : nest_.instructions) {
      if (instruction.as<Instruction::Store>()) {
        results[instruction.access.operand] = store(instruction, is_whole);
        values_.emplace_back();
      } else {
        values_.push_back(compute(instruction));
      }
    }
    count_work();
    return results;
  }

 private:
  struct Value {
    Term term;
    Axes axes = 0;
  };

  Dims shape_on(Axes axes) const {
    Dims shape;
    for (const int64_t axis : listed(axes, sizes_.size())) shape.push_back(sizes_[axis]);
    return shape;
  }

  /// `value` as a tensor on `axes`, which include its own.
  Ssa spread(const Value& value, Axes axes) {
    const Ssa& x = value.term.value;
    if (x.is_scalar) return to_.fill(x, shape_on(axes));
    if (value.axes == axes) return x;
    const auto [known, is_new] = broadcasts_.try_emplace({x.name, axes});
    if (is_new) {
      const Dims added = positions_in(listed(axes, sizes_.size()), listed(axes & ~value.axes, sizes_.size()));
      known->second = to_.broadcast(x, shape_on(axes), added);
    }
    return known->second;
  }

  Value compute(const Instruction& instruction) {
    if (const auto* literal = instruction.as<Instruction::Literal>()) {
      return {print_literal(to_, instruction.dtype, load_number(instruction.dtype, &literal->bits, 0))};
    }
    if (instruction.as<Instruction::Index>()) return index(instruction);
    if (instruction.as<Instruction::Load>()) return load(instruction);
    if (!instruction.as<Instruction::Fold>()) return elementwise(instruction);
    const Value& x = values_[instruction.arguments[0]];
    if (reduced_ == 0) return x;
    ++folds_;
    return {{print_fold(to_, instruction, spread(x, all_), listed(reduced_, sizes_.size()))}, all_ & ~reduced_};
  }

  Value index(const Instruction& instruction) {
    const int64_t offset = instruction.access.offset.value();
    Axes axes = 0;
    Dims strides;
    int64_t reach = std::abs(offset);
    for (size_t axis = 0; axis < sizes_.size(); ++axis) {
      const int64_t stride = instruction.access.strides[axis].value();
      if (stride == 0 && sizes_[axis] > 1) continue;
      axes |= Axes{1} << axis;
      strides.push_back(stride);
      reach += std::abs(stride) * (sizes_[axis] - 1);
    }
    if (axes == units_) return {print_literal(to_, instruction.dtype, static_cast<double>(offset))};
    require(reach <= INT32_MAX, kIntegerWork);
    return {{to_.range(shape_on(axes), offset, strides)}, axes};
  }

  Value load(const Instruction& instruction) {
    const int operand = instruction.access.operand;
    const DType dtype = type_in_memory(instruction.dtype);
    const Slice slice = slice_of(instruction.access, sizes_, kernel_.inputs[operand].elements().value());
    source_.arguments.push_back({operand, slice.base * bits_of(dtype) / 8});
    loaded_bytes_ += static_cast<double>(byte_count(dtype, element_count(slice.sizes)));

    Axes axes = 0;
    for (const int axis : slice.axes) axes |= Axes{1} << axis;
    const Ssa loaded = after_load(to_, to_.slice(to_.argument(dtype, slice.whole), slice));
    return {{to_.transpose(loaded, positions_in(slice.axes, listed(axes, sizes_.size())))}, axes};
  }

  Value elementwise(const Instruction& instruction) {
    std::vector<Value> values;
    Axes axes = 0;
    for (const int argument : instruction.arguments) {
      values.push_back(values_[argument]);
      axes |= values.back().axes;
    }
    if (std::ranges::all_of(values, [](const Value& value) { return value.term.value.is_scalar; })) {
      axes = all_ & ~reduced_;
    }
    if (commutes(instruction) && values[0].term.literal) std::swap(values[0], values[1]);

    std::vector<Term> operands;
    for (const Value& value : values) {
      // An operation takes a scalar in any place but its first.
      const bool is_usable = value.term.literal ? !operands.empty() : value.axes == axes;
      operands.push_back(is_usable ? value.term : Term{spread(value, axes)});
    }
    return {print_elementwise(to_, instruction, nest_.instructions[instruction.arguments.back()].dtype, operands),
            axes};
  }

  Ssa store(const Instruction& instruction, bool is_whole) {
    const int64_t elements = kernel_.outputs[instruction.access.operand].elements().value();
    Axes axes = all_;
    std::vector<int> order(sizes_.size());
    std::iota(order.begin(), order.end(), 0);
    if (is_whole) {
      const Slice slice = slice_of(instruction.access, sizes_, elements);
      require(slice.is_whole() && element_count(slice.sizes) == elements, kIrregularPieces);
      order = slice.axes;
      axes = 0;
      for (const int axis : order) axes |= Axes{1} << axis;
    }
    const Value& value = values_[instruction.arguments[0]];
    require((value.axes & ~axes) == 0, kIrregularView);
    const Ssa ordered = to_.transpose(spread(value, axes), positions_in(listed(axes, sizes_.size()), order));
    const Ssa stored = before_store(to_, ordered, instruction.dtype);
    stored_bytes_ += static_cast<double>(byte_count(stored.dtype, element_count(stored.shape)));
    stores_rows_ |= (axes & reduced_) != 0;
    return stored;
  }

  void count_work() {
    KernelWork& work = source_.work;
    const bool rereads = element_count(shape_on(reduced_)) > kLongestResidentRow;
    const int readings = rereads ? std::max(1, folds_ + (stores_rows_ ? 1 : 0)) : 1;
    work.moved_bytes += readings * loaded_bytes_ + stored_bytes_;
    work.largest_bytes += static_cast<double>(byte_count(DType::F32, element_count(sizes_)));
    const auto kept = static_cast<double>(element_count(shape_on(all_ & ~reduced_)));
    work.most_cores += (kept == 1 || nest_.axes.back().reduced) ? kept : std::ceil(kept / kColumnsPerCore);
  }

  const Kernel& kernel_;
  const LoopNest& nest_;
  MlirFunction& to_;
  KernelSource& source_;
  const Dims sizes_;
  const Axes reduced_;
  Axes all_ = 0;
  Axes units_ = 0;  // every tensor has the axes of size 1
  std::vector<Value> values_;
  std::map<std::pair<std::string, Axes>, Ssa> broadcasts_;
  int folds_ = 0;
  double loaded_bytes_ = 0;
  double stored_bytes_ = 0;
  bool stores_rows_ = false;
};

/// A box of an output.
struct Part {
  Dims start;
  Ssa value;

  int64_t end(size_t axis) const { return start[axis] + value.shape[axis]; }
};

/// Splits `parts` wherever a cut across `axis` passes through none of them.
std::vector<std::vector<Part>> slabs_of(std::vector<Part> parts, size_t axis) {
  std::ranges::stable_sort(parts, {}, [&](const Part& part) { return part.start[axis]; });
  std::vector<std::vector<Part>> slabs;
  int64_t end = 0;
  for (Part& part : parts) {
    if (part.start[axis] >= end) slabs.emplace_back();
    end = std::max(end, part.end(axis));
    slabs.back().push_back(std::move(part));
  }
  return slabs;
}

/// Joins boxes that fill a larger one. A Pad, or a Concat of Concats, takes several levels.
Part concatenate(MlirFunction& to, const std::vector<Part>& parts) {
  if (parts.size() == 1) return parts[0];
  for (size_t axis = 0; axis < parts[0].start.size(); ++axis) {
    const std::vector<std::vector<Part>> slabs = slabs_of(parts, axis);
    if (slabs.size() == 1) continue;
    const Part first = concatenate(to, slabs[0]);
    std::vector<Ssa> values = {first.value};
    Dims next_start = first.start;
    for (const std::vector<Part>& slab : std::span(slabs).subspan(1)) {
      next_start[axis] += values.back().shape[axis];
      const Part part = concatenate(to, slab);
      Dims section = part.value.shape;
      section[axis] = first.value.shape[axis];
      require(part.start == next_start && section == first.value.shape, kIrregularPieces);
      values.push_back(part.value);
    }
    const bool interleaves =
        axis + 1 == next_start.size() && values.size() == 2 && values[0].shape[axis] == 1 && values[1].shape[axis] == 1;
    require(!interleaves, kInterleaved);
    return {first.start, to.concat(values, axis)};
  }
  throw Refusal{kIrregularPieces};
}

std::vector<std::string> compiler_options(const Chip& chip, int64_t spare) {
  return {"--enable-hfusion-compile=true", "--target=" + chip.soc,
          fmt::format("--block-dim={}", chip.timing.vector_cores),
          fmt::format("--hfusion-max-buffer-count-tuning={}", spare), "--enable-tuning-mode=true"};
}

std::string header_of(const Kernel& kernel, const KernelSource& source) {
  std::string text = fmt::format("bishengir-compile {}\n", fmt::join(source.options, " "));
  for (size_t i = 0; i < kernel.inputs.size(); ++i) text += fmt::format("in{}: {}\n", i, kernel.inputs[i].describe());
  for (size_t i = 0; i < kernel.outputs.size(); ++i) {
    text += fmt::format("out{}: {}\n", i, kernel.outputs[i].describe());
  }
  for (const LoopNest& nest : std::get<Fused>(kernel.op).program->groups) text += to_string(nest) + "\n";
  text.pop_back();
  std::string comment = "// ";
  for (const char letter : text) {
    comment += letter;
    if (letter == '\n') comment += "// ";
  }
  return comment + "\n";
}

KernelSource print_or_refuse(const Chip& chip, const Kernel& kernel) {
  const std::vector<Piece> pieces = arrange(kernel);
  check_groups(pieces, kernel.outputs.size());
  KernelSource source;
  MlirFunction function;
  std::vector<std::vector<Part>> parts(kernel.outputs.size());
  for (const Piece& piece : pieces) {
    const std::vector<Ssa> stored = GroupPrinter(kernel, piece.nest, function, source).print(pieces.size() == 1);
    for (size_t output = 0; output < stored.size(); ++output) parts[output].push_back({piece.start, stored[output]});
  }
  std::vector<Ssa> results;
  for (size_t output = 0; output < parts.size(); ++output) {
    results.push_back(concatenate(function, parts[output]).value);
    require(kernel.outputs[output].elements() == element_count(results.back().shape), kIrregularPieces);
    source.arguments.push_back({static_cast<int>(kernel.inputs.size() + output)});
  }
  check_function(pieces[0].nest, function.traits(), results);
  source.work.vector_bytes = function.work().bytes;
  source.work.instructions = function.work().instructions;
  source.options = compiler_options(chip, spare_buffers(pieces[0].nest, function.traits()));
  source.text = header_of(kernel, source) + function.finish(kFunctionName, results);
  return source;
}

}  // namespace

bool is_compiler_target(std::string_view soc) {
  // The compiler also knows the 950, whose vector unit and rules are different.
  constexpr std::array kTargets = std::to_array<std::string_view>(
      {"Ascend910B1", "Ascend910B2", "Ascend910B2C", "Ascend910B3", "Ascend910B4", "Ascend910B4-1", "Ascend910_9362",
       "Ascend910_9372", "Ascend910_9381", "Ascend910_9382", "Ascend910_9391", "Ascend910_9392"});
  return std::ranges::count(kTargets, soc) > 0;
}

KernelSource print_kernel(const Chip& chip, const Kernel& kernel) {
  try {
    return print_or_refuse(chip, kernel);
  } catch (const Refusal& refusal) {
    return {.refusal = refusal.reason};
  }
}

}  // namespace jumar::hal::ascend::codegen
