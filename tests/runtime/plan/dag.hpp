#pragma once

#include <algorithm>
#include <deque>
#include <numeric>

#include "runtime/plan/streams/constraints.hpp"
#include "runtime/plan/streams/policies.hpp"
#include "runtime/plan/streams/streams.hpp"

namespace jumar::testing {

/// Tasks without kernels, on test engines. Each is named by one letter, and its id is its place in the alphabet.
struct Dag {
  explicit Dag(std::vector<Engine> engines = {{"e0"}, {"e1"}, {"e2"}, {"e3"}, {"e4"}, {"e5"}}) {
    target.extensions.engines = std::move(engines);
    options.streams = "per-engine";
  }
  Dag(const Dag&) = delete;

  Engine& engine(std::string_view name) { return *std::ranges::find(target.extensions.engines, name, &Engine::name); }

  /// Adds the next letter's task, after the tasks whose letters `after` holds.
  Task& add(std::string_view engine, std::string_view after = "", NodeOptions node = {}) {
    const NodeOptions& kept = nodes.emplace_back(std::move(node));
    Task task{.engine = Engines(target).find(engine), .options = &kept, .label = kept.label};
    for (const char letter : after) task.wait_for(letter - 'A');
    task.reads = task.after;
    return tasks.emplace_back(std::move(task));
  }

  void add_on_stream(int stream, std::string_view after = "") { add("e0", after).stream = stream; }

  Streams assign() {
    assign_streams(tasks, Engines(target), options, target);
    return numbered();
  }

  /// As GE's own tests do it: each task is a ready-made cluster.
  Streams assign_unmerged() {
    const Engines engines(target);
    std::vector<int> clusters(tasks.size());
    std::iota(clusters.begin(), clusters.end(), 0);
    apply_constraints(tasks, per_engine_streams(tasks, clusters, engines, options.engine_streams), engines, false);
    return numbered();
  }

  Streams numbered() {
    renumber_streams(tasks, stream_limit(target));
    Streams streams;
    for (const Task& task : tasks) streams.push_back(task.stream);
    return streams;
  }

  Synchronisation synchronised() { return order_streams(tasks, options.notifies, target).synchronisation; }

  /// Such as "AB CD", for events from A to B and from C to D.
  std::string events() {
    std::string text;
    for (const EventEdge& event : synchronised().events) {
      text += std::string(text.empty() ? "" : " ") + char('A' + event.from) + char('A' + event.to);
    }
    return text;
  }

  hal::Profile profile = hal::load_profile("host", 1);
  Target target{&profile};
  CompileOptions options;
  std::deque<NodeOptions> nodes;
  std::vector<Task> tasks;
};

}  // namespace jumar::testing
