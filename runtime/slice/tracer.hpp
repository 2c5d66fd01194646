#pragma once

#include "runtime/ir/stable_list.hpp"
#include "runtime/slice/contents.hpp"
#include "runtime/slice/remainder.hpp"

namespace jumar {

/// Lowers ONNX nodes in order, inlining functions and decided branches, and sets aside those that must wait for data.
/// It numbers all values that it meets in one table; nodes passed between its methods refer to that table.
class Tracer {
 public:
  using Ids = std::vector<int>;
  using GraphPtr = std::shared_ptr<const frontend::SourceGraph>;

  struct Traced {
    Var var;  // null if a node that was set aside makes it
    std::string name;
    int slot = -1;        // where it is an input of the region
    bool varies = false;  // a loop's state, of which the next region must assume nothing
  };
  struct Deferred {
    frontend::SourceNode node;
    std::string reason;  // empty if it only follows another
  };

  /// In a loop's body nothing can be set aside, so `in_body` makes that throw NeedsData.
  Tracer(Builder& builder, bool in_body) : builder_(builder), contents_(builder), in_body_(in_body) {}

  int add(Traced value);
  /// Lowers `graph`, and returns its outputs.
  Ids inline_graph(const GraphPtr& graph, const Ids& inputs, const Ids& captures = {});

  SliceContents& contents() { return contents_; }
  const StableList<Traced>& values() const { return values_; }
  const std::vector<Deferred>& deferred() const { return deferred_; }

 private:
  using Node = frontend::SourceNode;
  struct Iteration;

  /// Lowers `graph` from the node `first` on. `shared` is its shared form, if it has one yet.
  Ids inline_nodes(const GraphPtr& graph, size_t first, ValueIds ids, const SharedGraph& shared);
  /// Whether to set aside a graph's `remaining` nodes as one, rather than look through them.
  bool is_stalled(size_t remaining) const;
  /// Returns the node's outputs. `node.outputs` says only which are wanted.
  Ids visit(const Node& node);
  Ids lower_operator(const Node& node);
  Ids defer(Node node, std::string reason);
  /// Why a node that reads `inputs` cannot be lowered yet, if so.
  std::optional<std::string> obstacle(const Ids& inputs) const;
  std::string describe(const Node& node) const;
  std::vector<Var> vars(std::span<const int> ids) const;
  Ids add_all(const std::vector<Var>& vars);

  // In control_flow.cpp.
  Ids lower_if(const Node& node);
  Ids lower_loop(const Node& node);
  Ids lower_scan(const Node& node);
  Ids lower_batched_scan(const Node& node);
  Ids iterate(const Node& node);
  Ids begin_iterating(const Node& node, const Iteration& iteration);
  std::optional<std::vector<Var>> loop_in_place(const Node& node, const Iteration& iteration);
  bool is_true(Var condition);

  Builder& builder_;
  SliceContents contents_;
  bool in_body_;
  int function_depth_ = 0;
  size_t visits_ = 0;
  StableList<Traced> values_;
  std::vector<Deferred> deferred_;
};

/// The operator that stands for the remaining trips of a loop that cannot run in place.
constexpr std::string_view kIterate = "<iterate>";

}  // namespace jumar
