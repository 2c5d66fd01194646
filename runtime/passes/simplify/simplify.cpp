#include "runtime/passes/simplify/simplify.hpp"

#include "runtime/passes/epilogue/weights.hpp"
#include "runtime/passes/simplify/gathers.hpp"
#include "runtime/passes/simplify/rules.hpp"
#include "runtime/passes/simplify/shared_heads.hpp"

namespace jumar {
namespace {

Var first_replacement(Var y, const Sharing& sharing) {
  if (const Var simpler = rules::drop_trivial(y)) return simpler;
  if (const Var simpler = rules::merge_transposes(y)) return simpler;
  if (const Var simpler = rules::drop_ordered_gather(y)) return simpler;
  if (const Var simpler = rules::gather_from_shared_table(y)) return simpler;
  if (const Var simpler = rules::find_integer_product(y)) return simpler;
  if (const Var simpler = rules::move_bytes(y)) return simpler;
  if (const Var simpler = rules::fold_pad_into_conv(y)) return simpler;
  if (const Var attention = rules::find_attention(y, sharing)) {
    const Var shared = rules::share_heads(attention);
    return shared ? shared : attention;
  }
  if (const Var simpler = rules::share_heads(y)) return simpler;
  if (!is_float(y.dtype())) return {};
  if (const Var simpler = rules::find_gelu(y)) return simpler;
  return rules::find_normalize(y, sharing);
}

}  // namespace

Graph simplify(const Graph& graph, const PassContext& context) {
  Graph result = fold_into_weights(apply_rule(graph, context, first_replacement), context);
  for (Node& node : result.nodes) {
    if (node.body) node.body = std::make_shared<Graph>(simplify(*node.body, context));
  }
  return result;
}

}  // namespace jumar
