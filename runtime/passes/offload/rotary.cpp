#include "runtime/passes/offload/halves.hpp"
#include "runtime/passes/offload/rules.hpp"

// Finds rotary position embeddings. Under a 16-bit `precision` the tables stay in F32, so the slices may be widened.

namespace jumar::offloading {
namespace {

using namespace pattern;

/// Whether the Concat that made `y` joins exactly two parts along the last axis.
bool joins_two_along_last_axis(Var y) {
  return y.producer()->inputs.size() == 2 && y.made_by<Concat>()->axis == y.rank() - 1;
}

/// x * cos + concat(-second, first) * sin, as Hugging Face's models spell it.
struct RotateHalfPattern {
  Pattern x = any();
  Pattern first = any();
  Pattern second = any();
  Pattern cos = any();
  Pattern sin = any();
  Pattern turned = op<Concat>({unary(UnaryOp::Neg, second), first}).where(joins_two_along_last_axis);
  Pattern whole = maybe_widened(turned) * sin + maybe_widened(x) * cos;
};

/// concat(first * cos - second * sin, first * sin + second * cos), as the RotaryEmbedding operators are lowered. The
/// tables have one column for each pair. Interleaved pairs are joined along a new last axis, which a reshape removes.
struct PairsPattern {
  Pattern first = op<View>({any()});
  Pattern second = op<View>({any()});
  Pattern cos = any();
  Pattern sin = any();
  Pattern front = maybe_widened(first) * cos - maybe_widened(second) * sin;
  Pattern back = maybe_widened(first) * sin + maybe_widened(second) * cos;
  Pattern in_halves = op<Concat>({front, back});
  Pattern side_by_side = op<Concat>({op<Reshape>({front}), op<Reshape>({back})}).where(joins_two_along_last_axis);
  Pattern whole = either({in_halves, side_by_side});
};

Var add_rotary(Var x, Var cos, Var sin, bool interleaved, const Match& found, const OffloadTarget& target) {
  const Shape broadcast = ops::broadcast_shapes(x.builder->symbols(), x.shape(), cos.shape());
  if (cos.shape() != sin.shape() || cos.dim(-1) != x.dim(-1) || broadcast != x.shape()) return {};
  const Var input = ops::cast(x, cos.dtype());
  return add_if_taken(target, Rotary{interleaved}, {input, cos, sin}, input.type(), found.computed());
}

Var find_rotate_half(Var y, const OffloadTarget& target) {
  static const RotateHalfPattern parts;
  return replace(parts.whole, y, [&](const Match& found) {
    const Var x = whole_of(found[parts.first], found[parts.second], false);
    if (!x || x.id != found[parts.x].id) return Var();
    return add_rotary(x, found[parts.cos], found[parts.sin], false, found, target);
  });
}

/// A table with one column for each pair, repeated so that it has one for each element.
Var for_both_members(Var table, bool interleaved) {
  if (!interleaved) return ops::concat({table, table}, -1);
  const Var column = ops::unsqueeze(table, {-1});
  Shape shape = table.shape();
  shape.back() *= 2;
  return ops::reshape(ops::concat({column, column}, -1), shape);
}

Var find_rotated_pairs(Var y, const OffloadTarget& target) {
  static const PairsPattern parts;
  return replace(parts.whole, y, [&](const Match& found) {
    const bool interleaved = static_cast<bool>(found[parts.side_by_side]);
    const Var first = found[parts.first];
    Shape pairs = first.shape();
    pairs.emplace_back(2);
    const bool joins_last_axis = interleaved ? y.shape() == pairs : y.made_by<Concat>()->axis == y.rank() - 1;
    const Var x = joins_last_axis ? whole_of(first, found[parts.second], interleaved) : Var();
    if (!x) return Var();
    const Var rotated = add_rotary(x, for_both_members(found[parts.cos], interleaved),
                                   for_both_members(found[parts.sin], interleaved), interleaved, found, target);
    if (!rotated || interleaved) return rotated;  // the rewrite restores y's shape
    // Elements that are not rotated follow in further parts.
    std::vector<Var> joined = {rotated};
    for (size_t i = 2; i < y.producer()->inputs.size(); ++i) joined.push_back(y.operand(i));
    return ops::concat(joined, -1);
  });
}

}  // namespace

Var form_rotary(Var y, const OffloadTarget& target) {
  if (!is_float(y.dtype())) return {};
  if (const Var rotated = find_rotate_half(y, target)) return rotated;
  return find_rotated_pairs(y, target);
}

}  // namespace jumar::offloading
