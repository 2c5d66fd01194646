#include "runtime/plan/memory/memory.hpp"

#include <algorithm>
#include <numeric>

#include "hal/device/layout.hpp"
#include "messages/plan/tile_program.hpp"
#include "runtime/plan/memory/arena.hpp"

namespace jumar {
namespace {

bool in_arena(const PlanBuffer& buffer) { return buffer.home == PlanBuffer::Home::Arena; }

void renumber_operands(Plan& plan, std::span<const int> renumbered) {
  for (Command& command : plan.commands) {
    for (Operand& operand : command.inputs) operand.buffer = renumbered[operand.buffer];
    for (Operand& operand : command.outputs) operand.buffer = renumbered[operand.buffer];
  }
}

/// Each buffer's lifetime. A buffer that is outside the arena, or that no task names, has no writes.
std::vector<Lifetime> lifetimes_of(const TaskGraph& graph, const HappensBefore& order) {
  std::vector<Lifetime> lifetimes(graph.plan.buffers.size());
  for (int task = 0; task < std::ssize(graph.tasks); ++task) {
    const auto on_this_stream = [&](int other) { return order.stream(other) == order.stream(task); };
    const auto use = [&](const Operand& operand, bool writes) {
      if (!in_arena(graph.plan.buffers[operand.buffer])) return;
      Lifetime& lifetime = lifetimes[operand.buffer];
      Ids& uses = lifetime.last_uses;
      uses.erase(std::remove_if(uses.begin(), uses.end(), on_this_stream), uses.end());
      uses.push_back(task);
      if (writes && std::ranges::none_of(lifetime.first_writes, on_this_stream)) lifetime.first_writes.push_back(task);
    };
    for (const Operand& operand : graph.command(task).inputs) use(operand, false);
    for (const Operand& operand : graph.command(task).outputs) use(operand, true);
  }
  return lifetimes;
}

/// Remembers whether a kernel's first output may overwrite each of its inputs, because may_overwrite() is slow.
class OverwriteCheck {
 public:
  explicit OverwriteCheck(const Plan& plan) : plan_(plan), answers_(plan.kernels.size()) {}

  bool operator()(int kernel, int input) {
    Ids& answers = answers_[kernel];
    answers.resize(plan_.kernels[kernel].inputs.size(), kUnknown);
    if (answers[input] == kUnknown) answers[input] = may_overwrite(plan_.kernels[kernel], input, 0) ? 1 : 0;
    return answers[input] == 1;
  }

 private:
  static constexpr int kUnknown = -1;

  const Plan& plan_;
  std::vector<Ids> answers_;
};

/// The buffer that `task` may write its first output over, or -1.
int buffer_to_overwrite(const TaskGraph& graph, int task, std::span<const Lifetime> lifetimes,
                        const HappensBefore& order, OverwriteCheck& can_overwrite) {
  const Command& command = graph.command(task);
  const Kernel& kernel = graph.plan.kernels[command.kernel];
  const auto is_whole = [&](const Operand& operand, const Type& type) {
    const PlanBuffer& buffer = graph.plan.buffers[operand.buffer];
    return in_arena(buffer) && operand.offset == 0 && buffer.bytes == type.bytes();
  };
  if (command.outputs.empty() || !is_whole(command.outputs[0], kernel.outputs[0])) return -1;
  for (const Operand& candidate : command.inputs) {
    bool safe = is_whole(candidate, kernel.outputs[0]) && candidate.buffer != command.outputs[0].buffer &&
                std::ranges::all_of(lifetimes[candidate.buffer].last_uses,
                                    [&](int use) { return use == task || order(use, task); });
    for (int input = 0; safe && input < std::ssize(command.inputs); ++input) {
      const Operand& operand = command.inputs[input];
      safe = operand.buffer != candidate.buffer ||
             (is_whole(operand, kernel.inputs[input]) && can_overwrite(command.kernel, input));
    }
    if (safe) return candidate.buffer;
  }
  return -1;
}

/// Gives an output the buffer of an input that nothing reads afterwards, where the task allows it.
void run_in_place(TaskGraph& graph, const HappensBefore& order) {
  const std::vector<Lifetime> lifetimes = lifetimes_of(graph, order);
  std::vector<int> merged(lifetimes.size());
  std::iota(merged.begin(), merged.end(), 0);
  OverwriteCheck can_overwrite(graph.plan);
  for (int task = 0; task < std::ssize(graph.tasks); ++task) {
    const Command& command = graph.command(task);
    if (!graph.tasks[task].in_place || command.kind != Command::Kind::Kernel) continue;
    const int buffer = buffer_to_overwrite(graph, task, lifetimes, order, can_overwrite);
    if (buffer >= 0) merged[command.outputs[0].buffer] = merged[buffer];
  }
  renumber_operands(graph.plan, merged);
}

}  // namespace

void plan_memory(TaskGraph& graph, const HappensBefore& order, std::span<const int64_t> hints) {
  run_in_place(graph, order);
  std::vector<Lifetime> lifetimes = lifetimes_of(graph, order);
  const std::vector<PlanBuffer> old = std::exchange(graph.plan.buffers, {});
  std::vector<PlanBuffer>& buffers = graph.plan.buffers;
  buffers.reserve(old.size());
  std::vector<int> renumbered(old.size(), -1);
  std::vector<int> working;
  for (int buffer = 0; buffer < std::ssize(old); ++buffer) {
    if (!lifetimes[buffer].first_writes.empty()) working.push_back(buffer);
    if (in_arena(old[buffer])) continue;
    renumbered[buffer] = static_cast<int>(buffers.size());
    buffers.push_back(old[buffer]);
  }
  std::ranges::stable_sort(working, {}, [&](int buffer) { return lifetimes[buffer].first_writes.front(); });

  for (const Side side : {Side::Host, Side::Device}) {
    std::vector<int> members;
    std::vector<Lifetime> packed;
    for (const int buffer : working) {
      if (old[buffer].side != side) continue;
      members.push_back(buffer);
      packed.push_back(std::move(lifetimes[buffer]));
      // A buffer that is empty at the hints needs a place of its own all the same. An NPU's padding is left to
      // binding: with it, two halves would not fit where one whole has been.
      packed.back().bytes = hal::footprint(std::max<int64_t>(old[buffer].bytes.evaluate(hints), 1), Side::Host);
    }
    const int base = static_cast<int>(buffers.size());
    for (ArenaEntry& entry : pack_arena(packed, order, static_cast<int>(graph.tasks.size()))) {
      for (int& lower : entry.above) lower += base;
      buffers.push_back({.side = side, .above = std::move(entry.above)});
      if (entry.lifetime < 0) continue;
      buffers.back().bytes = old[members[entry.lifetime]].bytes;
      renumbered[members[entry.lifetime]] = static_cast<int>(buffers.size()) - 1;
    }
  }
  renumber_operands(graph.plan, renumbered);
}

}  // namespace jumar
