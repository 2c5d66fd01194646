#include "actors/graph/plan_provider.hpp"

#include "actors/compile/job.hpp"
#include "actors/graph/guesses.hpp"
#include "actors/graph/operands.hpp"

namespace jumar::actors {
namespace {

constexpr size_t kMaxListedMisses = 16;

/// Whether the compiler would see `value` as it saw `example`, which has no large data.
bool resembles(const Value& example, const Value& value) {
  if (example.kind != value.kind || !std::ranges::equal(example.items, value.items, resembles)) return false;
  const Tensor& seen = example.tensor;
  const Tensor& given = value.tensor;
  if (seen.data() != nullptr) return given.data() != nullptr && seen == given;
  const bool data_is_hidden = given.data() == nullptr || given.size() == 0 || given.byte_size() > kMaxDecidingBytes;
  return seen.dtype() == given.dtype() && seen.shape() == given.shape() && data_is_hidden;
}

}  // namespace

void PlanProvider::route(Step& step) {
  choose_device(step);
  const DeviceClient& device = graph_.devices[step.device];
  ask_boundary(step, *graph_.definition, hal::own_side(*device.slot->target().profile));
  step.variant = graph_.slices.match(step, device.slot->kind, device.max_streams);

  if (!step.variant) {
    const bool slice_is_full = std::ssize(step.slice->variants) >= graph_.options().max_variants;
    if (step.is_guessed && slice_is_full) return end_without_running(step);
    if (!step.slice->is_compiling) compile(step);
    return steps_.transition(step, StepState::Compiling);
  }
  if (step.request->goal == fb::Goal::Compile) return end_without_running(step);

  Variant::LoadState& state = step.variant->load_state(step.device, device.epoch);
  if (state.plan) return steps_.transition(step, StepState::Queued);
  if (!state.loading) {
    state.loading = true;
    device.tell(Message::of<fb::Load>({.epoch = device.epoch, .ticket = step.variant->id},
                                      {.slice = step.variant->compiled, .region = step.slice->region}));
  }
  steps_.transition(step, StepState::Loading);
}

/// Takes the device that the request names, or else the one that holds its operands, or else the least loaded.
void PlanProvider::choose_device(Step& step) {
  std::vector<DeviceClient>& devices = graph_.devices;
  const auto exists = [&](int device) { return device >= 0 && device < std::ssize(devices); };
  std::optional<int> chosen = step.request->device;
  if (chosen && !exists(*chosen)) {
    fail(ErrorCode::InvalidArgument, "there is no device {}; the session has {}", *chosen, devices.size());
  }
  if (!chosen) {
    const std::optional<int> holder = device_of_operands(step);
    if (holder && exists(*holder) && devices[*holder].available) chosen = holder;
  }
  if (!chosen) {
    const auto load = [](const DeviceClient& device) { return std::pair(!device.available, device.steps); };
    chosen = static_cast<int>(std::ranges::min_element(devices, {}, load) - devices.begin());
  }
  step.device = *chosen;
  ++devices[*chosen].steps;
}

void PlanProvider::end_without_running(Step& step) {
  if (step.variant && graph_.definition->compiles_ahead()) {
    const CompiledSlice& slice = *step.variant->compiled;
    for (const Continuation& continuation : slice.routing.next) {
      std::vector<Values> guesses = guess_inputs(slice, step.symbols, step.inputs, continuation);
      if (guesses.empty()) continue;
      // A region leads back to itself in a loop, and also to have its inputs brought to the host.
      const bool on_device = std::ranges::any_of(guesses[0], hal::is_opaque, &Value::tensor);
      const bool is_new = step.request->guessed_regions.insert(combine(continuation.region.key, {on_device})).second;
      if (!is_new) continue;
      for (Values& guess : guesses) {
        Step& next = steps_.add_after(step, continuation);
        next.inputs = std::move(guess);
        next.is_guessed = true;
      }
    }
  }
  requests_.end_step(step);
}

void PlanProvider::compile(const Step& step) {
  Slice& slice = *step.slice;
  if (!slice.variants.empty() && !step.gear() && !step.is_guessed) count_guard_miss(step);

  Values inputs;
  for (const Value& input : step.inputs) inputs.push_back(detach(input, kMaxDecidingBytes));
  const auto job = std::make_shared<const CompileJob>(graph_.actor.self(), graph_.definition, slice.region,
                                                      std::move(inputs), step.boundary, stopped_.get_token());
  const auto was_refused = [](const std::shared_ptr<Variant>& variant) { return !variant->refused.empty(); };
  const fb::CompileSliceFields fields{.job = graph_.next_id(),
                                      .priority = step.request->urgency.priority,
                                      .device = step.device,
                                      .gear = step.gear(),
                                      .max_streams = graph_.devices[step.device].max_streams,
                                      .for_batches = slice.is_root && graph_.options().max_batch > 1,
                                      .skip_cache = std::ranges::any_of(slice.variants, was_refused)};
  slice.is_compiling = true;
  compilations_[fields.job] = {&slice, fields, job};
  graph_.actor.tell(graph_.session, Message::of<fb::CompileSlice>(fields, job));
}

void PlanProvider::count_guard_miss(const Step& step) {
  ++graph_.counters.guard_misses;
  std::vector<std::string>& misses = graph_.counters.misses;
  if (misses.size() == kMaxListedMisses) misses.erase(misses.begin());
  misses.push_back("slice " + std::to_string(step.slice->number) + ": " + graph_.slices.describe_miss(step));
  graph_.log(LogLevel::Info, "guard miss in " + misses.back());
}

void PlanProvider::compiled(Message& message) {
  const fb::SliceCompiled& result = message.body<fb::SliceCompiled>();
  const auto entry = compilations_.extract(result.job());
  JUMAR_ASSERT(entry);
  const Compilation& compilation = entry.mapped();
  Slice& slice = *compilation.slice;
  slice.is_compiling = false;
  const std::vector<Step*> waiting =
      steps_.select(StepState::Compiling, [&](const Step& step) { return step.slice == &slice; });

  SlicePtr& plan = message.payload<fb::SliceCompiled>();
  std::optional<Error> error = error_in(result);
  JUMAR_ASSERT(error || plan);
  if (!error) error = check_plan(compilation, *plan);
  if (!error) {
    if (result.from_cache()) {
      ++graph_.counters.cache_hits;
      graph_.log(LogLevel::Debug, "read slice " + std::to_string(slice.number));
    } else {
      ++graph_.counters.compiles;
      graph_.log(LogLevel::Debug, "compiled slice " + std::to_string(slice.number));
    }
    add_variant(compilation, std::move(plan), !waiting.empty() && waiting.front()->is_guessed);
  }

  // An error may be due to the inputs, so steps with other inputs get a compilation of their own. Ending one step may
  // end others, so the next is looked up anew each time.
  std::list<Step>& compiling = steps_.in_state(StepState::Compiling);
  while (true) {
    const auto step = std::ranges::find(compiling, &slice, &Step::slice);
    if (step == compiling.end()) return;
    if (!error || !would_fail_alike(*step, compilation)) {
      steps_.transition(*step, StepState::Unrouted);
    } else if (step->is_guessed) {
      end_without_running(*step);
    } else {
      requests_.abort(*step->request, *error);
    }
  }
}

std::optional<Error> PlanProvider::check_plan(const Compilation& compilation, const CompiledSlice& plan) const {
  std::vector<int64_t> symbols;
  std::string miss;
  if (!plan.signature.match(compilation.job->inputs, symbols, &miss)) {
    return Error(ErrorCode::Internal, "a new plan refuses the inputs that it was compiled for: " + miss);
  }
  const int max_streams = compilation.fields.max_streams;
  if (max_streams > 0 && plan.plan.streams > max_streams) {
    return Error(ErrorCode::ResourceExhausted, "the plan needs more streams than the device has left");
  }
  return std::nullopt;
}

void PlanProvider::add_variant(const Compilation& compilation, SlicePtr plan, bool for_guess) {
  const fb::CompileSliceFields& fields = compilation.fields;
  const std::string gear = fields.gear ? graph_.options().gears.at(*fields.gear).label : "";
  auto variant = std::make_shared<Variant>(fields.job, std::move(plan), kind_of(fields.device), gear,
                                           compilation.job->inputs, compilation.job->boundary);
  // A plan for sizes that the device refused, or for a guess, may be the worse one at other sizes.
  const bool last_resort = fields.skip_cache || for_guess;
  const int evictions = graph_.slices.insert(*compilation.slice, std::move(variant), last_resort);
  graph_.counters.evictions += evictions;
  if (evictions > 0) graph_.log(LogLevel::Info, "evicted " + std::to_string(evictions) + " of its plans");
}

bool PlanProvider::would_fail_alike(const Step& step, const Compilation& compilation) const {
  return kind_of(step.device) == kind_of(compilation.fields.device) &&
         step.gear().has_value() == compilation.fields.gear.has_value() &&
         std::ranges::equal(compilation.job->inputs, step.inputs, resembles);
}

void PlanProvider::loaded(Message& message) {
  const fb::Loaded& result = message.body<fb::Loaded>();
  const std::optional<Error> error = error_in(result);
  const Variant::LoadState state{.plan = std::move(message.payload<fb::Loaded>().loaded), .epoch = result.epoch()};
  if (!error && !state.plan) return;  // it was asked for in an earlier epoch

  if (Variant* variant = graph_.slices.find_variant(result.ticket())) variant->on_device[result.device()] = state;
  // Failing one step may end others, so the next is looked up anew each time.
  std::list<Step>& loading = steps_.in_state(StepState::Loading);
  while (true) {
    const auto step = std::ranges::find_if(loading, [&](const Step& waiting) {
      return waiting.variant->id == result.ticket() && waiting.device == result.device();
    });
    if (step == loading.end()) return;
    step->variant->on_device[result.device()] = state;  // the variant may have been evicted meanwhile
    if (error) {
      recovery_.step_failed(*step, *error, result.epoch());
    } else {
      steps_.transition(*step, StepState::Queued);
    }
  }
}

}  // namespace jumar::actors
