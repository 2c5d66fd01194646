#include "hal/ascend/codegen/error_bounds.hpp"

#include <cmath>

#include "hal/cpu/kernel.hpp"
#include "messages/plan/tile_program.hpp"

// A running error analysis, written as a tile program. An instruction's bound has two parts. One is how far its result
// moves when each argument in turn is moved by its own bound. The other is the instruction's own rounding.

namespace jumar::hal::ascend::codegen {
namespace {

/// Two units in the last place of float32, since a card's division and root are not rounded exactly.
constexpr double kRoundingError = 0x1p-22;
/// Stands for the bound of a value that has no error.
constexpr int kExact = -1;

/// The instructions of the new nest that stand for one of the old.
struct Bounded {
  int value = -1;
  int bound = kExact;
};

class BoundedNest {
 public:
  /// Output i gets the values, and output `outputs + i` their bounds.
  BoundedNest(const LoopNest& original, int outputs, double function_error)
      : nest_{original.axes}, outputs_(outputs), function_error_(function_error) {
    for (const Instruction& instruction : original.instructions) translated_.push_back(translate(instruction));
  }

  LoopNest finish() && { return std::move(nest_); }

 private:
  Bounded translate(const Instruction& instruction) {
    std::vector<int> arguments;
    for (const int argument : instruction.arguments) arguments.push_back(translated_[argument].value);
    // A comparison or a cast to an integer is a step, so its result has no bound but its whole range.
    if (!is_float(instruction.dtype)) {
      return {nest_.add(instruction.action, instruction.dtype, arguments, instruction.access)};
    }
    if (instruction.as<Instruction::Store>()) return store(translated_[instruction.arguments[0]], instruction.access);

    Bounded result{apply(instruction, arguments)};
    for (size_t i = 0; i < arguments.size(); ++i) {
      result.bound = sum_of(result.bound, inherited_error(instruction, arguments, i, result.value));
    }
    result.bound = sum_of(result.bound, own_error(instruction, arguments, result.value));
    return result;
  }

  Bounded store(Bounded stored, Access access) {
    nest_.store(stored.value, access);
    access.operand += outputs_;
    nest_.store(stored.bound == kExact ? number(0) : stored.bound, access);
    return {};
  }

  /// The instruction's result in F64.
  int apply(const Instruction& instruction, const std::vector<int>& arguments) {
    const bool keeps_type =
        instruction.as<Instruction::Load>() || instruction.as<Instruction::Literal>() || instruction.as<Cast>();
    if (!keeps_type) return nest_.add(instruction.action, DType::F64, arguments);
    return nest_.add(Cast(), DType::F64,
                     {nest_.add(instruction.action, instruction.dtype, arguments, instruction.access)});
  }

  /// How far `result` moves if the argument at `index` moves by its bound, up or down.
  int inherited_error(const Instruction& instruction, std::vector<int> arguments, size_t index, int result) {
    const Bounded argument = translated_[instruction.arguments[index]];
    if (argument.bound == kExact) return kExact;
    const auto change_after = [&](BinaryOp move) {
      arguments[index] = binary(move, argument.value, argument.bound);
      return magnitude(binary(BinaryOp::Sub, apply(instruction, arguments), result));
    };
    const int upwards = change_after(BinaryOp::Add);
    const int downwards = change_after(BinaryOp::Sub);
    return binary(BinaryOp::Max, upwards, downwards);
  }

  int own_error(const Instruction& instruction, const std::vector<int>& arguments, int result) {
    if (const auto* fold = instruction.as<Instruction::Fold>()) return error_of_fold(fold->op, arguments[0], result);
    if (const auto* unary = instruction.as<Unary>()) return error_of_function(unary->op, result);
    return instruction.as<Binary>() ? scaled(magnitude(result), kRoundingError) : kExact;
  }

  int error_of_function(UnaryOp op, int result) {
    switch (op) {
      case UnaryOp::Exp:
      case UnaryOp::Sigmoid: return scaled(magnitude(result), function_error_);
      // The formulas for these cancel near a root, where their error is absolute.
      case UnaryOp::Log:
      case UnaryOp::Tanh:
      case UnaryOp::Erf:
      case UnaryOp::Gelu:
      case UnaryOp::GeluTanh: return scaled(binary(BinaryOp::Add, magnitude(result), number(1)), function_error_);
      default: return scaled(magnitude(result), kRoundingError);
    }
  }

  /// The roundings of n steps add up as a random walk does, to about √n of them. Where the terms of a sum cancel, its
  /// partial sums are larger than its result, and the terms' magnitudes allow for that.
  int error_of_fold(ReduceOp op, int term, int result) {
    if (op == ReduceOp::Min || op == ReduceOp::Max) return kExact;
    double terms = 1;
    for (const LoopAxis& axis : nest_.axes) {
      if (axis.reduced) terms *= static_cast<double>(axis.size.value());
    }
    int rounded = scaled(magnitude(result), std::sqrt(terms));
    if (op == ReduceOp::Sum) {
      rounded = sum_of(rounded, nest_.add(Instruction::Fold{ReduceOp::Sum}, DType::F64, {magnitude(term)}));
    }
    return scaled(rounded, kRoundingError);
  }

  int sum_of(int first_bound, int second_bound) {
    if (first_bound == kExact) return second_bound;
    if (second_bound == kExact) return first_bound;
    return binary(BinaryOp::Add, first_bound, second_bound);
  }

  int number(double value) { return nest_.literal(DType::F64, value); }
  int binary(BinaryOp op, int a, int b) { return nest_.add(Binary{op}, DType::F64, {a, b}); }
  int magnitude(int x) { return nest_.add(Unary{UnaryOp::Abs}, DType::F64, {x}); }
  int scaled(int x, double factor) { return binary(BinaryOp::Mul, x, number(factor)); }

  LoopNest nest_;
  int outputs_;
  double function_error_;
  std::vector<Bounded> translated_;  // for each of the original's instructions
};

}  // namespace

std::vector<BoundedOutput> run_with_error_bounds(const Kernel& kernel, std::span<const Value> inputs,
                                                 double function_error) {
  const auto outputs = static_cast<int>(kernel.outputs.size());
  TileProgram program;
  for (const LoopNest& nest : std::get<Fused>(kernel.op).program->groups) {
    program.groups.push_back(BoundedNest(nest, outputs, function_error).finish());
  }
  Kernel bounded{Fused{std::make_shared<const TileProgram>(std::move(program))}, kernel.inputs, kernel.outputs};
  bounded.outputs.insert(bounded.outputs.end(), kernel.outputs.begin(), kernel.outputs.end());
  for (Type& type : bounded.outputs) {
    if (is_float(type.dtype)) type.dtype = DType::F64;
  }

  const std::vector<Value> values = cpu::run_once(bounded, inputs);
  std::vector<BoundedOutput> results;
  for (int i = 0; i < outputs; ++i) results.push_back({values[i].tensor, values[outputs + i].tensor});
  return results;
}

}  // namespace jumar::hal::ascend::codegen
