#include "hal/ascend/checks/first_use.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "hal/cpu/nested_plan.hpp"
#include "messages/plan/op_traits.hpp"
#include "messages/values/fail.hpp"

namespace jumar::hal::ascend {
namespace {

using Outcome = CallVerdict::Outcome;

/// These drop the result of the step that finds and tiles their kernel, so only their second phase reports a failure.
constexpr std::array kRefusesLate =
    std::to_array<std::string_view>({"aclnnSoftmax", "aclnnLayerNorm", "aclnnMaxPool", "aclnnMul", "aclnnMuls",
                                     "aclnnSWhere", "aclnnSub", "aclnnRound", "aclnnFmodTensor", "aclnnProdDim"});

bool refuses_late(const AclCall& call) {
  const bool is_conv_3d = call.name == "aclnnConvolution" && call.tensors()[0]->shape.size() == 5;
  return is_conv_3d || std::ranges::count(kRefusesLate, call.name) > 0;
}

struct LoweredSample {
  Sample sample;
  AclProgram program;
};

/// For each kind of call, the samples that make it with the fewest other calls.
using Catalogue = std::map<std::string, std::vector<LoweredSample>>;

Catalogue make_catalogue(bool is_310) {
  constexpr size_t kMostSamplesPerCall = 3;
  Catalogue catalogue;
  const auto add = [&](const Sample& sample, const AclProgram& program) {
    for (const AclCall& call : program.calls) {
      std::vector<LoweredSample>& known = catalogue[call_kind(call)];
      if (!known.empty() && program.calls.size() < known[0].program.calls.size()) known.clear();
      // Several samples of a single call differ in its modes, so each says something new.
      const bool is_another_mode = program.calls.size() == 1 && known.size() < kMostSamplesPerCall;
      if (known.empty() || is_another_mode) known.push_back({sample, program});
    }
  };
  for (const Sample& sample : all_samples()) {
    const AclProgram fused = lower_to_aclnn(sample.kernel, {.is_310 = is_310});
    add(sample, fused);
    const AclProgram plain = lower_to_aclnn(sample.kernel, {.is_310 = is_310, .fused_operators = false});
    if (!std::ranges::equal(plain.calls, fused.calls, {}, &AclCall::name, &AclCall::name)) add(sample, plain);
  }
  return catalogue;
}

const Catalogue& catalogue_for(bool is_310) {
  if (is_310) {
    static const Catalogue for_310 = make_catalogue(true);
    return for_310;
  }
  static const Catalogue for_others = make_catalogue(false);
  return for_others;
}

/// A few units in the last place of the narrowest float in the calls. For float32 it is CANN's own promise, which a
/// product in the cube's 19-bit format does not meet.
double tolerance_of(const AclProgram& program) {
  double tolerance = 2e-4;
  for (const AclCall& call : program.calls) {
    for (const AclTensor* tensor : call.tensors()) {
      if (tensor->dtype == DType::F16) tolerance = std::max(tolerance, 1e-2);
      if (tensor->dtype == DType::BF16) tolerance = std::max(tolerance, 6e-2);
    }
  }
  return tolerance;
}

/// Describes the first element that differs. It is empty if there is none.
std::string difference(const Tensor& card, const Tensor& host, double tolerance) {
  for (int64_t i = 0; i < host.size(); ++i) {
    if (!is_float(host.dtype())) {
      if (card.integer_at(i) == host.integer_at(i)) continue;
      return fmt::format("element {} is {}, but the host has {}", i, card.integer_at(i), host.integer_at(i));
    }
    const double got = card.number_at(i);
    const double expected = host.number_at(i);
    if (got == expected || std::abs(got - expected) <= tolerance * (1 + std::abs(expected))) continue;
    return fmt::format("element {} is {}, but the host has {}", i, got, expected);
  }
  return {};
}

std::vector<Value> run_on_host(const Kernel& kernel, std::span<const Value> inputs, const DeviceOptions& options) {
  if (!has_trait(kernel.op, Trait::Composite)) return cpu::run_once(kernel, inputs);
  if (!options.expand) return {};
  const cpu::CpuKernelPtr prepared = cpu::prepare_plan(options.expand(kernel), 1);
  std::vector<void*> input_addresses;
  for (const Value& input : inputs) input_addresses.push_back(input.tensor.data());
  std::vector<Value> outputs;
  std::vector<void*> output_addresses;
  for (const Type& type : kernel.outputs) {
    output_addresses.push_back(outputs.emplace_back(Tensor(type.dtype, evaluate(type.shape))).tensor.data());
  }
  const Tensor scratch(DType::U8, {static_cast<int64_t>(prepared->scratch_bytes())});
  InlineWorkers workers;
  prepared->run({input_addresses, output_addresses, scratch.data(), workers});
  return outputs;
}

bool is_bad(const CallVerdict& verdict) {
  return verdict.outcome == Outcome::Fails || verdict.outcome == Outcome::Disagrees;
}

}  // namespace

FirstUseChecks::FirstUseChecks(std::shared_ptr<const Cann> cann, int card, const Chip& chip, DeviceOptions options)
    : is_310_(chip.is_310()),
      options_(std::move(options)),
      verdicts_(Verdicts::of(chip, options_.cache_dir)),
      runner_(std::move(cann), card) {}

std::string FirstUseChecks::objection(const AclProgram& program) {
  const std::lock_guard lock(mutex_);
  for (const AclCall& call : program.calls) {
    const std::string kind = call_kind(call);
    std::optional<CallVerdict> verdict = verdicts_->find(kind);
    if (!verdict) {
      verdict = check(kind);
      verdicts_->set(*verdict);
      verdicts_->save();
    }
    // If CANN refused only the sample, there is nothing to hold against the call.
    if (!is_bad(*verdict)) continue;
    const std::string_view what = verdict->outcome == Outcome::Fails ? "fails" : "gives wrong values";
    std::string reason = fmt::format("{} {} on this card: {}", kind, what, verdict->detail);
    if (options_.warn && reported_.insert(kind).second) {
      options_.warn(fmt::format("{}: {}. Jumar will not use it. `jumar devices --self-test` writes a full report",
                                options_.name, reason));
    }
    return reason;
  }
  return {};
}

std::string FirstUseChecks::late_refusal(const AclProgram& program) {
  AclProgram doubtful = program;
  std::erase_if(doubtful.calls, [](const AclCall& call) { return !refuses_late(call); });
  if (doubtful.calls.empty()) return {};
  const std::lock_guard lock(mutex_);
  try {
    return runner_.run(doubtful, {}).detail;
  } catch (const Error& error) {
    // The card is too full to tell. The request will say so if it does not fit either.
    if (error.code() != ErrorCode::ResourceExhausted) throw;
    return {};
  }
}

std::vector<CallVerdict> FirstUseChecks::check_all() {
  const std::lock_guard lock(mutex_);
  std::vector<CallVerdict> all;
  for (const auto& [kind, samples] : catalogue_for(is_310_)) verdicts_->set(all.emplace_back(check(kind)));
  verdicts_->save();
  return all;
}

/// One bad sample condemns the call, and otherwise one good sample clears it.
CallVerdict FirstUseChecks::check(const std::string& call) {
  CallVerdict verdict{.outcome = Outcome::Refused, .detail = "Jumar has no sample for it"};
  const Catalogue& catalogue = catalogue_for(is_310_);
  if (const auto samples = catalogue.find(call); samples != catalogue.end()) {
    for (const auto& [sample, program] : samples->second) {
      const CallVerdict own = compare(sample, program);
      if (is_bad(own) || verdict.outcome != Outcome::Agrees) verdict = own;
      if (is_bad(own)) break;
    }
  }
  verdict.call = call;
  return verdict;
}

CallVerdict FirstUseChecks::compare(const Sample& sample, const AclProgram& program) {
  const std::vector<Value> inputs = inputs_of(sample);
  const TrialRunner::Result result = runner_.run(program, inputs);
  if (result.outcome != Outcome::Agrees) return {.outcome = result.outcome, .detail = result.detail};
  const std::vector<Value> expected = run_on_host(sample.kernel, inputs, options_);
  if (expected.empty()) return {.outcome = Outcome::Refused, .detail = "the host cannot compute its sample"};
  for (size_t i = 0; i < expected.size(); ++i) {
    const std::string detail = difference(result.outputs[i], expected[i].tensor, tolerance_of(program));
    if (detail.empty()) continue;
    return {.outcome = Outcome::Disagrees, .detail = fmt::format("in a {}, {}", name_of(sample.kernel.op), detail)};
  }
  return {};
}

void require_kernel_package(std::shared_ptr<const Cann> cann, int card) {
  const Type type{DType::F16, {16}};
  const AclProgram addition = lower_to_aclnn({Binary{BinaryOp::Add}, {type, type}, {type}});
  const TrialRunner::Result result = TrialRunner(std::move(cann), card).run(addition, {});
  if (result.outcome == Outcome::Agrees) return;
  // Most operators report both causes with the same code.
  fail(ErrorCode::Unavailable,
       "CANN cannot add two small tensors. Install its kernel package for this chip, and source its set_env.sh so that "
       "ASCEND_OPP_PATH is set. {}",
       result.detail);
}

}  // namespace jumar::hal::ascend
