#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "runtime/passes/tune/passes.hpp"

namespace jumar::tuning {
namespace {

/// A kernel and the nodes after it that its tail does the work of.
struct Chain {
  const Node* kernel = nullptr;
  ValueId end = -1;
  Tail tail;
  ValueId offset = -1;
  ValueId scale = -1;
  ValueId bias = -1;
  ValueId residual = -1;
};

/// The value of a constant with one element, unless it is NaN.
std::optional<float> number_in(const ConstantPtr& constant) {
  if (!constant || element_count(constant->shape()) != 1) return {};
  const auto value = static_cast<float>(constant->tensor().number_at(0));
  return std::isnan(value) ? std::nullopt : std::optional(value);
}

bool is_value_of(DType bytes, float value) {
  const float lowest = is_signed(bytes) ? -128 : 0;
  return value == std::round(value) && value >= lowest && value <= lowest + 255;
}

/// Null for work that takes no tail.
template <class Kernel>
auto* tail_of(Kernel& kernel) {
  decltype(&std::get<PackedConv>(kernel.work).tail) tail = nullptr;
  std::visit(
      [&](auto& work) {
        if constexpr (requires { work.tail; }) tail = &work.tail;
      },
      kernel.work);
  return tail;
}

/// Follows a kernel's result forwards, for as long as nothing else reads the values on the way.
class TailFinder {
 public:
  TailFinder(const Graph& graph, const std::vector<std::vector<int>>& consumers)
      : graph_(graph), consumers_(consumers) {}

  Chain find(const Node& kernel) {
    Chain chain{&kernel, kernel.outputs[0]};
    columns_ = graph_.type(chain.end).shape.back();
    if (graph_.type(chain.end).dtype == DType::I32) return find_for_integers(chain);
    chain.bias = take(chain.end, BinaryOp::Add, &TailFinder::is_per_column);
    take_residual_and_activation(chain);
    return chain;
  }

 private:
  struct Match {
    Activation activation;
    ValueId end = -1;
  };

  Chain find_for_integers(Chain chain) {
    chain.offset = take(chain.end, BinaryOp::Add, &TailFinder::is_per_column);
    ValueId floats = cast_of(past_reshapes(chain.end));
    if (floats < 0 || graph_.type(floats).dtype != DType::F32) return chain;
    chain.scale = take(floats, BinaryOp::Mul, &TailFinder::is_per_column);
    if (chain.scale < 0) return chain;
    chain.end = floats;
    chain.bias = take(chain.end, BinaryOp::Add, &TailFinder::is_per_column);
    if (!take_quantizer(chain)) {
      take_residual_and_activation(chain);
      take_quantizer(chain);
      return chain;
    }
    // The next 8-bit operator may be an addition or an activation.
    Chain longer = chain;
    if (!take_dequantizer(longer)) return chain;
    take_residual_and_activation(longer);
    return take_quantizer(longer) ? longer : chain;
  }

  void take_residual_and_activation(Chain& chain) {
    chain.residual = take(chain.end, BinaryOp::Add, &TailFinder::is_whole);
    if (const Match found = match_activation(past_reshapes(chain.end)); found.end >= 0) {
      chain.tail.activation = found.activation;
      chain.end = found.end;
    }
  }

  bool take_quantizer(Chain& chain) const {
    ValueId x = past_reshapes(chain.end);
    Quantizer found;
    take_number(x, BinaryOp::Div, found.step);
    const Node* round = sole_reader(x);
    if (!round || !round->as<Unary>() || round->as<Unary>()->op != UnaryOp::Round) return false;
    x = round->outputs[0];
    take_number(x, BinaryOp::Add, found.zero);
    if (!take_number(x, BinaryOp::Max, found.low) || !take_number(x, BinaryOp::Min, found.high)) return false;
    x = cast_of(x);
    if (x < 0 || !is_byte(graph_.type(x).dtype) || !std::isnormal(found.step)) return false;
    for (const float value : {found.zero, found.low, found.high}) {
      if (!is_value_of(graph_.type(x).dtype, value)) return false;
    }
    chain.tail.quantizer = found;
    chain.end = x;
    return true;
  }

  /// Makes a round trip of the chain's quantiser.
  bool take_dequantizer(Chain& chain) const {
    ValueId x = cast_of(chain.end);
    if (x < 0 || graph_.type(x).dtype != DType::F32) return false;
    Dequantizer found;
    take_number(x, BinaryOp::Sub, found.zero);
    take_number(x, BinaryOp::Mul, found.scale);
    if (!is_value_of(graph_.type(chain.end).dtype, found.zero)) return false;
    chain.tail.round_trip = {*std::exchange(chain.tail.quantizer, {}), found};
    chain.end = x;
    return true;
  }

  bool is_per_column(ValueId operand, ValueId x) const {
    const Type& type = graph_.type(operand);
    return type.elements() == 1 ||
           (type.elements() == columns_ && type.shape.back() == columns_ && graph_.type(x).shape.back() == columns_);
  }

  bool is_whole(ValueId operand, ValueId x) const { return graph_.type(operand).shape == graph_.type(x).shape; }

  /// The result of the Cast that alone reads `x`, or -1.
  ValueId cast_of(ValueId x) const {
    const Node* node = sole_reader(x);
    return node && node->as<Cast>() ? node->outputs[0] : -1;
  }

  const Node* sole_reader(ValueId x) const {
    const std::vector<int>& readers = consumers_[x];
    return readers.size() == 1 && readers[0] != kGraphOutput ? &graph_.nodes[readers[0]] : nullptr;
  }

  ValueId past_reshapes(ValueId x) const {
    for (const Node* next = nullptr; (next = sole_reader(x)) && next->as<Reshape>(); x = next->outputs[0]) {
      if (graph_.type(next->outputs[0]).dtype != graph_.type(x).dtype) break;
    }
    return x;
  }

  /// The other operand, if `node` is `op` on `x` and keeps its shape; or else -1.
  ValueId partner(const Node* node, BinaryOp op, ValueId x) const {
    const Binary* binary = node ? node->as<Binary>() : nullptr;
    if (!binary || binary->op != op || graph_.type(node->outputs[0]).shape != graph_.type(x).shape) return -1;
    if (node->inputs[0] == x) return node->inputs[1];
    const bool commutes = op == BinaryOp::Add || op == BinaryOp::Mul || op == BinaryOp::Min || op == BinaryOp::Max;
    return commutes && node->inputs[1] == x ? node->inputs[0] : -1;
  }

  std::optional<float> number(ValueId x) const { return x < 0 ? std::nullopt : number_in(graph_.values[x].constant); }

  /// Moves `x` past `node`, if that is `op` with a number.
  bool take_number(ValueId& x, const Node* node, BinaryOp op, float& field) const {
    const std::optional<float> value = number(partner(node, op, x));
    if (!value) return false;
    field = *value;
    x = node->outputs[0];
    return true;
  }
  bool take_number(ValueId& x, BinaryOp op, float& field) const { return take_number(x, sole_reader(x), op, field); }

  /// Moves `end` past an `op` whose other operand fits, and returns that operand. A sum of two kernels goes to one.
  ValueId take(ValueId& end, BinaryOp op, bool (TailFinder::*fits)(ValueId operand, ValueId x) const) {
    const ValueId x = past_reshapes(end);
    const Node* node = sole_reader(x);
    const ValueId operand = partner(node, op, x);
    if (operand < 0 || !(this->*fits)(operand, x) || !taken_.insert(node).second) return -1;
    end = node->outputs[0];
    return operand;
  }

  static Match match_function(const Node* node) {
    using enum Activation::Function;
    const Unary* unary = node->as<Unary>();
    if (!unary) return {};
    switch (unary->op) {
      case UnaryOp::Relu: return {{.low = 0}, node->outputs[0]};
      case UnaryOp::Sigmoid: return {{Sigmoid}, node->outputs[0]};
      case UnaryOp::Tanh: return {{Tanh}, node->outputs[0]};
      case UnaryOp::Gelu: return {{Gelu}, node->outputs[0]};
      case UnaryOp::GeluTanh: return {{GeluTanh}, node->outputs[0]};
      default: return {};
    }
  }

  /// Any of a factor, a term and two bounds, in that order, starting with `node`.
  Match match_clamped_line(const Node* node, ValueId x) const {
    Match match;
    auto step = [&](BinaryOp op, float& field) {
      if (!take_number(x, node, op, field)) return;
      match.end = x;
      node = sole_reader(x);
    };
    step(BinaryOp::Mul, match.activation.scale);
    step(BinaryOp::Add, match.activation.shift);
    step(BinaryOp::Max, match.activation.low);
    step(BinaryOp::Min, match.activation.high);
    if (match.activation.low == Activation{}.low && number(partner(node, BinaryOp::Max, x)) <= match.activation.high) {
      step(BinaryOp::Max, match.activation.low);
    }
    return match;
  }

  Match match_ungated(const Node* node, ValueId x) const {
    const Match function = match_function(node);
    return function.end >= 0 ? function : match_clamped_line(node, x);
  }

  /// Select(x < 0, x * slope, x)
  Match match_leaky(const Node& select, ValueId x) const {
    if (!select.as<Select>() || select.inputs[2] != x) return {};
    if (sole_reader(select.inputs[0]) != &select || sole_reader(select.inputs[1]) != &select) return {};
    const std::optional<float> slope = number(partner(graph_.producer(select.inputs[1]), BinaryOp::Mul, x));
    if (!slope || number(partner(graph_.producer(select.inputs[0]), BinaryOp::Less, x)) != 0) return {};
    return {{.function = Activation::Function::Leaky, .slope = *slope}, select.outputs[0]};
  }

  Match match_activation(ValueId x) const {
    const std::vector<int>& readers = consumers_[x];
    if (readers.empty() || readers.back() == kGraphOutput) return {};
    const Node& first = graph_.nodes[readers.front()];
    const Node& last = graph_.nodes[readers.back()];
    if (readers.size() == 1) return match_ungated(&first, x);
    if (readers.size() == 3) return match_leaky(last, x);
    Match gate = readers.size() == 2 ? match_ungated(&first, x) : Match();
    if (gate.end < 0 || sole_reader(gate.end) != &last || partner(&last, BinaryOp::Mul, x) != gate.end) return {};
    gate.activation.gated = true;
    return {gate.activation, last.outputs[0]};
  }

  const Graph& graph_;
  const std::vector<std::vector<int>>& consumers_;
  std::set<const Node*> taken_;
  Size columns_;  // of the kernel at hand
};

/// The origins of the nodes from a chain's kernel to its end.
std::vector<int> origins_of(const Graph& graph, const Chain& chain, const std::vector<std::vector<int>>& consumers) {
  std::set<int> origins(chain.kernel->origins.begin(), chain.kernel->origins.end());
  for (ValueId x = chain.kernel->outputs[0]; x != chain.end;) {
    const Node& next = graph.nodes[consumers[x].front()];
    origins.insert(next.origins.begin(), next.origins.end());
    x = next.outputs[0];
  }
  return {origins.begin(), origins.end()};
}

/// A quantised model's bias is a whole number of its sums' units. Added to them, it needs no rounding. Null otherwise.
Var in_units(Var bias, Var scale) {
  const Var ratio = bias / scale;
  if (!ratio.constant()) return {};
  const Tensor units = ratio.constant()->tensor();
  const bool whole = std::ranges::all_of(units.values<const float>(), [](float count) {
    return std::abs(count) < 0x1p30F && std::abs(count - std::round(count)) <= std::abs(count) * 0x1p-22F;
  });
  return whole ? ops::cast(ops::unary(UnaryOp::Round, ratio), DType::I32) : Var();
}

Var add_with_tail(const Graph& graph, const Chain& chain, const std::vector<Var>& mapped) {
  const Shape& shape = graph.type(chain.kernel->outputs[0]).shape;
  std::vector<Var> inputs;
  for (const ValueId input : chain.kernel->inputs) inputs.push_back(mapped[input]);
  TunedKernel kernel = *chain.kernel->as<Tuned>()->kernel;
  Tail& tail = *tail_of(kernel) = chain.tail;
  // A quantiser that follows at once need not divide.
  const bool at_once = tail.quantizer && chain.residual < 0 && tail.activation == Activation{};
  Quantizer* first = tail.round_trip ? &tail.round_trip->down : at_once ? &*tail.quantizer : nullptr;
  const float step = first ? std::exchange(first->step, 1) : 1;
  auto listed = [&](ValueId x) { return x < 0 ? Var() : ops::reshape(mapped[x], {graph.type(x).elements()}); };
  Var offset = listed(chain.offset);
  const Var scale = listed(chain.scale);
  Var bias = listed(chain.bias);
  if (const Var units = first && bias && !offset ? in_units(bias, scale) : Var()) {
    offset = units;
    bias = {};
  }
  auto add_per_column = [&](Var values, float divisor) {
    if (values) inputs.push_back(ops::broadcast_to(divisor == 1 ? values : values / divisor, {shape.back()}));
    return static_cast<bool>(values);
  };
  tail.offset = add_per_column(offset, 1);
  tail.scale = add_per_column(scale, step);
  tail.bias = add_per_column(bias, step);
  tail.residual = chain.residual >= 0;
  if (tail.residual) {
    const auto source = tail.scale ? as_dequantized(mapped[chain.residual]) : std::nullopt;
    if (source) tail.residual_bytes = source->levels;
    inputs.push_back(source ? source->bytes : mapped[chain.residual]);
  }
  return add_tuned(std::move(kernel), inputs, {graph.type(chain.end).dtype, shape});
}

}  // namespace

std::optional<DequantizedBytes> as_dequantized(Var x) {
  Dequantizer levels;
  auto undo = [&](BinaryOp op, float& field) {
    const auto* binary = x.made_by<Binary>();
    const std::optional<float> value = binary && binary->op == op ? number_in(x.operand(1).constant()) : std::nullopt;
    if (!value) return;
    field = *value;
    x = x.operand(0);
  };
  if (x.dtype() != DType::F32) return {};
  undo(BinaryOp::Mul, levels.scale);
  undo(BinaryOp::Sub, levels.zero);
  if (!x.made_by<Cast>()) return {};
  const Var bytes = x.operand(0);
  if (!is_byte(bytes.dtype()) || !is_value_of(bytes.dtype(), levels.zero) || std::isinf(levels.scale)) return {};
  levels.is_signed = is_signed(bytes.dtype());
  return DequantizedBytes{bytes, levels};
}

Graph attach_tails(const Graph& graph, const PassContext& context) {
  const std::vector<std::vector<int>> consumers = consumers_of(graph);
  TailFinder finder(graph, consumers);
  std::map<ValueId, Chain> chains;  // by their ends, where all their operands exist
  // The later of two kernels gets their sum, so that the order of the work stays.
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!node->as<Tuned>() || !tail_of(*node->as<Tuned>()->kernel)) continue;
    const Chain chain = finder.find(*node);
    if (chain.end != node->outputs[0]) chains[chain.end] = chain;
  }
  std::vector<Var> mapped(graph.values.size());
  return rewrite(graph, context, [&](Builder& builder, const Node& node, std::span<const Var> inputs) -> Replacement {
    for (size_t i = 0; i < inputs.size(); ++i) mapped[node.inputs[i]] = inputs[i];
    const auto found = chains.find(node.outputs[0]);
    if (found == chains.end()) return {};
    builder.set_origins(origins_of(graph, found->second, consumers));
    return replace_with(add_with_tail(graph, found->second, mapped));
  });
}

}  // namespace jumar::tuning
