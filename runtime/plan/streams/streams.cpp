#include "runtime/plan/streams/streams.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <ranges>

#include "hal/device/timeline.hpp"
#include "messages/plan/archive.hpp"
#include "messages/values/fail.hpp"
#include "runtime/plan/streams/constraints.hpp"
#include "runtime/plan/streams/policies.hpp"

namespace jumar {
namespace {

using Kind = StreamPolicy::Kind;

constexpr int kMaxPolicyStreams = 64;
/// Modelled times that differ by less than this share count as equal.
constexpr double kTieMargin = 1e-9;
constexpr std::array<std::string_view, 5> kPolicyNames = {"auto", "per-engine", "path-cover", "cube-vector", "dynamic"};

/// Simplest first, since a tie goes to the earlier one.
constexpr std::array<StreamPolicy, 16> kCandidates = {{{Kind::Count, 1},
                                                       {Kind::ListSchedule, 2},
                                                       {Kind::Count, 2},
                                                       {Kind::CubeVector},
                                                       {Kind::PerEngine},
                                                       {Kind::Dynamic},
                                                       {Kind::ListSchedule, 3},
                                                       {Kind::Count, 3},
                                                       {Kind::ListSchedule, 4},
                                                       {Kind::Count, 4},
                                                       {Kind::ListSchedule, 6},
                                                       {Kind::ListSchedule, 8},
                                                       {Kind::Count, 8},
                                                       {Kind::ListSchedule, 16},
                                                       {Kind::ReusedPaths},
                                                       {Kind::PathCover}}};

/// A lower bound on the plan's modelled time.
double busiest_stream_us(std::span<const Task> tasks) {
  std::vector<double> busy(stream_count(tasks));
  for (const Task& task : tasks) busy[task.stream] += task.cost->us;
  return std::ranges::max(busy);
}

class Assigner {
 public:
  Assigner(const Engines& engines, const CompileOptions& options, const Target& target)
      : engines_(engines), options_(options), target_(target) {}

  void apply(StreamPolicy policy, std::vector<Task>& tasks) {
    const Streams proposal = propose(policy, tasks);
    apply_constraints(tasks, proposal, engines_, options_.collective_overlap);
  }

  /// Models each candidate, and returns the fastest. It overwrites the streams in `tasks`, but keeps their order.
  StreamPolicy fastest(std::vector<Task>& tasks) {
    // List schedules all share one order, whatever their number of streams.
    std::vector<Task> in_list_order = tasks;
    // Peers expect collectives in the model's order, which a list schedule would change.
    const int collective = engines_.with_role(hal::EngineRole::Collective);
    const bool may_reorder = std::ranges::count(tasks, collective, &Task::engine) < 2;
    StreamPolicy best;
    double best_us = std::numeric_limits<double>::infinity();
    // Backwards, because a time from many streams soon rules out the candidates with few.
    for (const StreamPolicy& candidate : kCandidates | std::views::reverse) {
      if (candidate.kind == Kind::ListSchedule && !may_reorder) continue;
      std::vector<Task>& trial = candidate.kind == Kind::ListSchedule ? in_list_order : tasks;
      apply(candidate, trial);
      attach_streams(trial);
      const double tie_us = best_us * (1 + kTieMargin);
      if (busiest_stream_us(trial) > tie_us) continue;
      const double us = modelled_us(trial);
      if (us > tie_us) continue;
      best = candidate;
      best_us = us;
    }
    return best;
  }

 private:
  Streams propose(StreamPolicy policy, std::vector<Task>& tasks) {
    const int limit = std::min(policy.count > 0 ? policy.count : kMaxPolicyStreams, stream_limit(target_));
    if (limit == 1) return Streams(tasks.size());
    switch (policy.kind) {
      case Kind::PerEngine:
        return per_engine_streams(tasks, cluster_tasks(tasks, engines_), engines_, options_.engine_streams);
      case Kind::CubeVector: return cube_vector_streams(tasks, engines_);
      case Kind::Dynamic: return dynamic_streams(tasks, engines_, options_.cpu_overlap);
      case Kind::ListSchedule: {
        const ListSchedule schedule = list_schedule(tasks, limit, target_.profile->timing.event_us);
        if (!std::ranges::is_sorted(schedule.order)) reorder(tasks, schedule.order);
        Streams streams;
        for (const int task : schedule.order) streams.push_back(schedule.streams[task]);
        return streams;
      }
      case Kind::ReusedPaths: {
        const Streams paths = propose({Kind::PathCover}, tasks);
        for (size_t task = 0; task < tasks.size(); ++task) tasks[task].stream = paths[task];
        return reuse_ended_streams(tasks);
      }
      default:
        if (paths_.empty()) paths_ = cover_with_paths(tasks);
        return merge_paths(tasks, paths_, limit);
    }
  }

  double modelled_us(std::vector<Task>& tasks) const {
    renumber_streams(tasks, stream_limit(target_));
    const Ordering ordering = order_streams(tasks, options_.notifies, target_);
    return hal::model_timeline(*target_.profile, commands_of(tasks, ordering.synchronisation)).total_us;
  }

  const Engines& engines_;
  const CompileOptions& options_;
  const Target& target_;
  std::vector<int> paths_;
};

}  // namespace

StreamPolicy StreamPolicy::parse(std::string_view text) {
  if (const auto* named = std::ranges::find(kPolicyNames, text); named != kPolicyNames.end()) {
    return {static_cast<Kind>(named - kPolicyNames.begin())};
  }
  int count = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), count).ptr;
  if (end != text.data() + text.size() || count < 1 || count > kMaxPolicyStreams) {
    fail(ErrorCode::InvalidArgument,
         "streams is '{}'; give auto, per-engine, path-cover, cube-vector, dynamic or a count from 1 to {}", text,
         kMaxPolicyStreams);
  }
  return {Kind::Count, count};
}

std::string StreamPolicy::name() const {
  if (kind == Kind::ReusedPaths) return "path cover on reused streams";
  if (kind == Kind::ListSchedule) return "list schedule on " + std::to_string(count);
  return kind == Kind::Count ? std::to_string(count) : std::string(kPolicyNames[static_cast<int>(kind)]);
}

int stream_limit(const Target& target) {
  const int device = target.profile->limits.streams;
  return std::max(target.max_streams > 0 ? std::min(target.max_streams, device) : device, 1);
}

void estimate_costs(TaskGraph& graph, const Planning& planning) {
  const hal::Profile& profile = planning.engines.profile();
  if (profile.is_host() && StreamPolicy::parse(planning.options.streams).kind == Kind::Auto) return;
  std::map<std::pair<int, int>, const hal::Cost*> known;
  for (Task& task : graph.tasks) {
    const Command& command = graph.plan.commands[task.command];
    if (command.kind == Command::Kind::Kernel) {
      const hal::Cost*& cost = known[{command.kernel, task.engine}];
      if (!cost) {
        const Kernel bound = jumar::bind(graph.plan.kernels[command.kernel], planning.hints());
        cost = &graph.costs.emplace_back(planning.engines.cost(task.engine, bound));
      }
      task.cost = cost;
    } else if (!hal::is_host_copy(graph.plan, command)) {
      task.cost = &graph.costs.emplace_back(hal::copy_cost(profile, graph.plan, command, planning.hints()));
    }
  }
}

StreamPolicy assign_streams(std::vector<Task>& tasks, const Engines& engines, const CompileOptions& options,
                            const Target& target) {
  StreamPolicy policy = StreamPolicy::parse(options.streams);
  if (policy.is_single()) {
    const auto labelled = std::ranges::find_if(tasks, [](const Task& task) { return !label_of(task).empty(); });
    if (labelled != tasks.end()) {
      fail(ErrorCode::InvalidArgument, "the label '{}' needs a stream of its own, but streams is 1",
           label_of(*labelled));
    }
    return policy;
  }
  Assigner assigner(engines, options, target);
  if (policy.kind == Kind::Auto) {
    // The host's kernels each use every core, so a second stream would only add events and memory.
    policy = target.profile->is_host() ? StreamPolicy{Kind::Count, 1} : assigner.fastest(tasks);
  }
  assigner.apply(policy, tasks);
  return policy;
}

Ordering order_streams(std::span<Task> tasks, bool notifies, const Target& target) {
  const hal::DeviceLimits& limits = target.profile->limits;
  for (;;) {
    HappensBefore order(tasks);
    Synchronisation synchronisation = synchronise(tasks, order, {limits.queue_depth, stream_limit(target)}, notifies);
    if (synchronisation.ids <= (notifies ? limits.notifies : limits.events) || order.streams() == 1) {
      return {std::move(order), std::move(synchronisation)};
    }
    renumber_streams(tasks, order.streams() / 2);
  }
}

}  // namespace jumar
