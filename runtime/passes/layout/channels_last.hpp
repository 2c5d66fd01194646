#pragma once

#include "runtime/ir/builder.hpp"

// Convolutions and pools that work channels-last are each wrapped in two transposes. The work that follows one is done
// channels-last too. That pushes the transpose on until it meets its inverse, and the two cancel.

namespace jumar {

/// A rewrite rule that moves a graph's convolutions and pools, and the work between them, to [N, spatial..., C].
class ChannelsLast {
 public:
  /// Builds a Conv or a Pool on `x`, which is its first input channels-last, with a channels-last result of shape
  /// `result`. It returns null to leave the node channels-first.
  using WindowLowering = std::function<Var(const Node& node, Var x, std::span<const Var> inputs, const Shape& result)>;

  ChannelsLast(const Graph& graph, WindowLowering lower_window);

  Replacement operator()(Builder& builder, const Node& node, std::span<const Var> inputs);

  /// Whether a value of the old graph has been computed channels-last.
  bool is_moved(ValueId value) const { return static_cast<bool>(channels_last_[value]); }
  /// Whether a convolution or a pool depends on a value of the old graph.
  bool is_before_window(ValueId value) const { return before_window_[value]; }

 private:
  Var in_channels_last(Builder& builder, const Node& node, std::span<const Var> inputs, const Type& result) const;

  const Graph& graph_;
  WindowLowering lower_window_;
  std::vector<bool> before_window_;  // for each value, whether a convolution or a pool depends on it
  bool has_windows_;
  std::vector<Var> channels_last_;  // for each value of `graph_`, its channels-last form in the new graph, or null
};

}  // namespace jumar
