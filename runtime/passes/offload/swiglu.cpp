#include <cstring>

#include "runtime/passes/offload/halves.hpp"
#include "runtime/passes/offload/rules.hpp"

// silu(gate) * up becomes a SwiGlu, whose one input has the gate and `up` side by side. Where they come from two
// products of the same input, the two become one.

namespace jumar::offloading {
namespace {

using namespace pattern;

/// Two constant matrices of one shape, side by side. Folding a Concat would count a model's worth of these against the
/// budget for new constants, although they replace their sources.
Var side_by_side(Var left, Var right) {
  const int64_t rows = left.dim(0).value();
  const Dims shape = {rows, 2 * left.dim(1).value()};
  const auto recipe = [parts = std::array{left.constant(), right.constant()}, rows, shape] {
    Tensor joined(parts[0]->dtype(), shape);
    const size_t row_bytes = joined.byte_size() / rows / 2;
    for (size_t side = 0; side < parts.size(); ++side) {
      const Tensor part = parts[side]->take();
      for (int64_t row = 0; row < rows; ++row) {
        std::memcpy(joined.data() + (2 * row + side) * row_bytes, part.data() + row * row_bytes, row_bytes);
      }
    }
    return joined;
  };
  const Digest sources = combine(left.constant()->key(), right.constant()->key());
  const Digest key = combine(sources, digest_text("side by side in " + std::to_string(rows) + " rows"));
  return left.builder->constant(Constant::derived(key, left.dtype(), shape, recipe));
}

bool can_join(Var left, Var right, const Sharing& sharing) {
  if (!left.constant() || !right.constant() || left.type() != right.type() || left.rank() != 2) return false;
  const bool has_whole_rows = left.type().elements() != 0 && left.dim(1).value() * bits_of(left.dtype()) % 8 == 0;
  // Weights that other nodes read would be in memory twice.
  return has_whole_rows && !sharing.is_shared(left) && !sharing.is_shared(right);
}

/// One product whose result is those of `gate` and `up` side by side. Null if they are not two of a kind.
Var joined_product(Var gate, Var up, const Sharing& sharing, const OffloadTarget& target) {
  const Node& node = *gate.producer();
  if (node.op.index() != up.producer()->op.index() || node.inputs.size() != up.producer()->inputs.size()) return {};
  if (sharing.is_shared(gate) || sharing.is_shared(up)) return {};
  std::vector<Var> inputs = {gate.operand(0)};
  for (size_t i = 1; i < node.inputs.size(); ++i) {
    if (!can_join(gate.operand(i), up.operand(i), sharing)) return {};
    inputs.push_back(side_by_side(gate.operand(i), up.operand(i)));
  }
  Type result = gate.type();
  result.shape.back() *= 2;
  return add_if_taken(target, node.op, inputs, std::move(result), {gate, up});
}

bool is_silu(Var y) { return y.made_by<Activate>()->function == Activate::Function::Silu; }

Pattern product_of(const Pattern& x) { return either({op<MatMul>({x}), op<PackedMatMul>({x})}); }

struct SwiGluPattern {
  Pattern x = any();
  Pattern gate_product = product_of(x);
  Pattern up_product = product_of(x);
  Pattern gate = either({maybe_widened(gate_product), op<View>({x})});
  Pattern up = either({maybe_widened(up_product), op<View>({x})});
  Pattern silu = op<Activate>({gate}).where(is_silu);
  Pattern whole = silu * up;
};

}  // namespace

Var form_swiglu(Var y, const Sharing& sharing, const OffloadTarget& target) {
  static const SwiGluPattern parts;
  return replace(parts.whole, y, [&](const Match& found) {
    const Var gate = found[parts.gate];
    const Var up = found[parts.up];
    if (sharing.is_shared(found[parts.silu]) || sharing.is_shared(gate) || sharing.is_shared(up)) return Var();
    const std::vector<int> own_origins = y.builder->origins();
    Var both = whole_of(gate, up, false);
    if (found[parts.gate_product] && found[parts.up_product]) {
      y.builder->set_origins({});
      both = joined_product(found[parts.gate_product], found[parts.up_product], sharing, target);
      y.builder->set_origins(own_origins);
    }
    if (!both) return Var();
    return add_if_taken(target, SwiGlu{}, {ops::cast(both, y.dtype())}, y.type(), {found[parts.silu]});
  });
}

}  // namespace jumar::offloading
