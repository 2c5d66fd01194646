#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "messages/values/constant.hpp"

// An ONNX graph as plain values. It is lowered to primitives slice by slice, once the inputs' shapes are known.

namespace jumar::frontend {

struct SourceDim {
  int64_t size = -1;   // -1 if not fixed
  std::string symbol;  // may be empty
};

/// As the model declares it. Only a graph's inputs are held to it.
struct SourceType {
  ValueKind kind = ValueKind::Tensor;
  DType dtype = DType::Undefined;
  std::optional<std::vector<SourceDim>> shape;
};

struct SourceValue {
  std::string name;
  SourceType type;
  ConstantPtr constant;  // an initialiser or a Constant node; on a model's input, its default
  /// For an F32 value that an earlier slice hands on unrounded: the 16-bit type that the model gives it.
  DType widened_from = DType::Undefined;
};

struct SourceGraph;
struct OperatorDefinition;
struct SourceFunction;

/// All of a node but its edges.
struct SourceOperator {
  std::string domain;  // empty for ai.onnx
  std::string op_type;
  std::string name;  // the loader names nodes that have none
  int opset = 0;     // of its domain, as imported where the node stands
  Attributes attributes;
  std::map<std::string, std::shared_ptr<const SourceGraph>, std::less<>> bodies;
  /// How it is lowered. Both are null for If, Loop and Scan, which the tracer knows.
  std::shared_ptr<const OperatorDefinition> definition;
  std::shared_ptr<const SourceFunction> function;
};

/// An omitted optional input or output.
constexpr int kAbsent = -1;

struct SourceNode {
  std::shared_ptr<const SourceOperator> op;
  std::vector<int> inputs;  // in SourceGraph::values
  std::vector<int> outputs;
  /// What each of `op->bodies` reads from outside, in the order of that body's `captures`.
  std::map<std::string, std::vector<int>, std::less<>> captures;
};

/// Nodes are in topological order, and each value has one source.
struct SourceGraph {
  std::vector<SourceValue> values;
  std::vector<SourceNode> nodes;
  std::vector<int> inputs;
  std::vector<int> outputs;
  std::vector<int> captures;  // a body's values that come from enclosing graphs, nested bodies' needs included
};

}  // namespace jumar::frontend
