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

float default_scale(Var q) { return 1 / std::sqrt(static_cast<float>(q.builder->symbols().pin(q.dim(-1)))); }

}  // namespace jumar::frontend
