#include "hal/ascend/codegen/generated_kernels.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "hal/ascend/checks/verdicts.hpp"
#include "hal/ascend/codegen/comparison.hpp"
#include "hal/ascend/model/cost.hpp"
#include "hal/ascend/runtime/submitter.hpp"
#include "hal/device/layout.hpp"
#include "messages/plan/archive.hpp"
#include "messages/plan/tile_program.hpp"
#include "messages/values/fail.hpp"

namespace jumar::hal::ascend::codegen {
namespace {

using State = CompileStatus::State;

/// Sizes that come only once are not worth compiling for.
constexpr int kLaunchesBeforeCompiling = 2;
constexpr size_t kMostKernels = 1024;
constexpr int kMostSizesOfOneProgram = 64;
constexpr size_t kMostBindings = 256;
constexpr int kCoresPerCompiler = 4;
constexpr int kMostCompilers = 4;

/// CANN's own promise for F32.
constexpr double kTolerance = 2e-4;
constexpr int32_t kTrialMilliseconds = 10'000;
/// Outputs start as this byte, so that an element that the kernel leaves out cannot be right by chance.
constexpr std::byte kUnwritten{0x5a};
/// A comparison runs only if it leaves at least as much of the card's memory to requests as it takes.
constexpr size_t kFreeMemoryMargin = 2;
constexpr int kHighBandwidthMemory = 1;

/// It is the same at all sizes.
Digest program_key(const Kernel& fused) {
  std::string names;
  for (const LoopNest& nest : std::get<Fused>(fused.op).program->groups) {
    for (const Instruction& instruction : nest.instructions) {
      names += name_of(instruction);
      names += name_of(instruction.dtype);
    }
  }
  return digest_text(names);
}

std::filesystem::path folder_of_objects(const DeviceOptions& options) {
  const std::filesystem::path folder = cache_folder(options.cache_dir);
  return folder.empty() ? folder : std::filesystem::absolute(folder / "kernels");
}

void require_free_memory(Context& context, const AclProgram& calls) {
  size_t needed = 0;
  for (const Type& type : calls.kernel.inputs) needed += type.bytes().value();
  for (const Type& type : calls.kernel.outputs) needed += type.bytes().value();
  for (const size_t bytes : calls.temporaries) needed += bytes;
  size_t unused = 0;
  size_t total = 0;
  context.call([&] { context.cann().aclrtGetMemInfo(kHighBandwidthMemory, &unused, &total); });
  if (unused < kFreeMemoryMargin * needed) {
    fail(ErrorCode::ResourceExhausted, "the card has too little free memory to compare it with the single calls");
  }
}

/// Launches a kernel that is not trusted yet, and waits for it. Throws if it hangs, or writes past an output's end.
void launch_on_trial(Context& context, const LoadedKernel& loaded, const Kernel& kernel,
                     std::span<void* const> operands, void* stream) {
  const std::span<void* const> outputs = operands.subspan(kernel.inputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::vector<std::byte> filling(footprint(kernel.outputs[i].bytes().value(), Side::Device), kUnwritten);
    context.copy_now(outputs[i], Side::Device, filling.data(), Side::Host, filling.size());
  }
  loaded.launch(operands, stream);
  context.cann().aclrtSynchronizeStreamWithTimeout(stream, kTrialMilliseconds);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const size_t bytes = kernel.outputs[i].bytes().value();
    std::vector<std::byte> padding(footprint(bytes, Side::Device) - bytes);
    context.copy_now(padding.data(), Side::Host, static_cast<std::byte*>(outputs[i]) + bytes, Side::Device,
                     padding.size());
    if (std::ranges::count(padding, kUnwritten) != std::ssize(padding)) {
      fail(ErrorCode::Internal, "it writes past the end of output {}", i);
    }
  }
}

}  // namespace

GeneratedKernels::GeneratedKernels(std::shared_ptr<const Cann> cann, int card, Context& context, Chip chip,
                                   Compiler compiler, DeviceOptions options)
    : context_(context),
      chip_(std::move(chip)),
      compiler_(std::move(compiler)),
      options_(std::move(options)),
      cache_(folder_of_objects(options_)),
      trials_(std::move(cann), card),
      threads_("jumar-codegen", std::clamp(available_cores() / kCoresPerCompiler, 1, kMostCompilers)) {
  past_limit_.failure = fmt::format("a device compiles at most {} sizes of one program, and {} kernels in all",
                                    kMostSizesOfOneProgram, kMostKernels);
  past_limit_.state = State::Failed;
}

GeneratedKernels::~GeneratedKernels() { stop_.request_stop(); }

bool GeneratedKernels::note_launch(const std::shared_ptr<const Binding>& binding) {
  const std::lock_guard lock(mutex_);
  Progress& progress = bindings_.insert(binding.get(), {});
  // A binding that has been destroyed may have had the same address.
  if (progress.binding.expired()) progress = {binding};
  bindings_.shrink_to(kMostBindings);
  ++progress.launches;
  if (progress.launches == kLaunchesBeforeCompiling) start_builds(*binding, progress);

  std::vector<const KernelBuild*>& unfinished = progress.unfinished;
  while (!unfinished.empty() && unfinished.back()->state != State::Compiling) {
    if (unfinished.back()->state == State::Ready) progress.gained = true;
    unfinished.pop_back();
  }
  return unfinished.empty() && std::exchange(progress.gained, false);
}

void GeneratedKernels::start_builds(const Binding& binding, Progress& progress) {
  const Plan& plan = binding.plan();
  for (const Task& task : binding.tasks()) {
    if (kind_of(plan, *task.command) != TaskKind::DeviceKernel) continue;
    if (!is_any<Fused>(plan.kernels[task.command->kernel].op)) continue;
    const auto& kernel = static_cast<const AclKernel&>(*task.kernel);
    if (kernel.generated() == nullptr) kernel.set_generated(build_for(kernel));
    if (kernel.generated()->state == State::Compiling) progress.unfinished.push_back(kernel.generated());
  }
}

bool GeneratedKernels::is_past_limit(const Kernel& fused) {
  const auto sizes = sizes_.find(program_key(fused));
  return builds_.size() >= kMostKernels || (sizes != sizes_.end() && sizes->second >= kMostSizesOfOneProgram);
}

const KernelBuild& GeneratedKernels::build_for(const AclKernel& kernel) {
  const Kernel& fused = kernel.program().kernel;
  const Digest key = digest_of(fused);
  if (const auto known = builds_.find(key); known != builds_.end()) return known->second;
  if (is_past_limit(fused)) return past_limit_;
  ++sizes_[program_key(fused)];
  KernelBuild& result = builds_[key];
  threads_.post([this, calls = kernel.shared_from_this(), &result] { build(calls->program(), result); });
  return result;
}

CompileStatus GeneratedKernels::status(const Kernel& fused) {
  const Digest key = digest_of(fused);
  const std::lock_guard lock(mutex_);
  const auto known = builds_.find(key);
  if (known == builds_.end() && !is_past_limit(fused)) return {};
  const KernelBuild& found = known != builds_.end() ? known->second : past_limit_;
  const State state = found.state;
  return {state, state == State::Failed ? found.failure : ""};
}

void GeneratedKernels::build(const AclProgram& calls, KernelBuild& result) {
  if (stop_.stop_requested()) return;
  try {
    const KernelSource source = source_if_faster(chip_, calls.kernel);
    if (source.refusal != nullptr || calls.bad_index_flag >= 0) {
      result.failure = source.refusal != nullptr ? source.refusal : "only the single calls check indices";
      result.state = State::Failed;
      return;
    }
    const std::string object = object_of(source);
    compare_on_card(calls, source, object);
    context_.call([&] { result.loaded.emplace(context_, object, source.arguments, chip_.timing.vector_cores); });
    result.state = State::Ready;
  } catch (...) {
    result.failure = current_error().what();
    if (options_.warn && !stop_.stop_requested() && !warned_.exchange(true)) {
      options_.warn(
          fmt::format("{}: a generated kernel is not used, because {}. `jumar explain` lists all such kernels",
                      options_.name, result.failure));
    }
    result.state = State::Failed;
  }
}

std::string GeneratedKernels::object_of(const KernelSource& source) {
  // The text has the compiler's options in it.
  const Digest key = combine(digest_text(source.text), digest_text(compiler_.identity + chip_.software));
  std::string object = cache_.find(key);
  if (!object.empty()) return object;
  object = compiler_.compile(source, stop_.get_token());
  cache_.store(key, object);
  return object;
}

/// The single calls round after each step, and a generated kernel does not. Where that shows, the tile program, which
/// rounds as the generated kernel does, decides.
void GeneratedKernels::compare_on_card(const AclProgram& calls, const KernelSource& source, const std::string& object) {
  const std::lock_guard lock(trial_mutex_);
  require_free_memory(context_, calls);
  const auto run = [&](std::span<const Value> inputs, const TrialRunner::Launcher& launcher, std::string_view what) {
    if (stop_.stop_requested()) fail(ErrorCode::Unavailable, "the device was closed");
    TrialRunner::Result result = trials_.run(calls, inputs, launcher);
    if (result.outcome != CallVerdict::Outcome::Agrees) {
      fail(ErrorCode::Unavailable, "{} failed on the card: {}", what, result.detail);
    }
    return std::move(result.outputs);
  };
  const TrialRunner::Launcher launch_generated = [&](Context& context, std::span<void* const> operands,
                                                     Handle& stream) {
    const LoadedKernel loaded(context, object, source.arguments, chip_.timing.vector_cores);
    try {
      launch_on_trial(context, loaded, calls.kernel, operands, stream.get());
    } catch (...) {
      stream.reset();  // ends a kernel that hangs, before its binary is unloaded
      throw;
    }
  };
  const Runner generated = [&](std::span<const Value> inputs) { return run(inputs, launch_generated, "it"); };
  const Runner single_calls = [&](std::span<const Value> inputs) { return run(inputs, {}, "its single calls"); };
  const std::array references = {single_calls, tile_program_of(calls.kernel)};
  const std::string difference = find_difference(calls.kernel, generated, references, kTolerance);
  if (!difference.empty()) fail(ErrorCode::Unavailable, "it differs from the single calls: {}", difference);
}

}  // namespace jumar::hal::ascend::codegen
