#include <unordered_set>

#include "actors/device/device_actor.hpp"
#include "actors/graph/graph_actor.hpp"
#include "runtime/slice/remainder.hpp"

namespace jumar::actors {
namespace {

/// The contents of larger tensors never decide a shape.
constexpr size_t kMaxExampleBytes = size_t{64} << 10;
constexpr size_t kMaxMisses = 16;
constexpr size_t kMaxRefusedSizes = 256;

bool resembles(const Value& example, const Value& value) {
  if (example.kind != value.kind || !std::ranges::equal(example.items, value.items, resembles)) return false;
  const Tensor& tensor = example.tensor;
  if (tensor.data() && value.tensor.data()) return tensor == value.tensor;
  return tensor.dtype() == value.tensor.dtype() && tensor.shape() == value.tensor.shape() && !tensor.data() &&
         (!value.tensor.data() || tensor.size() == 0 || value.tensor.byte_size() > kMaxExampleBytes);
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
  step.variant = table_.match(step, device.slot->kind, device.max_streams);
  if (!step.variant) {
    if (!step.slice->job) compile(step);
    return move(step, step.slice->missed);
  }
  if (RequestState& request = *step.request; request.goal == fb::Goal::Compile) {
    retire(step);
    return end_if_idle(request);
  }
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
  const int device = step.request->device.value_or(least);
  if (device < 0 || device >= std::ssize(devices_)) {
    fail(ErrorCode::InvalidArgument, "there is no device {}; the session has {}", device, devices_.size());
  }
  step.device = device;
  ++devices_[device].steps;
}

void GraphActor::compile(Step& step) {
  Slice& slice = *step.slice;
  const DeviceClient& device = devices_[step.device];
  if (!slice.variants.empty() && !step.request->gear) {
    ++counters_.guard_misses;
    if (counters_.misses.size() == kMaxMisses) counters_.misses.erase(counters_.misses.begin());
    counters_.misses.push_back("slice " + std::to_string(slice.number) + ": " + describe_miss(step));
    log(LogLevel::Info, "guard miss in " + counters_.misses.back());
  }
  std::vector<Value> inputs;
  for (const Value& input : step.inputs) inputs.push_back(detach(input, kMaxExampleBytes));
  slice.job = std::make_shared<CompileJob>(stage().next_id(), slice.number, self(), definition_, slice.region,
                                           std::move(inputs), step.request->gear, device.slot, device.max_streams);
  slice.job->is_root = slice.is_root;
  slice.job->fresh = std::ranges::any_of(slice.variants, [](const auto& variant) { return !variant->refused.empty(); });
  tell(session_, Message::of<fb::CompileSlice>(slice.job->id, slice.number).with(slice.job));
}

void GraphActor::compiled(const Message& message) {
  const auto& result = message.body<fb::SliceCompiled>();
  const auto asked = [&](const std::unique_ptr<Slice>& slice) { return slice->job && slice->job->id == result.job(); };
  const auto found = std::ranges::find_if(table_.slices(), asked);
  if (found == table_.slices().end()) return;  // a second attempt, after a worker's crash
  Slice& slice = **found;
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
      auto variant =
          std::make_shared<Variant>(job->id, plan, job->device->kind, job->gear ? job->gear->label : "", job->inputs);
      const int evictions = table_.insert(slice, std::move(variant));
      counters_.evictions += evictions;
      if (evictions > 0) log(LogLevel::Info, "evicted " + std::to_string(evictions) + " of its plans");
    }
  }
  // An error may be due to the inputs, so steps with other inputs get a compilation of their own.
  while (!slice.missed.empty()) {
    Step& step = slice.missed.front();
    const bool doomed = error && devices_[step.device].slot->kind == job->device->kind &&
                        step.request->gear.has_value() == job->gear.has_value() &&
                        std::ranges::equal(job->inputs, step.inputs, resembles);
    doomed ? abort(*step.request, *error) : restart(step);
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
  const auto job =
      std::make_shared<PlanLoad>(std::shared_ptr<const Plan>(compiled, &compiled->plan), residence(step).plan);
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
  for (const auto& slice : table_.slices()) {
    const auto variant = std::ranges::find(slice->variants, result.plan(), &Variant::id);
    if (variant != slice->variants.end()) (*variant)->residences[result.device()] = home;
  }
  Steps arrived;
  for (auto next = loading_.begin(); next != loading_.end();) {
    Step& step = *next++;
    if (step.variant->id == result.plan() && step.device == result.device()) move(step, arrived);
  }
  while (!arrived.empty()) {
    Step& step = arrived.front();
    residence(step) = home;  // the variant may have been evicted meanwhile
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
