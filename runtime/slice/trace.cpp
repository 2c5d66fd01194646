#include <fmt/format.h>

#include "messages/values/fail.hpp"
#include "runtime/ir/ops.hpp"
#include "runtime/slice/cut.hpp"
#include "runtime/slice/region.hpp"

namespace jumar {
namespace {

using NamedSizes = std::map<std::pair<std::string, int64_t>, Size>;

/// Sizes that the model does not fix become symbols. Sizes with the same name share a symbol only if this request gives
/// them the same value, because exporters reuse names loosely. A request that gives them two values compiles again.
Type type_of(const frontend::SourceValue& declared, const Value& value, Symbols& symbols, NamedSizes& named) {
  if (value.kind == ValueKind::Map) return {value.items[1].tensor.dtype(), {}, value.kind};
  if (value.kind != ValueKind::Tensor) {
    const bool has_tensor = !value.items.empty() && value.items[0].kind == ValueKind::Tensor;
    return {has_tensor ? value.items[0].tensor.dtype() : declared.type.dtype, {}, value.kind};
  }
  Type type{value.tensor.dtype()};
  if (is_scalar_as_list(declared.type, value.tensor)) return {type.dtype, {1}};
  const bool has_shape = declared.type.kind == ValueKind::Tensor && declared.type.shape;
  for (int axis = 0; axis < value.tensor.rank(); ++axis) {
    const int64_t size = value.tensor.shape()[axis];
    const frontend::SourceDim dim = has_shape ? (*declared.type.shape)[axis] : frontend::SourceDim();
    if (dim.size >= 0) {
      type.shape.emplace_back(size);
    } else if (dim.symbol.empty()) {
      type.shape.push_back(symbols.add(fmt::format("{}.{}", declared.name, axis), size));
    } else {
      const auto [entry, is_new] = named.try_emplace({dim.symbol, size});
      if (is_new) entry->second = symbols.add(dim.symbol, size);
      type.shape.push_back(entry->second);
    }
  }
  return type;
}

/// Compiled ahead without the contents that it needs, a slice may compute nothing and lead back to its own region. Its
/// plan would then serve that region too, for ever. An unused value gives the continuation a key of its own, so that it
/// is compiled with the contents.
void keep_from_looping(TracedSlice& slice, const Region& region) {
  if (!slice.graph.outputs.empty()) return;
  for (Continuation& next : slice.routing.next) {
    if (next.region.key != region.key) continue;
    auto graph = std::make_shared<frontend::SourceGraph>(*next.region.graph);
    graph->values.push_back({.name = "<unused>"});
    next.region = region_of(std::move(graph));
  }
}

}  // namespace

TracedSlice trace(const Region& region, std::span<const Value> inputs, const PassContext& context,
                  HalfArithmetic halves) {
  const frontend::SourceGraph& source = *region.graph;
  JUMAR_ASSERT(inputs.size() == source.inputs.size() && context.symbols.hints().empty());
  Builder builder(context, std::make_shared<std::vector<Origin>>());
  Tracer tracer(builder, false, halves);
  TracedSlice slice;
  slice.inputs.resize(inputs.size());
  NamedSizes named;
  Tracer::Ids ids;
  for (int i = 0; i < inputs.size(); ++i) {
    const frontend::SourceValue& declared = source.values[source.inputs[i]];
    check_input(declared, inputs[i]);
    const bool boxed_optional = inputs[i].kind == ValueKind::Optional;
    Signature::Input& input = slice.inputs[i];
    input.name = declared.name;
    input.filled = boxed_optional && !inputs[i].items.empty();
    const Value& value = input.filled ? inputs[i].items[0] : inputs[i];
    input.type = type_of(declared, value, context.symbols, named);

    const Type optional{input.type.dtype, {}, ValueKind::Optional};
    Var x = builder.input(boxed_optional ? optional : input.type);
    if (input.filled) x = ops::host_call(builder, "OptionalValue", {}, {x}, {input.type})[0];
    if (value.kind == ValueKind::Tensor) tracer.contents().add_input(x, value.tensor, input);
    // Lowerings learn whether an optional is filled from the node that makes it.
    if (boxed_optional || declared.type.kind == ValueKind::Optional) {
      x = ops::host_call(builder, "Optional", {},
                         value.kind == ValueKind::Optional ? std::vector<Var>() : std::vector{x}, {optional})[0];
    }
    ids.push_back(tracer.add({.var = x, .name = declared.name, .slot = i, .widened_from = declared.widened_from}));
  }
  const Tracer::Ids outputs = tracer.round_outputs(tracer.inline_graph(region.graph, ids));
  Cut division = cut(tracer, outputs, static_cast<int>(inputs.size()));
  slice.routing = std::move(division.routing);
  slice.graph = builder.finish(division.outputs);
  if (tracer.has_widened()) slice.graph = move_in_16_bits(slice.graph, tracer.half_constants(), context);
  keep_from_looping(slice, region);
  return slice;
}

}  // namespace jumar
