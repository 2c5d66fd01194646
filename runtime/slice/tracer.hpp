#pragma once

#include "runtime/ir/stable_list.hpp"
#include "runtime/slice/contents.hpp"
#include "runtime/slice/remainder.hpp"
#include "runtime/slice/widening.hpp"

namespace jumar {

/// Lowers ONNX nodes in order, inlining functions and decided branches, and defers the nodes that must wait for data.
/// It numbers all values that it meets in one table. Nodes passed between its methods refer to that table.
class Tracer {
 public:
  using Ids = std::vector<int>;
  using GraphPtr = std::shared_ptr<const frontend::SourceGraph>;

  struct Traced {
    Var var;  // null if a deferred node makes it
    std::string name;
    int slot = -1;        // where it is an input of the region
    bool varies = false;  // a loop's state, of which the next region must assume nothing
    /// Where `var` is F32 but the model has a 16-bit type, that type.
    DType widened_from = DType::Undefined;
  };
  struct Deferred {
    frontend::SourceNode node;
    std::string reason;  // empty if it only reads the output of another deferred node
  };

  /// In a loop's body nothing can be deferred, so `in_body` makes that throw NeedsData.
  Tracer(Builder& builder, bool in_body, HalfArithmetic halves)
      : builder_(builder), contents_(builder), in_body_(in_body), halves_(halves) {}

  int add(Traced value);
  /// Lowers `graph`, and returns its outputs.
  Ids inline_graph(const GraphPtr& graph, const Ids& inputs, const Ids& captures = {});
  /// The model's `outputs`, each in the type that the model gives it.
  Ids round_outputs(Ids outputs);

  SliceContents& contents() { return contents_; }
  const StableList<Traced>& values() const { return values_; }
  const std::vector<Deferred>& deferred() const { return deferred_; }
  bool has_widened() const { return has_widened_; }
  const HalfConstants& half_constants() const { return half_constants_; }

 private:
  using Node = frontend::SourceNode;
  struct Iteration;

  /// Lowers `graph` from the node `first` on. `shared` is its shared form, if it has one yet.
  Ids inline_nodes(const GraphPtr& graph, size_t first, ValueIds ids, const SharedGraph& shared);
  /// Whether to defer a graph's `remaining` nodes all together, without looking for some that could be lowered.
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

  // In half_values.cpp.
  /// The 16-bit type that the model gives a tensor, or Undefined if it has another.
  DType half_type(int id) const;
  /// The values in the model's types.
  std::vector<Var> rounded(std::span<const int> ids);
  /// A 16-bit tensor in F32, if this tracer widens. Any other value is returned as it is.
  int widen(int id);
  /// Lowers `node` again in F32, if it should be. `outputs` are its results in the model's types.
  std::optional<Ids> lower_widened(const Node& node, const std::vector<Var>& outputs);
  /// Adds `var` as a value that is unrounded if `like` is.
  int add_like(Var var, int like);

  // In control_flow.cpp.
  Ids lower_if(const Node& node);
  Ids lower_loop(const Node& node);
  Ids lower_scan(const Node& node);
  Ids lower_batched_scan(const Node& node);
  Ids iterate(const Node& node);
  Ids begin_iterating(const Node& node, const Iteration& iteration);
  std::optional<Ids> loop_in_place(const Node& node, const Iteration& iteration);
  bool is_true(Var condition);

  Builder& builder_;
  SliceContents contents_;
  bool in_body_;
  HalfArithmetic halves_;
  bool has_widened_ = false;
  HalfConstants half_constants_;
  int function_depth_ = 0;
  size_t visits_ = 0;
  StableList<Traced> values_;
  std::vector<Deferred> deferred_;
};

/// The operator that stands for the remaining trips of a loop that cannot run in place.
constexpr std::string_view kIterate = "<iterate>";

}  // namespace jumar
