#include "runtime/plan/place/boundary.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "hal/device/layout.hpp"
#include "runtime/ir/ops.hpp"
#include "runtime/slice/slice.hpp"

namespace jumar {
namespace {

/// A slice with no outputs was cut at once, because the host needs the contents of an input that it cannot read. This
/// makes the slice hand on readable copies of such inputs.
void reveal_inputs(TracedSlice& slice, const Boundary& asked, const Symbols& symbols) {
  Graph& graph = slice.graph;
  const int inputs = static_cast<int>(graph.inputs.size());
  for (Continuation& next : slice.routing.next) {
    for (int& slot : next.inputs) {
      const ValueId input = graph.inputs[slot];
      if (asked.input(slot).is_plain() || symbols.hint(graph.type(input).bytes()) > kMaxDecidingBytes) continue;
      slot = inputs + static_cast<int>(graph.outputs.size());
      graph.outputs.push_back(input);
    }
  }
}

/// A Concat spells its parts' sizes alike, by a Reshape where only a guard makes them equal. If `output` starts with
/// such a Reshape, and that is all that reads `input`, the input takes its spelling and its place.
void skip_respelling(Graph& graph, ValueId input, ValueId output, Symbols& symbols) {
  const Node* reshape = graph.producer(output);
  if (reshape == nullptr || !reshape->as<Concat>()) return;
  while (reshape != nullptr && is_any<Concat, View>(reshape->op)) reshape = graph.producer(reshape->inputs[0]);
  if (reshape == nullptr || !reshape->as<Reshape>() || reshape->inputs[0] != input) return;
  const Type respelled = graph.type(reshape->outputs[0]);
  Type& type = graph.values[input].type;
  const auto depends_on_spelling = [&](const Node& node) {
    return !node.as<Reshape>() && std::ranges::count(node.inputs, input) > 0;
  };
  const auto is_equal = [&](const Size& a, const Size& b) { return symbols.equal(a, b); };
  if (type.dtype != respelled.dtype || std::ranges::any_of(graph.nodes, depends_on_spelling) ||
      !std::ranges::equal(type.shape, respelled.shape, is_equal)) {
    return;
  }
  type = respelled;
  for (Node& node : graph.nodes) std::ranges::replace(node.inputs, reshape->outputs[0], input);
}

/// The first row of `part` in `whole`, if `part` is a slice of it along `axis` alone.
std::optional<Size> first_row_in(const Graph& graph, ValueId whole, ValueId part, int axis) {
  const Node* node = graph.producer(part);
  if (node == nullptr || !node->as<View>() || node->inputs[0] != whole) return std::nullopt;
  const View& view = *node->as<View>();
  const Shape& shape = graph.type(part).shape;
  if (shape.size() != view.start.size()) return std::nullopt;
  for (int other = 0; other < std::ssize(shape); ++other) {
    if (view.source[other] != other || view.step[other] != 1) return std::nullopt;
    if (other != axis && shape[other] != graph.type(whole).shape[other]) return std::nullopt;
  }
  return view.start[axis];
}

/// An output that is an input with new rows, which follow the input's own or take the place of some.
struct RowUpdate {
  int axis = 0;
  /// A Concat of the input's first rows and the new ones. Any rows of the output behind those are the input's.
  ValueId through_new_rows = -1;
};

/// Finds Concat(input or its first rows, new rows), alone or in a further Concat with the rows of the input that
/// follow.
std::optional<RowUpdate> find_row_update(const Graph& graph, ValueId input, ValueId output, Symbols& symbols) {
  const Node* last = graph.producer(output);
  if (last == nullptr || !last->as<Concat>()) return std::nullopt;
  const int axis = last->as<Concat>()->axis;
  if (last->inputs[0] == input) return RowUpdate{axis, output};

  const auto rows_of = [&](ValueId value) { return graph.type(value).shape[axis]; };
  const auto starts_as_input = [&](const Node* node) {
    return node != nullptr && node->as<Concat>() && node->as<Concat>()->axis == axis &&
           first_row_in(graph, input, node->inputs[0], axis) == Size(0);
  };
  if (starts_as_input(last) && symbols.less_or_equal(rows_of(input), rows_of(output))) return RowUpdate{axis, output};
  const ValueId front = last->inputs[0];
  if (last->inputs.size() != 2 || !starts_as_input(graph.producer(front))) return std::nullopt;
  const std::optional<Size> rest = first_row_in(graph, input, last->inputs[1], axis);
  if (rest && symbols.equal(*rest, rows_of(front)) && symbols.equal(rows_of(output), rows_of(input))) {
    return RowUpdate{axis, front};
  }
  return std::nullopt;
}

/// Whether each row along `axis` can be written on its own.
bool has_separate_rows(Type type, int axis, bool has_device) {
  type.shape[axis] = 1;
  return bits_of(type.dtype) % 8 == 0 && (!has_device || type.bytes().divided_exactly(hal::kAlignment));
}

/// Whether a value that only later slices read should wait for them on the device. One that may decide a shape stays
/// where the host can read it, and so does one that the host has computed.
bool waits_on_device(const Graph& graph, ValueId value, const Symbols& symbols) {
  const Type& type = graph.type(value);
  const Node* producer = graph.producer(value);
  if (type.boxed() || !is_float(type.dtype) || producer == nullptr || producer->as<HostCall>()) return false;
  return symbols.hint(type.bytes()) > kMaxDecidingBytes;
}

/// Copies a graph, with views between the stored and the logical order of axes.
class Reorderer {
 public:
  explicit Reorderer(Graph& graph) : graph_(graph), renamed_(graph.values.size()) {
    std::iota(renamed_.begin(), renamed_.end(), 0);
  }

  void reorder(const Boundary& boundary) {
    std::map<ValueId, int> appended;  // to the output that each becomes
    for (int output = 0; output < std::ssize(graph_.outputs); ++output) {
      if (boundary.outputs[output].leading_axis != 0) appended.emplace(graph_.outputs[output], output);
    }
    std::vector<Node> nodes = std::exchange(graph_.nodes, {});
    for (size_t index = 0; index < graph_.inputs.size(); ++index) {
      const ValueId input = graph_.inputs[index];
      const int axis = boundary.inputs[index].leading_axis;
      if (axis != 0) renamed_[input] = move_axis(add(Reshape{}, {input}, with_axis_moved(input, axis, 0)), 0, axis);
    }
    std::map<int, ValueId> stored_outputs;
    for (Node& node : nodes) {
      for (ValueId& input : node.inputs) input = renamed_[input];
      origins_ = node.origins;
      const auto found = node.outputs.empty() ? appended.end() : appended.find(node.outputs[0]);
      if (found == appended.end()) {
        add(std::move(node));
      } else {
        stored_outputs[found->second] = append_rows(node);
      }
    }
    for (ValueId& output : graph_.outputs) output = renamed_[output];
    for (const auto& [output, value] : stored_outputs) graph_.outputs[output] = value;
  }

 private:
  template <class T>
  static std::vector<T> moved(std::vector<T> items, int from, int to) {
    const T item = items[from];
    items.erase(items.begin() + from);
    items.insert(items.begin() + to, item);
    return items;
  }

  Type with_axis_moved(ValueId value, int from, int to) const {
    return {graph_.type(value).dtype, moved(graph_.type(value).shape, from, to)};
  }

  void add(Node node) {
    for (const ValueId output : node.outputs) graph_.values[output].producer = static_cast<int>(graph_.nodes.size());
    graph_.nodes.push_back(std::move(node));
  }

  ValueId add(Op op, std::vector<ValueId> inputs, Type type) {
    const auto output = static_cast<ValueId>(graph_.values.size());
    graph_.values.push_back({std::move(type)});
    add({std::move(op), std::move(inputs), {output}, origins_});
    return output;
  }

  ValueId move_axis(ValueId value, int from, int to) {
    const size_t rank = graph_.type(value).shape.size();
    std::vector<int> axes(rank);
    std::iota(axes.begin(), axes.end(), 0);
    return add(View{moved(axes, from, to), Dims(rank, 1), Shape(rank)}, {value}, with_axis_moved(value, from, to));
  }

  /// Returns the stored bytes, under the logical shape.
  ValueId append_rows(const Node& concat) {
    const int axis = concat.as<Concat>()->axis;
    const ValueId logical = concat.outputs[0];
    std::vector<ValueId> parts;
    for (const ValueId part : concat.inputs) parts.push_back(move_axis(part, axis, 0));
    const ValueId stored = add(Concat{0}, std::move(parts), with_axis_moved(logical, axis, 0));
    renamed_[logical] = move_axis(stored, 0, axis);
    return add(Reshape{}, {stored}, graph_.type(logical));
  }

  Graph& graph_;
  std::vector<ValueId> renamed_;
  std::vector<int> origins_;
};

/// Views that undo each other vanish, which leaves a stored input as the first part of its Concat.
Graph compose_views(const Graph& graph, const PassContext& context) {
  return rewrite(graph, context,
                 [&](Builder&, const Node& node, std::span<const Var> inputs) -> std::optional<std::vector<Var>> {
                   if (!node.as<View>()) return std::nullopt;
                   return std::vector{ops::view(inputs[0], *node.as<View>(), graph.type(node.outputs[0]).shape)};
                 });
}

}  // namespace

Boundary fit_to_boundary(TracedSlice& slice, const Boundary& asked, bool has_device, const PassContext& context) {
  Graph& graph = slice.graph;
  if (graph.outputs.empty()) reveal_inputs(slice, asked, context.symbols);
  const auto side_for = [&](const Placement& placement, ValueId value) {
    return has_device && !graph.type(value).boxed() ? placement.side : Side::Host;
  };
  Boundary boundary{.outputs = std::vector<Placement>(graph.outputs.size())};
  for (size_t index = 0; index < graph.inputs.size(); ++index) {
    boundary.inputs.push_back({side_for(asked.input(index), graph.inputs[index]), asked.input(index).leading_axis});
  }
  for (size_t index = 0; has_device && index < graph.outputs.size(); ++index) {
    // The region's own results get their placements below.
    if (waits_on_device(graph, graph.outputs[index], context.symbols)) boundary.outputs[index].side = Side::Device;
  }
  const std::vector<ValueId> whole_outputs = graph.outputs;
  for (const Routing::Result& result : slice.routing.results) {
    const size_t index = result.slot - graph.inputs.size();
    const ValueId value = graph.outputs[index];
    const int source = asked.output(result.output).grows_from;
    Placement& output = boundary.outputs[index];
    output = {side_for(asked.output(result.output), value)};
    if (source < 0) continue;
    skip_respelling(graph, graph.inputs[source], value, context.symbols);
    const std::optional<RowUpdate> update = find_row_update(graph, graph.inputs[source], value, context.symbols);
    if (!update || !has_separate_rows(graph.type(value), update->axis, has_device)) continue;
    const int axis = update->axis;
    output.leading_axis = product(std::span(graph.type(value).shape).first(axis)) == 1 ? 0 : axis;
    // An input that is stored otherwise is reordered by this plan, and grows in place from the next request on.
    if (!asked.input(source).movable && asked.input(source).leading_axis != output.leading_axis) continue;
    boundary.inputs[source] = {output.side, output.leading_axis, true};
    output.grows_from = source;
    // The output's buffer starts with the input's bytes, so the rows behind the new ones are there already.
    graph.outputs[index] = update->through_new_rows;
  }
  const auto is_reordered = [](const Placement& placement) { return placement.leading_axis != 0; };
  if (std::ranges::any_of(boundary.inputs, is_reordered) || std::ranges::any_of(boundary.outputs, is_reordered) ||
      graph.outputs != whole_outputs) {
    Reorderer(graph).reorder(boundary);
    graph = compose_views(graph, context);
  }
  return boundary;
}

}  // namespace jumar
