#include "hal/device/timeline.hpp"

#include <algorithm>
#include <array>
#include <deque>
#include <limits>
#include <queue>
#include <utility>

#include "messages/plan/archive.hpp"

namespace jumar::hal {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();

using Due = std::pair<double, int>;  // a time, and a command
using DueQueue = std::priority_queue<Due, std::vector<Due>, std::greater<>>;

/// The running commands that hold the same set of resources. They advance at one pace, so one clock serves them all.
struct PaceGroup {
  unsigned resources = 0;
  double clock = 0;
  double slowdown = 1;
  DueQueue running;
};

class Simulation {
 public:
  Simulation(const Timing& timing, std::span<const TimedCommand> commands, bool eager)
      : commands_(commands), event_cost_{.us = timing.event_us / 2}, links_(commands.size()) {
    std::vector<int> last_on_stream;
    std::vector<int> last_record;
    auto slot = [](std::vector<int>& table, size_t index) -> int& {
      if (index >= table.size()) table.resize(index + 1, -1);
      return table[index];
    };
    double enqueued = 0;
    for (int i = 0; i < std::ssize(commands); ++i) {
      const TimedCommand& command = commands[i];
      Links& own = links_[i];
      if (const int previous = std::exchange(slot(last_on_stream, command.stream), i); previous >= 0) {
        links_[previous].next_on_stream = i;
        ++own.blockers;
      }
      if (command.kind == Command::Kind::Record) slot(last_record, command.event) = i;
      if (command.kind == Command::Kind::Wait && slot(last_record, command.event) >= 0) {
        own.next_waiter = std::exchange(links_[last_record[command.event]].first_waiter, i);
        ++own.blockers;
      }
      if (eager) enqueued += timing.enqueue_us * cost_of(i).tasks;
      own.earliest = enqueued;
      if (own.blockers == 0) unblocked_.emplace(own.earliest, i);
    }
    timeline_.commands.resize(commands.size());
  }

  Timeline run() {
    for (size_t left = links_.size(); left > 0;) {
      while (!unblocked_.empty() && unblocked_.top().first <= now_) {
        start(unblocked_.top().second);
        unblocked_.pop();
      }
      PaceGroup* first = nullptr;
      double next = unblocked_.empty() ? kNever : unblocked_.top().first;
      for (PaceGroup& group : groups_) {
        if (group.running.empty()) continue;
        group.slowdown = slowdown(group.resources);
        const double end = now_ + std::max(0.0, group.running.top().first - group.clock) * group.slowdown;
        if (end > next) continue;
        next = end;
        first = &group;
      }
      for (PaceGroup& group : groups_) group.clock += (next - now_) / group.slowdown;
      now_ = next;
      if (first == nullptr) continue;
      finish(first->running.top().second);
      first->running.pop();
      --left;
    }
    timeline_.total_us = now_;
    return std::move(timeline_);
  }

 private:
  /// A command holds up the next one on its stream, and a record also its list of waits.
  struct Links {
    double earliest = 0;
    int next_on_stream = -1;
    int first_waiter = -1;
    int next_waiter = -1;
    int8_t blockers = 0;
  };

  const Cost& cost_of(int command) const {
    return commands_[command].event >= 0 ? event_cost_ : *commands_[command].cost;
  }

  void unblock(int command) {
    if (command >= 0 && --links_[command].blockers == 0) unblocked_.emplace(links_[command].earliest, command);
  }

  double slowdown(unsigned resources) const {
    double most = 1;
    for (size_t r = 0; r < kShares.size(); ++r) {
      if ((resources >> r & 1) != 0) most = std::max(most, load_[r]);
    }
    return most;
  }

  void start(int command) {
    const Cost& cost = cost_of(command);
    unsigned resources = 0;
    for (size_t r = 0; r < kShares.size(); ++r) {
      load_[r] += cost.*kShares[r];
      if (cost.*kShares[r] > 0) resources |= 1U << r;
    }
    auto group = std::ranges::find(groups_, resources, &PaceGroup::resources);
    if (group == groups_.end()) group = groups_.insert(group, PaceGroup{resources});
    group->running.emplace(group->clock + cost.us, command);
    timeline_.commands[command].start_us = now_;
  }

  void finish(int command) {
    for (size_t r = 0; r < kShares.size(); ++r) load_[r] -= cost_of(command).*kShares[r];
    timeline_.commands[command].end_us = now_;
    unblock(links_[command].next_on_stream);
    for (int wait = links_[command].first_waiter; wait >= 0; wait = links_[wait].next_waiter) unblock(wait);
  }

  std::span<const TimedCommand> commands_;
  Cost event_cost_;
  std::vector<Links> links_;
  DueQueue unblocked_;
  std::vector<PaceGroup> groups_;
  std::array<double, kShares.size()> load_{};
  double now_ = 0;
  Timeline timeline_;
};

}  // namespace

Timeline model_timeline(const Profile& profile, std::span<const TimedCommand> commands, bool eager) {
  return Simulation(profile.timing, commands, eager).run();
}

bool is_host_copy(const Plan& plan, const Command& copy) {
  const PlanBuffer& from = plan.buffers[copy.inputs[0].buffer];
  const PlanBuffer& to = plan.buffers[copy.outputs[0].buffer];
  return from.side != to.side && (from.home == PlanBuffer::Home::Input || to.home == PlanBuffer::Home::Output);
}

Cost copy_cost(const Profile& profile, const Plan& plan, const Command& copy, std::span<const int64_t> symbols) {
  return copy_cost(profile, plan.buffers[copy.inputs[0].buffer].side, plan.buffers[copy.outputs[0].buffer].side,
                   copy.bytes.evaluate(symbols));
}

Timeline model_timeline(const Profile& profile, const Plan& plan, std::span<const int64_t> symbols,
                        TimelineOptions options) {
  std::deque<Cost> costs;
  std::vector<std::array<const Cost*, 2>> kernel_costs(plan.kernels.size());
  std::vector<TimedCommand> commands;
  for (const Command& command : plan.commands) {
    TimedCommand& timed = commands.emplace_back(TimedCommand{command.kind, command.stream, command.event});
    if (command.kind == Command::Kind::Kernel) {
      const Cost*& known = kernel_costs[command.kernel][static_cast<int>(command.side)];
      if (!known) {
        known = &costs.emplace_back(kernel_cost(profile, command.side, bind(plan.kernels[command.kernel], symbols)));
      }
      timed.cost = known;
    } else if (command.kind == Command::Kind::Copy) {
      const bool counts = options.host_copies || !is_host_copy(plan, command);
      timed.cost = &costs.emplace_back(counts ? copy_cost(profile, plan, command, symbols) : Cost{.tasks = 0});
    }
  }
  return model_timeline(profile, commands, options.eager);
}

}  // namespace jumar::hal
