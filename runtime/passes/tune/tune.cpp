#include <algorithm>

#include "messages/plan/op_traits.hpp"
#include "runtime/passes/padding/skip_padding.hpp"
#include "runtime/passes/tune/passes.hpp"

namespace jumar {

Graph tune(const Graph& graph, const PassContext& context, const TuneOptions& options) {
  const auto is_tunable = [](const Node& node) { return has_trait(node.op, Trait::Tunable); };
  if (std::ranges::none_of(graph.nodes, is_tunable)) return graph;
  Graph tuned = tuning::lower_matrix_work(tuning::split_group_norms(graph, context), context, options);
  tuned = tuning::attach_tails(tuned, context);
  tuned = tuning::join_expansions(tuned, context);
  tuned = tuning::merge_projections(tuned, context);
  tuned = padding::skip_padding(std::move(tuned), context, options);
  tuned = tuning::read_views_in_place(tuned, context, options);
  tuned = tuning::halve_weights(tuned, context);
  tuned = tuning::gather_from_packed(tuned, context);
  return tuning::fold_packing(tuned, context);
}

}  // namespace jumar
