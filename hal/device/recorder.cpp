#include "hal/device/recorder.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "hal/device/binding.hpp"
#include "hal/device/describe.hpp"
#include "hal/device/timeline.hpp"

namespace jumar::hal {
namespace {

constexpr size_t kMaxSpans = 1'000'000;
constexpr size_t kMaxTimelines = 16;

/// One slice of a track in the trace.
struct Span {
  const KernelTime* task;
  int process;
  int stream;
  // Viewers work in whole nanoseconds. Rounding both ends, and not a start and a length, keeps neighbours apart.
  Duration start;
  Duration end;
};

/// The tasks of one plan, by command. The plan's address identifies it only while it lives.
struct PlanRecord {
  std::weak_ptr<const Plan> plan;
  std::vector<KernelTime*> tasks;
  std::vector<Dims> modelled;  // the symbols of the timelines in the trace
};

double microseconds(Duration time) { return std::chrono::duration<double, std::micro>(time).count(); }

Duration rounded(double microseconds) {
  return std::chrono::round<Duration>(std::chrono::duration<double, std::micro>(microseconds));
}

KernelTime label(const Binding& binding, const Task& task) {
  const Plan& plan = binding.plan();
  const Command& command = *task.command;
  KernelTime time{.kernel = "Copy", .shapes = describe_operands(plan, command, binding.symbols())};
  if (task.kernel != nullptr) {
    time.kernel = name_of(plan.kernels[command.kernel].op);
    time.implementation = task.kernel->implementation();
  }
  for (const int origin : command.origins) time.nodes.push_back(plan.origins[origin].name);
  return time;
}

}  // namespace

struct Recorder::State {
  KernelTime& entry(PlanRecord& record, const Binding& binding, const Task& task) {
    KernelTime*& known = record.tasks[task.command - binding.plan().commands.data()];
    if (known == nullptr) known = tasks.emplace_back(std::make_unique<KernelTime>(label(binding, task))).get();
    return *known;
  }

  void add_timeline(PlanRecord& record, const Binding& binding) {
    const Profile& profile = binding.resident().device->profile();
    auto same = [&](const Dims& symbols) { return std::ranges::equal(symbols, binding.symbols()); };
    if (profile.is_host() || processes.size() > kMaxTimelines || std::ranges::any_of(record.modelled, same)) return;
    record.modelled.emplace_back(binding.symbols().begin(), binding.symbols().end());
    const auto process = static_cast<int>(processes.size());
    processes.push_back(fmt::format("modelled on {}, binding {}", profile.soc, process));
    const Timeline timeline = model_timeline(profile, binding.plan(), binding.symbols(), {.host_copies = true});
    for (const Task& task : binding.tasks()) {
      const auto [start, end] = timeline.commands[task.command - binding.plan().commands.data()];
      spans.push_back({&entry(record, binding, task), process, task.command->stream, rounded(start), rounded(end)});
    }
  }

  std::mutex mutex;
  std::vector<std::unique_ptr<KernelTime>> tasks;
  std::map<const Plan*, PlanRecord> plans;
  std::vector<std::string> processes = {"measured on the CPU"};
  std::vector<Span> spans;
};

Recorder::Recorder() : state_(std::make_unique<State>()) {}
Recorder::~Recorder() = default;

void Recorder::add(const Binding& binding, const Task& task, Duration start, Duration end) {
  const std::lock_guard lock(state_->mutex);
  PlanRecord& record = state_->plans[&binding.plan()];
  if (record.plan.expired())
    record = {binding.resident().plan, std::vector<KernelTime*>(binding.plan().commands.size())};
  if (&task == binding.tasks().data()) state_->add_timeline(record, binding);
  KernelTime& time = state_->entry(record, binding, task);
  ++time.runs;
  time.total_us += microseconds(end - start);
  if (state_->spans.size() < kMaxSpans) {
    state_->spans.push_back({&time, 0, task.command->stream, start, end});
  }
}

std::vector<KernelTime> Recorder::kernel_times() const {
  const std::lock_guard lock(state_->mutex);
  std::vector<KernelTime> times;
  for (const auto& task : state_->tasks) {
    if (task->runs > 0) times.push_back(*task);
  }
  std::ranges::stable_sort(times, std::greater(), &KernelTime::total_us);
  return times;
}

std::string Recorder::trace() const {
  using Json = nlohmann::json;
  const std::lock_guard lock(state_->mutex);
  std::string text;
  auto append = [&](const Json& event) {
    text += text.empty() ? "\n" : ",\n";
    text += event.dump(-1, ' ', false, Json::error_handler_t::replace);
  };
  for (size_t process = 0; process < state_->processes.size(); ++process) {
    append({{"ph", "M"},
            {"name", "process_name"},
            {"pid", process + 1},
            {"args", {{"name", state_->processes[process]}}}});
  }
  // Requests in flight share a plan's stream numbers, but slices of one track may not overlap.
  struct Track {
    int id;
    Duration free_from;
  };
  std::map<std::pair<int, int>, std::vector<Track>> tracks;
  std::vector<Span> spans = state_->spans;
  std::ranges::stable_sort(spans, {}, &Span::start);
  int track_count = 0;
  for (const Span& span : spans) {
    std::vector<Track>& own = tracks[{span.process, span.stream}];
    auto track = std::ranges::find_if(own, [&](const Track& each) { return each.free_from <= span.start; });
    if (track == own.end()) {
      track = own.insert(track, {++track_count, {}});
      append({{"ph", "M"},
              {"name", "thread_name"},
              {"pid", span.process + 1},
              {"tid", track->id},
              {"args", {{"name", fmt::format("stream {}", span.stream)}}}});
    }
    track->free_from = span.end;
    const KernelTime& task = *span.task;
    append({{"ph", "X"},
            {"name", task.nodes.empty() ? task.kernel : task.nodes.front()},
            {"cat", task.kernel},
            {"pid", span.process + 1},
            {"tid", track->id},
            {"ts", microseconds(span.start)},
            {"dur", microseconds(span.end - span.start)},
            {"args", {{"nodes", task.nodes}, {"shapes", task.shapes}, {"implementation", task.implementation}}}});
  }
  return "{\"traceEvents\": [" + text + "\n]}\n";
}

void Recorder::clear() {
  const std::lock_guard lock(state_->mutex);
  state_->spans.clear();
  state_->plans.clear();
  state_->tasks.clear();
  state_->processes.resize(1);
}

}  // namespace jumar::hal
