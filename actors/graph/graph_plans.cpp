#include <unordered_set>

#include "actors/device/device_actor.hpp"
#include "actors/graph/graph_actor.hpp"
#include "actors/graph/guesses.hpp"
#include "runtime/slice/remainder.hpp"

namespace jumar::actors {
namespace {

constexpr size_t kMaxMisses = 16;
constexpr size_t kMaxRefusedSizes = 256;

bool resembles(const Value& example, const Value& value) {
  if (example.kind != value.kind || !std::ranges::equal(example.items, value.items, resembles)) return false;
  const Tensor& tensor = example.tensor;
  if (tensor.data() && value.tensor.data()) return tensor == value.tensor;
  return tensor.dtype() == value.tensor.dtype() && tensor.shape() == value.tensor.shape() && !tensor.data() &&
         (!value.tensor.data() || tensor.size() == 0 || value.tensor.byte_size() > kMaxDecidingBytes);
}

/// Packing a weight releases its source, but a plan may have found it packed already.
void release_sources(const Region& region, const CompiledSlice& slice) {
  std::unordered_set<const Constant*> read_later;
  for (const Continuation& next : slice.routing.next) {
    for (const SharedGraph& graph : graphs_shared_by(next.region)) {
      if (graph->key == region.key) return;  // later slices read on in this very region
    }
    for (const frontend::SourceValue& value : next.region.graph->values) read_later.insert(value.constant.get());
  }
  for (const frontend::SourceValue& value : region.graph->values) {
    if (value.constant && !read_later.contains(value.constant.get())) value.constant->release();
  }
}

}  // namespace

void GraphActor::route(Step& step) {
  choose_device(step);
  const DeviceClient& device = devices_[step.device];
  ask_boundary(step, *definition_, hal::own_side(*device.slot->target().profile));
  step.variant = table_.match(step, device.slot->kind, device.max_streams);
  if (!step.variant && step.guessed && std::ssize(step.slice->variants) >= definition_->options().max_variants) {
    return reach_goal(step);
  }
  if (!step.variant) {
    if (!step.slice->job) compile(step);
    return move(step, step.slice->missed);
  }
  if (step.request->goal == fb::Goal::Compile) return reach_goal(step);
  Variant::Residence& home = residence(step);
  if (home.plan) {
    Credits& credits = step.slice->credits[step.device];
    move(step, credits.waiting);
    return wake(credits);
  }
  if (!std::exchange(home.loading, true)) ask_load(step);
  move(step, loading_);
}

void GraphActor::choose_device(Step& step) {
  const auto load = [](const DeviceClient& device) { return std::pair(!device.available, device.steps); };
  const auto least = static_cast<int>(std::ranges::min_element(devices_, {}, load) - devices_.begin());
  const int holder = device_of_operands(step).value_or(least);
  const int device =
      step.request->device.value_or(holder < std::ssize(devices_) && devices_[holder].available ? holder : least);
  if (device < 0 || device >= std::ssize(devices_)) {
    fail(ErrorCode::InvalidArgument, "there is no device {}; the session has {}", device, devices_.size());
  }
  step.device = device;
  ++devices_[device].steps;
}

/// For a step that is not to run. Where the graph is compiled whole, steps with guessed inputs take its place.
void GraphActor::reach_goal(Step& step) {
  RequestState& request = *step.request;
  if (step.variant && definition_->compiles_ahead()) {
    const CompiledSlice& slice = *step.variant->compiled;
    for (const Continuation& continuation : slice.routing.next) {
      std::vector<std::vector<Value>> guesses = guess_inputs(slice, step.symbols, step.inputs, continuation);
      if (guesses.empty()) continue;
      // A region leads back to itself in a loop, and to have its inputs brought to the host.
      const bool opaque = std::ranges::any_of(guesses[0], hal::is_opaque, &Value::tensor);
      if (!request.guessed.insert(combine(continuation.region.key, {opaque})).second) continue;
      for (std::vector<Value>& guess : guesses) {
        Step& next = add_step_after(step, continuation);
        next.inputs = std::move(guess);
        next.guessed = true;
      }
    }
  }
  retire(step);
  end_if_idle(request);
}

void GraphActor::compile(Step& step) {
  Slice& slice = *step.slice;
  const DeviceClient& device = devices_[step.device];
  if (!slice.variants.empty() && !step.gear() && !step.guessed) {
    ++counters_.guard_misses;
    if (counters_.misses.size() == kMaxMisses) counters_.misses.erase(counters_.misses.begin());
    counters_.misses.push_back("slice " + std::to_string(slice.number) + ": " + describe_miss(step));
    log(LogLevel::Info, "guard miss in " + counters_.misses.back());
  }
  std::vector<Value> inputs;
  for (const Value& input : step.inputs) inputs.push_back(detach(input, kMaxDecidingBytes));
  slice.job = std::make_shared<CompileJob>(stage().next_id(), slice.number, self(), definition_, slice.region,
                                           std::move(inputs), step.gear() ? step.request->gear : std::nullopt,
                                           device.slot, device.max_streams);
  slice.job->boundary = step.boundary;
  slice.job->is_root = slice.is_root;
  compiling_[slice.job->id] = &slice;
  slice.job->fresh = std::ranges::any_of(slice.variants, [](const auto& variant) { return !variant->refused.empty(); });
  tell(session_, Message::of<fb::CompileSlice>(slice.job->id, slice.number).with(slice.job));
}

void GraphActor::compiled(const Message& message) {
  const auto& result = message.body<fb::SliceCompiled>();
  const auto asked = compiling_.extract(result.job());
  if (!asked) return;  // a second attempt, after a worker's crash
  Slice& slice = *asked.mapped();
  const std::shared_ptr<CompileJob> job = std::move(slice.job);

  std::optional<Error> error = error_of(result.failure());
  if (!error) {
    const auto plan = message.cargo<const CompiledSlice>();
    std::vector<int64_t> symbols;
    if (std::string miss; !plan->signature.match(job->inputs, symbols, &miss)) {
      error.emplace(ErrorCode::Internal, "a new plan refuses the inputs that it was compiled for: " + miss);
    } else if (job->max_streams > 0 && plan->plan.streams > job->max_streams) {
      error.emplace(ErrorCode::ResourceExhausted, "the plan needs more streams than the device has left");
    } else {
      ++(result.from_cache() ? counters_.cache_hits : counters_.compiles);
      log(LogLevel::Debug, (result.from_cache() ? "read slice " : "compiled slice ") + std::to_string(slice.number));
      auto variant = std::make_shared<Variant>(job->id, plan, job->device->kind, job->gear ? job->gear->label : "",
                                               job->inputs, job->boundary);
      // A plan for sizes that the device refused, or for a later guess, may be the worse one at other sizes.
      const bool guessed = !slice.missed.empty() && slice.missed.front().guessed;
      const int evictions = table_.insert(slice, std::move(variant), job->fresh || guessed);
      counters_.evictions += evictions;
      if (evictions > 0) log(LogLevel::Info, "evicted " + std::to_string(evictions) + " of its plans");
    }
  }
  // An error may be due to the inputs, so steps with other inputs get a compilation of their own.
  while (!slice.missed.empty()) {
    Step& step = slice.missed.front();
    const bool doomed = error && devices_[step.device].slot->kind == job->device->kind &&
                        (step.gear() != nullptr) == job->gear.has_value() &&
                        std::ranges::equal(job->inputs, step.inputs, resembles);
    !doomed ? restart(step) : step.guessed ? reach_goal(step) : abort(*step.request, *error);
  }
}

Variant::Residence& GraphActor::residence(const Step& step) {
  Variant::Residence& home = step.variant->residences[step.device];
  if (const int epoch = devices_[step.device].epoch; home.epoch != epoch) home = {.epoch = epoch};
  return home;
}

/// For the variant's weights, or once those are there, for the step's binding.
void GraphActor::ask_load(Step& step) {
  const DeviceClient& device = devices_[step.device];
  const std::shared_ptr<const CompiledSlice>& compiled = step.variant->compiled;
  const auto job = std::make_shared<PlanLoad>(step.variant, std::shared_ptr<const Plan>(compiled, &compiled->plan),
                                              residence(step).plan);
  if (!job->loaded) job->then = [region = step.slice->region, compiled] { release_sources(region, *compiled); };
  tell(device.slot->actor,
       Message::of<fb::Load>(step.device, device.epoch, step.id, step.variant->id, !!job->loaded, step.symbols)
           .with(job));
}

void GraphActor::loaded(const Message& message) {
  const auto& result = message.body<fb::Loaded>();
  if (!is_current(result.device(), result.epoch())) return;
  const auto job = message.cargo<PlanLoad>();
  const std::optional<Error> error = error_of(result.failure());
  if (result.bind()) {
    const auto step = std::ranges::find(asking_, result.step(), &Step::id);
    if (step != asking_.end()) bound(*step, error, std::move(job->binding));
    return;
  }
  if (!error && !job->loaded) return;  // asked for in an earlier epoch

  const Variant::Residence home{std::move(job->loaded), false, result.epoch()};
  if (const std::shared_ptr<Variant> variant = job->variant.lock()) variant->residences[result.device()] = home;
  Steps arrived;
  for (auto next = loading_.begin(); next != loading_.end();) {
    Step& step = *next++;
    if (step.variant->id == result.plan() && step.device == result.device()) move(step, arrived);
  }
  while (!arrived.empty()) {
    Step& step = arrived.front();
    Credits& credits = step.slice->credits[step.device];
    wake(credits);
    error ? device_failed(step, *error, result.epoch()) : move(step, credits.waiting);
  }
}

void GraphActor::bound(Step& step, const std::optional<Error>& error, std::shared_ptr<const hal::Binding> binding) {
  if (!error) {
    step.binding = std::move(binding);
    return move(step, granted_);
  }
  Variant& variant = *step.variant;
  if (error->code() != ErrorCode::Unsupported || step.symbols == variant.compiled->report.hints) {
    return device_failed(step, *error, devices_[step.device].epoch);
  }
  // Placement was decided at other sizes, so this is a guard miss.
  if (variant.refused.size() == kMaxRefusedSizes) variant.refused.erase(variant.refused.begin());
  variant.refused.push_back(step.symbols);
  restart(step);
}

void GraphActor::log(LogLevel level, const std::string& text) const {
  stage().log(level, "graph '" + definition_->id() + "': " + text);
}

}  // namespace jumar::actors
