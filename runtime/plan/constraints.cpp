#include "runtime/plan/constraints.hpp"

#include <algorithm>

namespace jumar {
namespace {

constexpr int kNone = -1;

int& stream_of(Task& task) { return task.command.stream; }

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

void reserve_streams(std::span<Task> tasks, std::span<const int> proposal, const Engines& engines) {
  NewStreams reserved(0);
  for (Task& task : tasks) {
    if (!label_of(task).empty()) stream_of(task) = reserved(kNone, label_of(task));
  }
  for (Task& task : tasks) {
    if (!engines[task.engine].independent || !task.options->user_label.empty()) continue;
    stream_of(task) = reserved(task.engine, task.label);
  }
  for (size_t task = 0; task < tasks.size(); ++task) {
    if (!has_reserved_stream(tasks[task], engines)) stream_of(tasks[task]) = reserved.end() + proposal[task];
  }
}

void separate_parallel_groups(std::span<Task> tasks) {
  NewStreams streams(stream_count(tasks));
  for (Task& task : tasks) {
    const std::string& group = task.options->parallel_group;
    if (group.empty() || !task.options->user_label.empty()) continue;
    const bool follows = group == "-1" && task.reads.size() == 1;
    stream_of(task) = follows ? stream_of(tasks[task.reads[0]]) : streams(stream_of(task), group);
  }
}

void overlap_collectives(std::span<Task> tasks) {
  NewStreams streams(stream_count(tasks));
  std::vector<const std::string*> reached_with(tasks.size());  // the label of the all-reduce that it descends from
  for (size_t id = 0; id < tasks.size(); ++id) {
    Task& task = tasks[id];
    if (!task.options->user_label.empty()) continue;
    for (const int before : task.reads) {
      const std::string* label = reached_with[before];
      if (label && (task.label.empty() || task.label == *label)) reached_with[id] = label;
    }
    if (task.all_reduce) {
      reached_with[id] = &task.label;
    } else if (reached_with[id]) {
      stream_of(task) = streams(stream_of(task));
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
    for (const int before : task.after) shared = std::max(shared, stream_of(tasks[before]));
    const auto agrees = [&](int other) {
      return stream_of(tasks[other]) == shared || stream_of(tasks[other]) == kNone;
    };
    if (shared == kNone || (std::ranges::all_of(task.after, agrees) && std::ranges::all_of(successors[id], agrees))) {
      stream_of(task) = shared;
    }
  }
  for (size_t id = tasks.size(); id-- > 0;) {
    if (stream_of(tasks[id]) == kNone) stream_of(tasks[id]) = stream_of(tasks[successors[id].front()]);
  }
}

/// A task that is alone on its stream, between two that follow each other on another, gains nothing by the hop.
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
    link(std::exchange(last[stream_of(tasks[task])], task), task);
    if (!label_of(tasks[task]).empty()) labelled[stream_of(tasks[task])] = true;
  }
  for (int id = 0; id < std::ssize(tasks); ++id) {
    Task& task = tasks[id];
    const auto beside = [&](int other) { return stream_of(tasks[other]) == stream_of(task); };
    if (!is_free_to_move(task) || std::ranges::any_of(task.after, beside) ||
        std::ranges::any_of(successors[id], beside)) {
      continue;
    }
    int chosen = kNone;
    for (const int before : task.after) {
      if (labelled[stream_of(tasks[before])] || !std::ranges::binary_search(successors[id], next[before])) continue;
      if (chosen == kNone || stream_of(tasks[before]) > stream_of(tasks[chosen])) chosen = before;
    }
    if (chosen == kNone) continue;
    link(previous[id], next[id]);
    link(id, next[chosen]);
    link(chosen, id);
    stream_of(task) = stream_of(tasks[chosen]);
  }
}

}  // namespace

const std::string& label_of(const Task& task) {
  return task.options->user_label.empty() ? task.label : task.options->user_label;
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
    if (!task.options->attached_stream.empty()) stream_of(task) = streams(0, task.options->attached_stream);
  }
}

void renumber_streams(std::span<Task> tasks, int limit) {
  std::vector<int> dense(stream_count(tasks));
  for (Task& task : tasks) dense[stream_of(task)] = 1;
  int next = 0;
  for (int& stream : dense) stream = stream == 0 ? kNone : next++ % limit;
  for (Task& task : tasks) stream_of(task) = dense[stream_of(task)];
}

int stream_count(std::span<const Task> tasks) {
  int highest = 0;
  for (const Task& task : tasks) highest = std::max(highest, task.command.stream);
  return highest + 1;
}

}  // namespace jumar
