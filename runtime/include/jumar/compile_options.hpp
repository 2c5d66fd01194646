#pragma once

#include <map>
#include <string>
#include <vector>

// What ONNX cannot say about how a graph is compiled. docs/planning.md describes each option.

namespace jumar {

/// Options of one ONNX node.
struct NodeOptions {
  /// The only engine that may take the node, even if it is excluded.
  std::string engine;
  /// Keeps the node in float32 under a lower `precision`.
  bool fp32 = false;
  /// Nodes with one label share a stream of their own, unless their engine is independent.
  std::string label;
  /// As `label`, but it holds on every engine, and replaces `label`.
  std::string user_label;
  /// The group's nodes leave each stream for a new one. The group "-1" follows its only producer.
  std::string parallel_group;
  /// Nodes with one key share an auxiliary stream, numbered after the main ones.
  std::string attached_stream;
  /// Lets the node take a predecessor's stream, whatever their engines.
  bool force_attach = false;
  /// Replaces the graph's batch label.
  std::string batch_label;
  /// Control edges: nodes that must finish first.
  std::vector<std::string> after;
};

struct CompileOptions {
  /// "fp32", "fp16" or "bf16". Empty keeps the model's own types.
  std::string precision;
  bool fuse = true;

  /// Engines that take only nodes pinned to them.
  std::vector<std::string> exclude_engines;
  /// Off, a node that an NPU refuses is an error.
  bool host_fallback = true;
  /// Moves arithmetic on a few elements that are already on the host off the device.
  bool host_shape_arithmetic = true;

  /// "auto", "per-engine", "path-cover", "cube-vector", "dynamic", or a count from "1" to "64".
  std::string streams = "auto";
  /// Streams per engine under "per-engine". Engines not named here have their own default, normally 1.
  std::map<std::string, int> engine_streams;
  /// Under "dynamic", gives AI CPU work that can overlap with other work its own stream.
  bool cpu_overlap = false;
  /// Moves what follows an all-reduce to new streams, so that it overlaps with the remaining work.
  bool collective_overlap = false;
  /// Orders streams with notifies in place of events.
  bool notifies = false;

  /// The gear that is being compiled, as hooks see it.
  std::string batch_label;
  /// By the node's name in the model.
  std::map<std::string, NodeOptions> nodes;
};

}  // namespace jumar
