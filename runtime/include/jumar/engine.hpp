#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include <jumar/tensor.hpp>

// Extends the planner with engines, hooks and stream passes. Several compilations may call one function at once. A
// function fails by throwing, which stops the compilation with an error that names it.

namespace jumar {

/// One primitive at given sizes. Its tensors have a type and a shape, and data only in Engine::run.
struct Operation {
  std::string primitive;  // such as "MatMul", "Relu" or "ReduceSum"
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  Attributes attributes;  // such as a convolution's "strides"; docs/planning.md lists them
};

/// Connected nodes of one engine and one label, before streams are assigned.
struct Partition {
  /// One end of a cut edge. The `peer` partition has the other end, with the same `edge`.
  struct Boundary {
    int edge = 0;
    int peer = 0;
    bool control = false;
  };

  int id = 0;
  std::string engine;
  std::vector<Operation> operations;
  std::vector<std::string> nodes;  // ONNX names
  std::vector<Boundary> placeholders;
  std::vector<Boundary> ends;

  // An optimiser may change these.
  std::string label;  // as NodeOptions::label
  bool fuse = false;  // runs the host's optimiser on it, which only an engine on the host may ask for
};

/// A slice's tasks once they have streams. A task's id is below size(), and above those of its predecessors.
class JUMAR_API Schedule {
 public:
  virtual ~Schedule() = default;

  virtual int size() const = 0;
  virtual Operation operation(int task) const = 0;
  /// The ONNX nodes that it does work for.
  virtual std::vector<std::string> nodes(int task) const = 0;
  virtual const std::string& engine(int task) const = 0;
  virtual std::span<const int> predecessors(int task) const = 0;
  virtual int stream(int task) const = 0;
};

/// What a stream pass may change.
class JUMAR_API StreamEditor : public Schedule {
 public:
  virtual int new_stream() = 0;
  virtual void set_stream(int task, int stream) = 0;
};

/// What a hook may change.
class JUMAR_API TaskEditor : public Schedule {
 public:
  /// Makes `second` wait for `first`, which must have the lower id.
  virtual void order(int first, int second) = 0;
  /// Lets the task write over an input, where its kernel can and nothing else still needs that input.
  virtual void allow_in_place(int task) = 0;
};

/// The tasks of a partition that has one stream and one batch label.
struct ScheduledPartition {
  int id = 0;
  int stream = 0;
  std::string batch_label;
  std::vector<int> tasks;
};

/// Claims nodes and decides how they are scheduled. Without `run`, they run with the kernels of the device or of the
/// host, so a node that the device cannot run stays refused.
struct Engine {
  std::string name;
  /// Engines are tried from the lowest rank: cube 1, vector 2, collective 2, aicpu 3, host 10.
  int rank = 0;
  bool on_host = false;
  bool skip = false;         // needs no stream of its own
  bool attach = false;       // may take a predecessor's stream
  bool independent = false;  // shares no stream with other engines
  int streams = 1;           // under the policy "per-engine"
  /// The composite engine that it is part of, if any. The name may be pinned or excluded like an engine's.
  std::string composite;

  /// Why it refuses an operation; empty to accept. The answer is cached, so it must depend on nothing else.
  std::function<std::string(const Operation&)> refusal;
  /// Microseconds, for scheduling. Without it, the device's model is used.
  std::function<double(const Operation&)> cost;
  /// Runs on each of its partitions before streams are assigned.
  std::function<void(Partition&)> optimise;
  /// Runs once per slice after streams are assigned, highest `priority` first.
  std::function<void(TaskEditor&)> graph_hook;
  int priority = 0;
  /// Runs after the graph hooks, on each of its partitions that has one stream and one batch label.
  std::function<void(const ScheduledPartition&, TaskEditor&)> partition_hook;
  /// The kernels of an engine on the host: fills the operation's outputs. Several threads may call it at once, and an
  /// exception fails the request.
  std::function<void(const Operation&)> run;
};

/// Runs after the policy and the constraints, before streams are renumbered.
struct StreamPass {
  std::string name;
  std::function<void(StreamEditor&)> run;
};

struct Extensions {
  std::vector<Engine> engines;
  std::vector<StreamPass> stream_passes;
  /// Part of the key of cached plans. Change it when one of the functions changes.
  std::string version;
};

}  // namespace jumar
