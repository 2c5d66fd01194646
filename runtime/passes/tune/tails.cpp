#include <map>
#include <utility>

#include "runtime/ir/quantization.hpp"
#include "runtime/passes/epilogue/epilogue.hpp"
#include "runtime/passes/tune/passes.hpp"

// A Tuned kernel's tail is the part of its epilogue that it does while the sums are still in cache.

namespace jumar::tuning {
namespace {

/// A kernel's epilogue, read as a Tail. The operands are values of the old graph, and null where absent.
struct FoundTail {
  Epilogue epilogue;
  Tail tail;
  Var offset;
  Var scale;
  Var bias;
  Var residual;

  void take_residual_and_activation() {
    residual = epilogue.take_residual();
    tail.activation = epilogue.take_activation().value_or(Activation{});
  }

  bool take_quantizer() {
    tail.quantizer = epilogue.take_quantize();
    return tail.quantizer.has_value();
  }
};

FoundTail tail_of_floats(Epilogue epilogue) {
  FoundTail found{std::move(epilogue)};
  found.bias = found.epilogue.take_per_channel(BinaryOp::Add);
  found.take_residual_and_activation();
  return found;
}

/// The next 8-bit operator may be an addition or an activation. `found` ends with a quantiser.
FoundTail with_round_trip(const FoundTail& found) {
  FoundTail longer = found;
  const std::optional<Dequantizer> dequantizer = longer.epilogue.take_dequantize();
  if (!dequantizer || !found.tail.quantizer) return found;
  longer.tail.round_trip = {*found.tail.quantizer, *dequantizer};
  longer.take_residual_and_activation();
  return longer.take_quantizer() ? longer : found;
}

FoundTail tail_of_integers(Epilogue epilogue) {
  FoundTail integers{std::move(epilogue)};
  integers.offset = integers.epilogue.take_per_channel(BinaryOp::Add);

  // The kernels convert sums to floats only together with a scale.
  FoundTail found = integers;
  if (found.epilogue.take_cast_to(DType::F32)) found.scale = found.epilogue.take_per_channel(BinaryOp::Mul);
  if (!found.scale) return integers;
  found.bias = found.epilogue.take_per_channel(BinaryOp::Add);
  if (found.take_quantizer()) return with_round_trip(found);
  found.take_residual_and_activation();
  found.take_quantizer();
  return found;
}

/// Null for work that takes no tail.
Tail* tail_in(TunedKernel& kernel) {
  Tail* tail = nullptr;
  std::visit(
      [&](auto& work) {
        if constexpr (requires { work.tail; }) tail = &work.tail;
      },
      kernel.work);
  return tail;
}

bool takes_tail(const Node& node) {
  if (!node.as<Tuned>()) return false;
  return std::visit([](const auto& work) { return requires { work.tail; }; }, node.as<Tuned>()->kernel->work);
}

/// The quantiser that reads the scaled and biased sums directly, if there is one.
Quantizer* first_quantizer(Tail& tail) {
  if (tail.round_trip) return &tail.round_trip->down;
  const bool follows_at_once = tail.quantizer && !tail.residual && tail.activation == Activation{};
  return follows_at_once ? &*tail.quantizer : nullptr;
}

Var add_with_tail(const Node& product, const FoundTail& found, const Shape& shape, const std::vector<Var>& mapped) {
  std::vector<Var> inputs;
  for (const ValueId input : product.inputs) inputs.push_back(mapped[input]);
  TunedKernel kernel = *product.as<Tuned>()->kernel;
  Tail& tail = *tail_in(kernel);
  tail = found.tail;
  tail.residual = static_cast<bool>(found.residual);

  const auto as_list = [&](Var x) { return x ? ops::reshape(mapped[x.id], {x.type().elements()}) : Var(); };
  Var offset = as_list(found.offset);
  const Var scale = as_list(found.scale);
  Var bias = as_list(found.bias);
  // The first quantiser need not divide, if the scale and the bias are divided by its step beforehand.
  float step = 1;
  if (Quantizer* quantizer = first_quantizer(tail)) {
    step = std::exchange(quantizer->step, 1);
    if (bias && !offset) {
      offset = in_whole_units(bias, scale);
      if (offset) bias = {};
    }
  }

  const auto add_per_column = [&](Var values, float divisor) {
    inputs.push_back(ops::broadcast_to(divisor == 1 ? values : values / divisor, {shape.back()}));
  };
  tail.offset = static_cast<bool>(offset);
  tail.scale = static_cast<bool>(scale);
  tail.bias = static_cast<bool>(bias);
  if (offset) add_per_column(offset, 1);
  if (scale) add_per_column(scale, step);
  if (bias) add_per_column(bias, step);
  if (found.residual) {
    const Var residual = mapped[found.residual.id];
    const std::optional<DequantizedBytes> source = scale ? as_dequantized(residual) : std::nullopt;
    if (source) tail.residual_bytes = source->levels;
    inputs.push_back(source ? source->bytes : residual);
  }
  return add_tuned(std::move(kernel), inputs, {found.epilogue.end().dtype(), shape});
}

}  // namespace

Graph attach_tails(const Graph& graph, const PassContext& context) {
  EpilogueFinder finder(graph, {.through_reshapes = true});
  std::map<ValueId, FoundTail> tails;  // by their last values, where all their operands exist
  // Going backwards gives the sum of two kernels to the later one, so that the order of the work stays.
  for (int index = static_cast<int>(graph.nodes.size()) - 1; index >= 0; --index) {
    if (!takes_tail(graph.nodes[index])) continue;
    const Epilogue start = finder.after(index, -1);
    const FoundTail found = start.end().dtype() == DType::I32 ? tail_of_integers(start) : tail_of_floats(start);
    if (found.epilogue.nodes().size() == 1) continue;
    finder.claim(found.epilogue);
    tails.emplace(found.epilogue.end().id, found);
  }

  std::vector<Var> mapped(graph.values.size());
  return rewrite(graph, context, [&](Builder& builder, const Node& node, std::span<const Var> inputs) -> Replacement {
    for (size_t i = 0; i < inputs.size(); ++i) mapped[node.inputs[i]] = inputs[i];
    const auto entry = tails.find(node.outputs[0]);
    if (entry == tails.end()) return std::nullopt;
    const FoundTail& found = entry->second;
    const Node& product = graph.nodes[found.epilogue.nodes().front()];
    builder.set_origins(found.epilogue.origins());
    return replace_with(add_with_tail(product, found, graph.type(product.outputs[0]).shape, mapped));
  });
}

}  // namespace jumar::tuning
