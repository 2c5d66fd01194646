#include "runtime/plan/streams/hooks.hpp"

#include <algorithm>

#include "messages/values/fail.hpp"
#include "runtime/plan/place/operations.hpp"
#include "runtime/plan/streams/constraints.hpp"

namespace jumar {
namespace {

template <class Interface>
class ScheduleOf : public Interface {
 public:
  ScheduleOf(TaskGraph& graph, const Planning& planning) : graph_(graph), planning_(planning) {}

  int size() const final { return static_cast<int>(graph_.tasks.size()); }
  Operation operation(int task) const final {
    const int kernel = command_of(task).kernel;
    return kernel < 0 ? Operation{"Copy"} : operation_of(graph_.plan.kernels[kernel], planning_.hints());
  }
  std::vector<std::string> nodes(int task) const final { return planning_.rules.names(command_of(task).origins); }
  const std::string& engine(int task) const final { return planning_.engines[at(task).engine].name; }
  std::span<const int> predecessors(int task) const final { return {at(task).after.data(), at(task).after.size()}; }
  int stream(int task) const final { return at(task).stream; }

 protected:
  Task& at(int task) const {
    if (task < 0 || task >= size()) fail(ErrorCode::InvalidArgument, "there is no task {} among {}", task, size());
    return graph_.tasks[task];
  }

 private:
  const Command& command_of(int task) const { return graph_.plan.commands[at(task).command]; }

  TaskGraph& graph_;
  const Planning& planning_;
};

class PassEditor final : public ScheduleOf<StreamEditor> {
 public:
  PassEditor(TaskGraph& graph, const Planning& planning)
      : ScheduleOf(graph, planning), streams_(stream_count(graph.tasks)) {}

  int new_stream() override { return streams_++; }
  void set_stream(int task, int stream) override {
    if (stream < 0 || stream >= streams_) {
      fail(ErrorCode::InvalidArgument, "there is no stream {}; get one from new_stream()", stream);
    }
    at(task).stream = stream;
  }

 private:
  int streams_;
};

class HookEditor final : public ScheduleOf<TaskEditor> {
 public:
  using ScheduleOf::ScheduleOf;

  void order(int first, int second) override {
    if (first < 0 || first >= second) {
      fail(ErrorCode::InvalidArgument, "task {} cannot wait for task {}, which is not launched before it", second,
           first);
    }
    at(second).wait_for(first);
  }
  void allow_in_place(int task) override { at(task).in_place = true; }
};

/// None if its tasks differ in stream or batch label.
std::optional<ScheduledPartition> scheduled(int id, std::span<const int> members, const TaskGraph& graph,
                                            const Planning& planning) {
  const int stream = graph.tasks[members.front()].stream;
  const std::string* label = nullptr;
  for (const int member : members) {
    if (graph.tasks[member].stream != stream) return std::nullopt;
    for (const int origin : graph.command(member).origins) {
      if (label && *label != planning.rules.batch_label(origin)) return std::nullopt;
      label = &planning.rules.batch_label(origin);
    }
  }
  return ScheduledPartition{
      id, stream, label ? *label : planning.options.batch_label, {members.begin(), members.end()}};
}

}  // namespace

void run_stream_passes(TaskGraph& graph, std::span<const StreamPass> passes, const Planning& planning) {
  PassEditor editor(graph, planning);
  for (const StreamPass& pass : passes) call_extension("the stream pass", pass.name, [&] { pass.run(editor); });
}

void run_hooks(TaskGraph& graph, const Planning& planning) {
  HookEditor editor(graph, planning);
  std::vector<const Engine*> hooked;
  for (int engine = 0; engine < planning.engines.size(); ++engine) {
    if (planning.engines[engine].graph_hook) hooked.push_back(&planning.engines[engine]);
  }
  std::ranges::stable_sort(hooked, std::greater(), &Engine::priority);
  for (const Engine* engine : hooked) {
    call_extension("the graph hook of engine", engine->name, [&] { engine->graph_hook(editor); });
  }

  int count = 0;
  for (const Task& task : graph.tasks) count = std::max(count, task.partition + 1);
  const Adjacency members(count, [&](auto add) {
    for (int id = 0; id < editor.size(); ++id) {
      const Task& task = graph.tasks[id];
      if (task.partition >= 0 && planning.engines[task.engine].partition_hook) add(task.partition, id);
    }
  });
  for (int id = 0; id < count; ++id) {
    if (members[id].empty()) continue;
    const Engine& engine = planning.engines[graph.tasks[members[id].front()].engine];
    if (const auto partition = scheduled(id, members[id], graph, planning)) {
      call_extension("the partition hook of engine", engine.name, [&] { engine.partition_hook(*partition, editor); });
    }
  }
}

}  // namespace jumar
