#include "hal/sim/check_order.hpp"

#include <optional>

#include "hal/device/describe.hpp"
#include "hal/sim/checker.hpp"
#include "messages/values/fail.hpp"

namespace jumar::hal {
namespace {

constexpr int kEarlier = -1;
constexpr int kLater = 1;

/// The task nearest to the command at `index` on its stream, in the direction of `step`.
std::string neighbour(const Plan& plan, std::span<const int64_t> symbols, int index, int step) {
  const int stream = plan.commands[index].stream;
  for (; index >= 0 && index < std::ssize(plan.commands); index += step) {
    const Command& command = plan.commands[index];
    if (command.event < 0 && command.stream == stream) return describe(plan, command, symbols);
  }
  return (step == kLater ? "the end of stream " : "the start of stream ") + std::to_string(stream);
}

/// The task that the nearest record of `event` follows, from the command at `index` in the direction of `step`.
std::optional<std::string> recorder(const Plan& plan, std::span<const int64_t> symbols, int index, int event,
                                    int step) {
  for (; index >= 0 && index < std::ssize(plan.commands); index += step) {
    const Command& command = plan.commands[index];
    if (command.kind == Command::Kind::Record && command.event == event) {
      return neighbour(plan, symbols, index, kEarlier);
    }
  }
  return std::nullopt;
}

/// Visits the tasks in launch order. A wait that has no record orders nothing, as on a card, and the first such is left
/// in `unrecorded`.
void visit_tasks(const Plan& plan, std::span<const int64_t> symbols, std::optional<int>& unrecorded) {
  const Layout layout(plan, symbols);
  AccessChecker checker(plan, symbols, layout);
  std::vector<VectorClock> streams(plan.streams);
  std::vector<std::optional<VectorClock>> events(plan.events);
  for (int index = 0; index < std::ssize(plan.commands); ++index) {
    const Command& command = plan.commands[index];
    VectorClock& clock = streams.at(command.stream);
    if (command.kind == Command::Kind::Record) {
      events.at(command.event) = clock;
    } else if (command.kind != Command::Kind::Wait) {
      clock.tick(command.stream);
      checker.visit(command, command.stream, clock);
    } else if (const std::optional<VectorClock>& recorded = events.at(command.event)) {
      clock.join(*recorded);
    } else if (!unrecorded) {
      unrecorded = index;
    }
  }
}

}  // namespace

void check_order(const Plan& plan, std::span<const int64_t> symbols) {
  std::optional<int> wait;
  std::string consequence;  // The race that follows names the node that the wait was for.
  try {
    visit_tasks(plan, symbols, wait);
  } catch (const Error& error) {
    if (!wait) throw;
    consequence = std::string("; hence this ") + error.what();
  }
  if (!wait) return;
  const int event = plan.commands[*wait].event;
  const std::string waiter = neighbour(plan, symbols, *wait, kLater);
  if (const auto later = recorder(plan, symbols, *wait, event, kLater)) {
    fail(ErrorCode::Internal, "deadlock: {} waits for event {}, which is recorded only later, after {}", waiter, event,
         *later);
  }
  fail(ErrorCode::Internal, "unrecorded event: {} waits for event {}, which nothing records{}", waiter, event,
       consequence);
}

void fail_early_wait(const Plan& plan, std::span<const int64_t> symbols, const Command& task, int event) {
  check_order(plan, symbols);  // The plan itself may be at fault.
  const auto index = static_cast<int>(&task - plan.commands.data());
  fail(ErrorCode::Internal,
       "unrecorded event: {} waits for event {}, and that wait was issued before the record after {}",
       describe(plan, task, symbols), event,
       recorder(plan, symbols, index, event, kEarlier).value_or("another request"));
}

}  // namespace jumar::hal
