#include "hal/ascend/codegen/comparison.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>

#include "hal/ascend/codegen/error_bounds.hpp"
#include "hal/cpu/kernel.hpp"
#include "messages/plan/tile_program.hpp"

namespace jumar::hal::ascend::codegen {
namespace {

/// Two units in the last place.
constexpr double kToleranceOfF16 = 0x1p-9;
constexpr double kToleranceOfBF16 = 0x1p-6;
/// The share of elements that may lie so near to a step or a pole that a last bit decides their value.
constexpr double kMostOutliers = 1e-3;
/// A bound can be far too wide, as after a long chain of instructions. So no error may exceed this many times the
/// largest that a reference has.
constexpr double kMostTimesReferenceError = 16;

enum class Samples : uint8_t {
  Signed,
  Positive,  // so that roots and logarithms say something too
  Extreme,   // with a few NaNs, infinities and integers that F32 cannot hold
};

Tensor converted(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  const Shape shape = shape_of(x.shape());
  return cpu::run_once({Cast(), {{x.dtype(), shape}}, {{dtype, shape}}}, {{Value(x)}})[0].tensor;
}

/// Makes the same data in every process.
class SampleMaker {
 public:
  std::vector<Value> inputs_of(const Kernel& kernel, Samples kind) {
    std::vector<Value> inputs;
    for (const Type& type : kernel.inputs) {
      const Dims shape = evaluate(type.shape);
      inputs.emplace_back(converted(is_float(type.dtype) ? reals(shape, kind) : integers(type, kind), type.dtype));
    }
    for (const auto& [input, bits] : std::get<Fused>(kernel.op).program->constant_inputs) {
      std::memcpy(inputs[input].tensor.data(), &bits, inputs[input].tensor.byte_size());
    }
    return inputs;
  }

 private:
  static constexpr uint32_t kOneExtremeIn = 61;

  /// Knuth's linear congruential generator.
  uint32_t next() {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    return static_cast<uint32_t>(state_ >> 32);
  }

  Tensor reals(const Dims& shape, Samples kind) {
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    constexpr std::array kExtremes = {kInfinity, -kInfinity, std::numeric_limits<float>::quiet_NaN(), 0.0F};
    constexpr float kHighest = 2;
    const float lowest = kind == Samples::Positive ? 0.25F : -kHighest;
    Tensor x(DType::F32, shape);
    for (float& value : x.values<float>()) {
      const uint32_t bits = next();
      value = lowest + (kHighest - lowest) * static_cast<float>(bits) * 0x1p-32F;
      if (kind == Samples::Extreme && bits % kOneExtremeIn == 0) value = kExtremes[next() % kExtremes.size()];
    }
    return x;
  }

  Tensor integers(const Type& type, Samples kind) {
    constexpr int32_t kSmall = 128;
    Tensor x(DType::I32, evaluate(type.shape));
    for (int32_t& value : x.values<int32_t>()) {
      const auto bits = static_cast<int32_t>(next());
      value = kind == Samples::Positive ? 1 + std::abs(bits % (kSmall - 1)) : bits % kSmall;
      if (kind == Samples::Extreme && bits % static_cast<int32_t>(kOneExtremeIn) == 0) value = bits & INT32_MAX;
      if (type.dtype == DType::Bool) value = bits & 1;
    }
    return x;
  }

  uint64_t state_ = 1;
};

template <class Test>
bool has_instruction(const Kernel& kernel, Test test) {
  return std::ranges::any_of(std::get<Fused>(kernel.op).program->groups, [&](const LoopNest& nest) {
    return std::ranges::any_of(nest.instructions, [&](const Instruction& step) { return test(step, nest); });
  });
}

bool rounds_to(const Kernel& kernel, DType dtype) {
  return has_instruction(
      kernel, [&](const Instruction& step, const LoopNest&) { return step.as<Cast>() && step.dtype == dtype; });
}

/// ONNX does not say what that gives for a NaN or an infinity.
bool casts_float_to_integer(const Kernel& kernel) {
  return has_instruction(kernel, [](const Instruction& step, const LoopNest& nest) {
    return step.as<Cast>() && is_integer(step.dtype) && is_float(nest.instructions[step.arguments[0]].dtype);
  });
}

/// Whether `value` is `reference`, or within `tolerance` of it, relative to its magnitude.
bool is_close(double value, double reference, double tolerance) {
  if (value == reference || (std::isnan(value) && std::isnan(reference))) return true;
  return std::isfinite(reference) && std::abs(value - reference) <= tolerance * std::abs(reference);
}

/// The largest finite error of the reference that is nearest to `exact`. All are F64.
double error_of_best(std::span<const Tensor> references, const Tensor& exact) {
  const std::span<const double> wanted = exact.values<const double>();
  double least = std::numeric_limits<double>::max();
  for (const Tensor& reference : references) {
    const std::span<const double> values = reference.values<const double>();
    double largest = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      const double error = std::abs(values[i] - wanted[i]);
      if (std::isfinite(error)) largest = std::max(largest, error);
    }
    least = std::min(least, largest);
  }
  return least;
}

/// One output of the candidate, beside that of each reference.
class ComparedOutput {
 public:
  ComparedOutput(const Tensor& got, const std::vector<Tensor>& references, double tolerance)
      : got_(converted(got, DType::F64)), tolerance_(is_float(got.dtype()) ? tolerance : 0) {
    for (const Tensor& reference : references) references_.push_back(converted(reference, DType::F64));
    for (int64_t i = 0; i < got_.size(); ++i) {
      const auto agrees = [&](const Tensor& reference) { return is_close(at(got_, i), at(reference, i), tolerance_); };
      if (std::ranges::none_of(references_, agrees)) differing_.push_back(i);
    }
  }

  const std::vector<int64_t>& differing() const { return differing_; }

  /// A result of terms that cancel has an error that suits those terms. So an element that agrees with no reference is
  /// still right if rounding explains its distance from float64's result.
  void excuse_rounding(const BoundedOutput& bounded) {
    const double most = kMostTimesReferenceError * error_of_best(references_, bounded.exact);
    std::erase_if(differing_, [&](int64_t i) {
      const double exact = at(bounded.exact, i);
      // A card may flush subnormal numbers to zero.
      const double rounding = std::fmin(at(bounded.bound, i), most) + std::numeric_limits<float>::min();
      return std::isfinite(exact) && std::abs(at(got_, i) - exact) <= rounding + tolerance_ * std::abs(exact);
    });
  }

  std::string describe(size_t output, int64_t element) const {
    return fmt::format("element {} of output {} is {}, and should be {}", element, output, at(got_, element),
                       at(references_[0], element));
  }

 private:
  static double at(const Tensor& tensor, int64_t index) {
    return reinterpret_cast<const double*>(tensor.data())[index];
  }

  Tensor got_;
  std::vector<Tensor> references_;
  double tolerance_;
  std::vector<int64_t> differing_;
};

/// By output and element, a description of each difference. It stops once there are too many.
struct Differences {
  std::map<std::pair<size_t, int64_t>, std::string> found;
  bool too_many = false;
};

class Comparison {
 public:
  Comparison(const Kernel& kernel, const Runner& candidate, std::span<const Runner> references, double tolerance)
      : kernel_(kernel),
        candidate_(candidate),
        references_(references),
        f32_tolerance_(tolerance),
        tolerance_(tolerance) {
    if (rounds_to(kernel, DType::F16)) tolerance_ = std::max(tolerance_, kToleranceOfF16);
    if (rounds_to(kernel, DType::BF16)) tolerance_ = std::max(tolerance_, kToleranceOfBF16);
  }

  /// Outliers move with the data, and a fault of the tiling stays where it is. So a second run tells them apart.
  std::string difference_on(Samples kind) {
    const Differences first = run(kind);
    if (first.found.empty()) return {};
    const Differences second = run(kind);
    if (second.too_many && first.too_many) return first.found.begin()->second;
    for (const auto& [position, description] : second.found) {
      if (first.found.contains(position)) return description;
    }
    return {};
  }

 private:
  Differences run(Samples kind) {
    const std::vector<Value> inputs = samples_.inputs_of(kernel_, kind);
    const std::vector<Tensor> got = candidate_(inputs);
    std::vector<std::vector<Tensor>> expected;
    for (const Runner& reference : references_) expected.push_back(reference(inputs));
    Differences differences;
    std::vector<BoundedOutput> bounded;  // computed only if it is needed, since that is slow
    for (size_t output = 0; output < got.size(); ++output) {
      std::vector<Tensor> wanted;
      for (const std::vector<Tensor>& outputs : expected) wanted.push_back(outputs[output]);
      if (std::ranges::count(wanted, got[output]) > 0) continue;
      ComparedOutput compared(got[output], wanted, tolerance_);
      if (is_float(got[output].dtype()) && !compared.differing().empty()) {
        if (bounded.empty()) bounded = run_with_error_bounds(kernel_, inputs, f32_tolerance_);
        compared.excuse_rounding(bounded[output]);
      }
      const std::span<const int64_t> differing = compared.differing();
      const auto allowed = static_cast<size_t>(kMostOutliers * static_cast<double>(got[output].size()));
      if (differing.size() > allowed) differences.too_many = true;
      for (const int64_t element : differing.first(std::min(differing.size(), allowed + 1))) {
        differences.found[{output, element}] = compared.describe(output, element);
      }
    }
    return differences;
  }

  const Kernel& kernel_;
  const Runner& candidate_;
  std::span<const Runner> references_;
  double f32_tolerance_;
  double tolerance_;  // for the narrowest float that the kernel rounds to
  SampleMaker samples_;
};

}  // namespace

Runner tile_program_of(const Kernel& kernel) {
  return [&kernel](std::span<const Value> inputs) {
    std::vector<Tensor> outputs;
    for (const Value& output : cpu::run_once(kernel, inputs)) outputs.push_back(output.tensor);
    return outputs;
  };
}

std::string find_difference(const Kernel& kernel, const Runner& candidate, std::span<const Runner> references,
                            double tolerance) {
  Comparison comparison(kernel, candidate, references, tolerance);
  std::vector<Samples> kinds = {Samples::Signed, Samples::Positive};
  if (!casts_float_to_integer(kernel)) kinds.push_back(Samples::Extreme);
  for (const Samples kind : kinds) {
    std::string difference = comparison.difference_on(kind);
    if (!difference.empty()) return difference;
  }
  return {};
}

}  // namespace jumar::hal::ascend::codegen
