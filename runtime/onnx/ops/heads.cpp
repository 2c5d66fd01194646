#include "runtime/onnx/ops/heads.hpp"

#include <cmath>

#include "runtime/onnx/ops/idioms.hpp"

namespace jumar::frontend {

using namespace ops;

Var split_heads(Var x, int64_t heads) {
  with_rank(x, 3, "a query, key or value");
  const Size size = divide_evenly(x.builder->symbols(), x.dim(2), heads, "a hidden size");
  return swap_axes(reshape(x, {x.dim(0), x.dim(1), heads, size}), 1, 2);
}

Var merge_heads(Var x) { return reshape(swap_axes(x, 1, 2), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)}); }

Var grouped(Var x, const Size& groups) {
  if (!x) return x;
  if (x.dim(1) == 1) return unsqueeze(x, {1});
  const Size members = divide_evenly(x.builder->symbols(), x.dim(1), groups, "a head count");
  return reshape(x, {x.dim(0), groups, members, x.dim(2), x.dim(3)});
}

Var with_heads(Context& node, Var x, std::string_view attribute) {
  require(x.rank() == 3 || x.rank() == 4, "an input needs rank 3 or 4");
  if (x.rank() == 3) return split_heads(x, node.integer(attribute));
  node.ignore(attribute);
  return x;
}

int64_t head_count(Context& node, std::string_view attribute) {
  const int64_t heads = node.integer(attribute);
  require(heads > 0, "{} must be positive", attribute);
  return heads;
}

float default_scale(Var q) { return 1 / std::sqrt(static_cast<float>(q.builder->symbols().pin(q.dim(-1)))); }

float scale_or_default(Context& node, Var q) {
  const float scale = node.real("scale", 0);
  return scale != 0 ? scale : default_scale(q);
}

}  // namespace jumar::frontend
