#include "hal/timeline.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <queue>
#include <utility>

#include "messages/archive.hpp"

namespace jumar::hal {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();

using Due = std::pair<double, int>;  // a time, and a command
using Agenda = std::priority_queue<Due, std::vector<Due>, std::greater<>>;

/// The running commands that hold the same set of resources. They advance at one pace, so one clock serves them all.
struct Cohort {
  unsigned resources = 0;
  double clock = 0;
  double slowdown = 1;
  Agenda running;
};

class Simulation {
 public:
  Simulation(const Timing& timing, std::span<const Command> commands, std::span<const Cost> costs, bool eager)
      : commands_(commands),
        costs_(costs.begin(), costs.end()),
        earliest_(commands.size()),
        blockers_(commands.size()),
        followers_(commands.size()) {
    std::vector<int> last_on_stream;
    std::vector<int> last_record;
    auto slot = [](std::vector<int>& table, size_t index) -> int& {
      if (index >= table.size()) table.resize(index + 1, -1);
      return table[index];
    };
    double enqueued = 0;
    for (int i = 0; i < std::ssize(commands); ++i) {
      const Command& command = commands[i];
      order(std::exchange(slot(last_on_stream, command.stream), i), i);
      if (command.kind == Command::Kind::Record) slot(last_record, command.event) = i;
      if (command.kind == Command::Kind::Wait) order(slot(last_record, command.event), i);
      if (command.kind == Command::Kind::Record || command.kind == Command::Kind::Wait) {
        costs_[i] = {.us = timing.event_us / 2};
      }
      if (eager) earliest_[i] = enqueued += timing.enqueue_us * costs_[i].tasks;
      if (blockers_[i] == 0) unblocked_.emplace(earliest_[i], i);
    }
    timeline_.commands.resize(commands.size());
  }

  Timeline run() {
    for (size_t left = commands_.size(); left > 0;) {
      while (!unblocked_.empty() && unblocked_.top().first <= now_) {
        start(unblocked_.top().second);
        unblocked_.pop();
      }
      Cohort* first = nullptr;
      double next = unblocked_.empty() ? kNever : unblocked_.top().first;
      for (Cohort& cohort : cohorts_) {
        if (cohort.running.empty()) continue;
        cohort.slowdown = slowdown(cohort.resources);
        const double end = now_ + std::max(0.0, cohort.running.top().first - cohort.clock) * cohort.slowdown;
        if (end > next) continue;
        next = end;
        first = &cohort;
      }
      for (Cohort& cohort : cohorts_) cohort.clock += (next - now_) / cohort.slowdown;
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
  void order(int before, int after) {
    if (before < 0) return;
    followers_[before].push_back(after);
    ++blockers_[after];
  }

  double slowdown(unsigned resources) const {
    double most = 1;
    for (size_t r = 0; r < kShares.size(); ++r) {
      if ((resources >> r & 1) != 0) most = std::max(most, load_[r]);
    }
    return most;
  }

  void start(int command) {
    const Cost& cost = costs_[command];
    unsigned resources = 0;
    for (size_t r = 0; r < kShares.size(); ++r) {
      load_[r] += cost.*kShares[r];
      if (cost.*kShares[r] > 0) resources |= 1U << r;
    }
    auto cohort = std::ranges::find(cohorts_, resources, &Cohort::resources);
    if (cohort == cohorts_.end()) cohort = cohorts_.insert(cohort, Cohort{resources});
    cohort->running.emplace(cohort->clock + cost.us, command);
    timeline_.commands[command].start_us = now_;
  }

  void finish(int command) {
    for (size_t r = 0; r < kShares.size(); ++r) load_[r] -= costs_[command].*kShares[r];
    timeline_.commands[command].end_us = now_;
    for (const int follower : followers_[command]) {
      if (--blockers_[follower] == 0) unblocked_.emplace(earliest_[follower], follower);
    }
  }

  std::span<const Command> commands_;
  std::vector<Cost> costs_;
  std::vector<double> earliest_;
  std::vector<int> blockers_;
  std::vector<std::vector<int>> followers_;
  Agenda unblocked_;
  std::vector<Cohort> cohorts_;
  std::array<double, kShares.size()> load_{};
  double now_ = 0;
  Timeline timeline_;
};

}  // namespace

Timeline model_timeline(const Profile& profile, std::span<const Command> commands, std::span<const Cost> costs,
                        bool eager) {
  return Simulation(profile.timing, commands, costs, eager).run();
}

Timeline model_timeline(const Profile& profile, const Plan& plan, std::span<const int64_t> symbols,
                        TimelineOptions options) {
  std::vector<std::array<std::optional<Cost>, 2>> kernel_costs(plan.kernels.size());
  std::vector<Cost> costs;
  for (const Command& command : plan.commands) {
    Cost& cost = costs.emplace_back();
    if (command.kind == Command::Kind::Kernel) {
      std::optional<Cost>& known = kernel_costs[command.kernel][static_cast<int>(command.side)];
      if (!known) known = kernel_cost(profile, command.side, bind(plan.kernels[command.kernel], symbols));
      cost = *known;
    } else if (command.kind == Command::Kind::Copy) {
      const PlanBuffer& from = plan.buffers[command.inputs[0].buffer];
      const PlanBuffer& to = plan.buffers[command.outputs[0].buffer];
      const bool crosses_edge = from.home == PlanBuffer::Home::Input || to.home == PlanBuffer::Home::Output;
      const bool counts = options.host_copies || !crosses_edge || from.side == to.side;
      cost = counts ? copy_cost(profile, from.side, to.side, command.bytes.evaluate(symbols)) : Cost{.tasks = 0};
    }
  }
  return model_timeline(profile, plan.commands, costs, options.eager);
}

}  // namespace jumar::hal
