#include "runtime/passes/epilogue/epilogue.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <set>

#include "runtime/ir/ops.hpp"
#include "runtime/ir/quantization.hpp"

namespace jumar {
namespace {

using namespace pattern;

/// The most nodes in a row that one step has: a factor, a term and two bounds.
constexpr size_t kLongestStep = 4;

/// Matches `op` of `x` and `operand`, or `x` alone.
Pattern maybe(BinaryOp op, const Pattern& x, const Pattern& operand) { return either({binary(op, x, operand), x}); }

/// The forms of Activation.
struct ActivationPattern {
  Pattern x = any();
  Pattern scale = number();
  Pattern shift = number();
  Pattern low = number();
  Pattern high = number();
  Pattern line = maybe(BinaryOp::Add, maybe(BinaryOp::Mul, x, scale), shift);
  Pattern clamped_low_last = binary(BinaryOp::Max, binary(BinaryOp::Min, line, high), low);
  Pattern clamped = either({clamped_low_last, maybe(BinaryOp::Min, maybe(BinaryOp::Max, line, low), high)});
  Pattern function = op<Unary>({x});
  Pattern ungated = either({function, clamped});
  Pattern gated = x * ungated;
  Pattern slope = number();
  Pattern leaky = op<Select>({binary(BinaryOp::Less, x, number(0)), x * slope, x});
  Pattern whole = either({leaky, gated, ungated});
};

std::optional<Activation> activation_for(UnaryOp op) {
  using enum Activation::Function;
  switch (op) {
    case UnaryOp::Relu: return Activation{.low = 0};
    case UnaryOp::Sigmoid: return Activation{Sigmoid};
    case UnaryOp::Tanh: return Activation{Tanh};
    case UnaryOp::Gelu: return Activation{Gelu};
    case UnaryOp::GeluTanh: return Activation{GeluTanh};
    default: return std::nullopt;
  }
}

std::optional<Activation> activation_in(const ActivationPattern& parts, const Match& found) {
  Activation activation;
  const auto read = [&](const Pattern& part, float& field) { field = static_cast<float>(found.number(part, field)); };
  if (found[parts.leaky]) {
    activation.function = Activation::Function::Leaky;
    read(parts.slope, activation.slope);
    return activation;
  }
  if (found[parts.ungated].id == found[parts.x].id) return std::nullopt;  // x * x

  if (const Var function = found[parts.function]) {
    const std::optional<Activation> known = activation_for(function.made_by<Unary>()->op);
    if (!known) return std::nullopt;
    activation = *known;
  }
  read(parts.scale, activation.scale);
  read(parts.shift, activation.shift);
  read(parts.low, activation.low);
  read(parts.high, activation.high);
  // The kernels apply the upper bound last. The order matters only if the bounds cross.
  if (found[parts.clamped_low_last] && activation.low > activation.high) return std::nullopt;
  activation.gated = static_cast<bool>(found[parts.gated]);
  return activation;
}

/// The one zero point of the Quantize or Dequantize that made `y`, if it is a constant or absent.
std::optional<float> constant_zero_point(Var y) {
  static const Pattern single = number();
  const Var zero_point = zero_point_of(y);
  if (!zero_point) return 0;
  const std::optional<Match> found = match(single, zero_point);
  if (!found) return std::nullopt;
  return static_cast<float>(found->number(single));
}

/// Bytes as F32. A plain Cast is a Dequantize with a scale of 1.
struct DequantizePattern {
  Pattern bytes = any();
  Pattern scale = number();
  Pattern whole = either({op<Dequantize>({bytes, scale}), op<Cast>({bytes})});
};

std::optional<Dequantizer> dequantizer_in(const DequantizePattern& parts, const Match& found) {
  const Var floats = found[parts.whole];
  const DType stored = found[parts.bytes].dtype();
  const std::optional<float> zero = constant_zero_point(floats);
  const Var scale = found[parts.scale];
  if (floats.dtype() != DType::F32 || !is_byte(stored) || !zero) return std::nullopt;
  if (scale && (scale.dtype() == DType::F64 || std::isinf(found.number(parts.scale)))) return std::nullopt;
  return Dequantizer{*zero, static_cast<float>(found.number(parts.scale, 1)), is_signed(stored)};
}

}  // namespace

EpilogueFinder::EpilogueFinder(const Graph& graph, EpilogueRules rules)
    : graph_(graph), rules_(std::move(rules)), readers_(consumers_of(graph)), claimed_(graph.nodes.size()) {}

void EpilogueFinder::claim(const Epilogue& epilogue) {
  for (const int node : epilogue.nodes()) claimed_[node] = true;
}

Epilogue::Epilogue(const EpilogueFinder& finder, int product, int channel_axis)
    : finder_(&finder),
      channel_axis_(channel_axis),
      end_(Var::of(finder.graph_, finder.graph_.nodes[product].outputs[0])),
      channels_(end_.dim(channel_axis)),
      nodes_{product} {}

std::vector<int> Epilogue::origins() const {
  std::set<int> origins;
  for (const int node : nodes_) {
    const std::vector<int>& own = finder_->graph_.nodes[node].origins;
    origins.insert(own.begin(), own.end());
  }
  return {origins.begin(), origins.end()};
}

/// Whether the nodes that made `computed` are free to join, and are the only readers of `x` and of one another.
bool Epilogue::can_absorb(Var x, Var result, const std::vector<Var>& computed) const {
  const Graph& graph = finder_->graph_;
  std::set<int> nodes;
  for (const Var value : computed) nodes.insert(graph.values[value.id].producer);
  const auto is_free = [&](int node) {
    const auto& may_join = finder_->rules_.may_join;
    return !finder_->claimed_[node] && (!may_join || may_join(nodes_.front(), node));
  };
  const auto stays_inside = [&](Var value) {
    return value.id == result.id ||
           std::ranges::all_of(finder_->readers(value.id), [&](int reader) { return nodes.contains(reader); });
  };
  return result.shape() == x.shape() && std::ranges::all_of(nodes, is_free) && stays_inside(x) &&
         std::ranges::all_of(computed, stays_inside);
}

std::optional<Match> Epilogue::take(const Pattern& input, const Pattern& step, const Condition& condition) {
  const Graph& graph = finder_->graph_;
  const auto last_readers_result = [&](Var value) {
    const std::vector<int>& readers = finder_->readers(value.id);
    if (readers.empty() || readers.back() == kGraphOutput) return Var();
    return Var::of(graph, graph.nodes[readers.back()].outputs[0]);
  };

  Var x = end_;
  std::vector<Var> taken;
  while (finder_->rules_.through_reshapes && finder_->readers(x.id).size() == 1) {
    const Var next = last_readers_result(x);
    if (!next || !next.made_by<Reshape>() || next.dtype() != x.dtype()) break;
    taken.push_back(next);
    x = next;
  }

  // Patterns match backwards, so try each value at which the step could end, the furthest first.
  std::vector<Var> ends;
  for (Var next = last_readers_result(x); next && ends.size() < kLongestStep; next = last_readers_result(next)) {
    ends.push_back(next);
  }
  Match given;
  given.bind(input, x);
  for (const Var result : ends | std::views::reverse) {
    const auto is_step = [&](const Match& found) {
      return can_absorb(x, result, found.computed()) && (!condition || condition(found));
    };
    std::optional<Match> found = match(step, result, is_step, given);
    if (!found) continue;
    std::ranges::copy(found->computed(), std::back_inserter(taken));
    for (const Var value : taken) nodes_.push_back(graph.values[value.id].producer);
    std::ranges::sort(nodes_);
    end_ = result;
    return found;
  }
  return std::nullopt;
}

Var Epilogue::take_operand(BinaryOp op, const std::function<bool(Var x, Var operand)>& fits) {
  static const Pattern x = any();
  static const Pattern operand = any();
  static const std::map<BinaryOp, Pattern> steps = {{BinaryOp::Add, x + operand},
                                                    {BinaryOp::Sub, x - operand},
                                                    {BinaryOp::Mul, x * operand},
                                                    {BinaryOp::Div, x / operand}};
  const std::optional<Match> found = take(x, steps.at(op), [&](const Match& candidate) {
    return candidate[operand].id != candidate[x].id && fits(candidate[x], candidate[operand]);
  });
  return found ? (*found)[operand] : Var();
}

Var Epilogue::take_per_channel(BinaryOp op, const Pattern::Test& accepts) {
  return take_operand(op, [&](Var x, Var operand) {
    const Size count = operand.type().elements();
    const bool per_channel = count == 1 || (count == channels_ && operand.dim(channel_axis_) == channels_ &&
                                            x.dim(channel_axis_) == channels_);
    return per_channel && (!accepts || accepts(operand));
  });
}

Var Epilogue::take_residual() {
  return take_operand(BinaryOp::Add, [](Var x, Var operand) { return operand.shape() == x.shape(); });
}

bool Epilogue::take_cast_to(DType dtype) {
  static const Pattern x = any();
  static const Pattern cast = op<Cast>({x});
  return take(x, cast, [&](const Match& found) { return found[cast].dtype() == dtype; }).has_value();
}

std::optional<UnaryOp> Epilogue::take_unary() {
  static const Pattern x = any();
  static const Pattern function = op<Unary>({x});
  const auto keeps_type = [&](const Match& found) { return found[function].dtype() == found[x].dtype(); };
  if (!take(x, function, keeps_type)) return std::nullopt;
  return end_.made_by<Unary>()->op;
}

std::optional<Activation> Epilogue::take_activation() {
  static const ActivationPattern parts;
  const std::optional<Match> found =
      take(parts.x, parts.whole, [&](const Match& candidate) { return activation_in(parts, candidate).has_value(); });
  return found ? activation_in(parts, *found) : std::nullopt;
}

std::optional<Quantizer> Epilogue::take_quantize() {
  static const Pattern x = any();
  static const Pattern scale = number();
  static const Pattern bytes = op<Quantize>({x, scale});
  const std::optional<Match> found = take(x, bytes, [&](const Match& candidate) {
    return candidate[x].dtype() == DType::F32 && is_byte(candidate[bytes].dtype()) &&
           std::isnormal(static_cast<float>(candidate.number(scale))) && constant_zero_point(candidate[bytes]);
  });
  if (!found) return std::nullopt;
  const float lowest = is_signed(end_.dtype()) ? INT8_MIN : 0;
  return Quantizer{static_cast<float>(found->number(scale)), constant_zero_point(end_).value_or(0), lowest,
                   lowest + UINT8_MAX};
}

std::optional<Dequantizer> Epilogue::take_dequantize() {
  static const DequantizePattern parts;
  const std::optional<Match> found = take(
      parts.bytes, parts.whole, [&](const Match& candidate) { return dequantizer_in(parts, candidate).has_value(); });
  return found ? dequantizer_in(parts, *found) : std::nullopt;
}

std::optional<DequantizedBytes> as_dequantized(Var x) {
  static const DequantizePattern parts;
  const std::optional<Match> found = match(parts.whole, x);
  const std::optional<Dequantizer> levels = found ? dequantizer_in(parts, *found) : std::nullopt;
  if (!levels) return std::nullopt;
  return DequantizedBytes{(*found)[parts.bytes], *levels};
}

}  // namespace jumar
