#include "runtime/plan/streams/constraints.hpp"

#include <algorithm>

namespace jumar {
namespace {

constexpr int kNone = -1;

/// Hands out one new stream for each distinct (number, name).
class NewStreams {
 public:
  explicit NewStreams(int first) : first_(first) {}
  int operator()(int number, std::string_view name = {}) {
    return streams_.try_emplace({number, name}, end()).first->second;
  }
  int end() const { return first_ + static_cast<int>(streams_.size()); }

 private:
  int first_;
  std::map<std::pair<int, std::string_view>, int> streams_;
};

/// Each label and each independent engine gets a stream of its own. The proposed streams come after those.
void reserve_streams(std::span<Task> tasks, std::span<const int> proposal, const Engines& engines) {
  NewStreams reserved(0);
  for (Task& task : tasks) {
    if (!label_of(task).empty()) task.stream = reserved(kNone, label_of(task));
  }
  for (Task& task : tasks) {
    if (!engines[task.engine].independent || !task.options->user_label.empty()) continue;
    task.stream = reserved(task.engine, task.label);
  }
  for (size_t task = 0; task < tasks.size(); ++task) {
    if (!has_reserved_stream(tasks[task], engines)) tasks[task].stream = reserved.end() + proposal[task];
  }
}

/// A parallel group leaves each stream for a new one. The group "-1" follows its only producer instead.
void separate_parallel_groups(std::span<Task> tasks) {
  NewStreams streams(stream_count(tasks));
  for (Task& task : tasks) {
    const std::string& group = task.options->parallel_group;
    if (group.empty() || !task.options->user_label.empty()) continue;
    const bool follows = group == "-1" && task.reads.size() == 1;
    task.stream = follows ? tasks[task.reads[0]].stream : streams(task.stream, group);
  }
}

/// Work that depends on an all-reduce moves to new streams, so that other work need not wait behind it.
void overlap_collectives(std::span<Task> tasks) {
  NewStreams streams(stream_count(tasks));
  std::vector<const std::string_view*> reached_with(tasks.size());  // the label of the all-reduce that it descends from
  for (size_t id = 0; id < tasks.size(); ++id) {
    Task& task = tasks[id];
    if (!task.options->user_label.empty()) continue;
    for (const int before : task.reads) {
      const std::string_view* label = reached_with[before];
      if (label && (task.label.empty() || task.label == *label)) reached_with[id] = label;
    }
    if (task.all_reduce) {
      reached_with[id] = &task.label;
    } else if (reached_with[id]) {
      task.stream = streams(task.stream);
    }
  }
}

bool is_free_to_move(const Task& task) { return label_of(task).empty() && task.options->parallel_group.empty(); }

/// A task on a skip engine joins its neighbours if they agree, and one that follows nothing joins its first successor.
void tidy_skip_engines(std::span<Task> tasks, const Adjacency& successors, const Engines& engines) {
  for (size_t id = 0; id < tasks.size(); ++id) {
    Task& task = tasks[id];
    if (!engines[task.engine].skip || !is_free_to_move(task) || successors[id].empty()) continue;
    int shared = kNone;
    for (const int before : task.after) shared = std::max(shared, tasks[before].stream);
    const auto agrees = [&](int other) { return tasks[other].stream == shared || tasks[other].stream == kNone; };
    if (shared == kNone || (std::ranges::all_of(task.after, agrees) && std::ranges::all_of(successors[id], agrees))) {
      task.stream = shared;
    }
  }
  for (size_t id = tasks.size(); id-- > 0;) {
    if (tasks[id].stream == kNone) tasks[id].stream = tasks[successors[id].front()].stream;
  }
}

/// Moves a task that has no neighbour on its own stream in between a predecessor and a successor that follow each other
/// on another stream. Running it apart would cost two events and gain nothing.
void remove_hops(std::span<Task> tasks, const Adjacency& successors) {
  std::vector<int> previous(tasks.size(), kNone);
  std::vector<int> next(tasks.size(), kNone);
  std::vector<int> last(stream_count(tasks), kNone);
  std::vector<bool> labelled(last.size());
  const auto link = [&](int first, int second) {
    if (first != kNone) next[first] = second;
    if (second != kNone) previous[second] = first;
  };
  for (int task = 0; task < std::ssize(tasks); ++task) {
    link(std::exchange(last[tasks[task].stream], task), task);
    if (!label_of(tasks[task]).empty()) labelled[tasks[task].stream] = true;
  }
  for (int id = 0; id < std::ssize(tasks); ++id) {
    Task& task = tasks[id];
    const auto beside = [&](int other) { return tasks[other].stream == task.stream; };
    if (!is_free_to_move(task) || std::ranges::any_of(task.after, beside) ||
        std::ranges::any_of(successors[id], beside)) {
      continue;
    }
    int chosen = kNone;
    for (const int before : task.after) {
      if (labelled[tasks[before].stream] || !std::ranges::binary_search(successors[id], next[before])) continue;
      if (chosen == kNone || tasks[before].stream > tasks[chosen].stream) chosen = before;
    }
    if (chosen == kNone) continue;
    link(previous[id], next[id]);
    link(id, next[chosen]);
    link(chosen, id);
    task.stream = tasks[chosen].stream;
  }
}

}  // namespace

std::string_view label_of(const Task& task) {
  return task.options->user_label.empty() ? task.label : std::string_view(task.options->user_label);
}

bool has_reserved_stream(const Task& task, const Engines& engines) {
  return !label_of(task).empty() || engines[task.engine].independent;
}

void apply_constraints(std::span<Task> tasks, std::span<const int> proposal, const Engines& engines,
                       bool collective_overlap) {
  reserve_streams(tasks, proposal, engines);
  separate_parallel_groups(tasks);
  if (collective_overlap) overlap_collectives(tasks);
  if (stream_count(tasks) == 1) return;
  const Adjacency successors = successors_of(tasks);
  tidy_skip_engines(tasks, successors, engines);
  remove_hops(tasks, successors);
}

void attach_streams(std::span<Task> tasks) {
  NewStreams streams(stream_count(tasks));
  for (Task& task : tasks) {
    if (!task.options->attached_stream.empty()) task.stream = streams(0, task.options->attached_stream);
  }
}

void renumber_streams(std::span<Task> tasks, int limit) {
  std::vector<int> dense(stream_count(tasks), kNone);
  for (const Task& task : tasks) dense[task.stream] = 0;
  int next = 0;
  for (int& stream : dense) {
    if (stream != kNone) stream = next++ % limit;
  }
  for (Task& task : tasks) task.stream = dense[task.stream];
}

int stream_count(std::span<const Task> tasks) {
  int highest = 0;
  for (const Task& task : tasks) highest = std::max(highest, task.stream);
  return highest + 1;
}

}  // namespace jumar
