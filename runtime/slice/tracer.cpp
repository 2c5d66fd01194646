#include "runtime/slice/tracer.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "messages/values/fail.hpp"
#include "messages/values/polynomial.hpp"
#include "runtime/slice/region.hpp"

namespace jumar {
namespace {

using frontend::kAbsent;

/// Sizes can double in length with each node. Past this, a cut starts again from plain symbols.
constexpr int64_t kMaxSizeWeight = 256;

/// A slice looks past this many deferred nodes for others that it can lower.
constexpr size_t kLookAhead = 256;
/// It looks further if at most this many nodes remain for each one that it has lowered. That keeps the time of all
/// slices together linear in the size of the model.
constexpr size_t kCopiesPerVisit = 8;

/// An error that already names its node.
struct NodeError : Error {
  explicit NodeError(const Error& error) : Error(error) {}
};

}  // namespace

int Tracer::add(Traced value) {
  values_.push_back(std::move(value));
  return static_cast<int>(values_.size()) - 1;
}

Tracer::Ids Tracer::add_all(const std::vector<Var>& vars) {
  Ids ids;
  for (const Var var : vars) ids.push_back(var ? add({var}) : kAbsent);
  return ids;
}

std::vector<Var> Tracer::vars(std::span<const int> ids) const {
  std::vector<Var> result;
  for (const int id : ids) result.push_back(id == kAbsent ? Var() : values_[id].var);
  return result;
}

Tracer::Ids Tracer::inline_graph(const GraphPtr& graph, const Ids& inputs, const Ids& captures) {
  ValueIds ids;
  for (size_t i = 0; i < std::min(inputs.size(), graph->inputs.size()); ++i) ids[graph->inputs[i]] = inputs[i];
  for (size_t i = 0; i < graph->captures.size(); ++i) ids[graph->captures[i]] = captures.at(i);
  return inline_nodes(graph, 0, std::move(ids), nullptr);
}

bool Tracer::is_stalled(size_t remaining) const {
  return deferred_.size() >= kLookAhead && remaining > std::max(kLookAhead, kCopiesPerVisit * visits_);
}

Tracer::Ids Tracer::inline_nodes(const GraphPtr& graph, size_t first, ValueIds ids, const SharedGraph& shared) {
  auto resolve = [&](Ids values) {
    for (int& value : values) {
      if (value == kAbsent) continue;
      const frontend::SourceValue& source = graph->values[value];
      int& id = ids.try_emplace(value, kAbsent).first->second;
      if (id == kAbsent && source.constant) {
        id = add({.var = builder_.constant(source.constant), .name = source.name, .widened_from = source.widened_from});
      }
      value = id;
    }
    return values;
  };
  for (size_t index = first; index < graph->nodes.size(); ++index) {
    const Node& source = graph->nodes[index];
    if (is_stalled(graph->nodes.size() - index)) {
      return defer(make_remainder(shared ? shared : share(region_of(graph)), index, ids),
                   fmt::format("node '{}' lies far behind others that wait for data", source.op->name));
    }
    Node node{source.op, resolve(source.inputs), source.outputs};
    for (const auto& [body, values] : source.captures) node.captures[body] = resolve(values);
    const Ids outputs = visit(node);
    for (size_t i = 0; i < source.outputs.size(); ++i) {
      if (source.outputs[i] == kAbsent) continue;
      if (i >= outputs.size() || outputs[i] == kAbsent) {
        throw NodeError({ErrorCode::InvalidModel, fmt::format("{}: it has no output {}", describe(node), i)});
      }
      ids[source.outputs[i]] = outputs[i];
      if (values_[outputs[i]].name.empty()) values_[outputs[i]].name = graph->values[source.outputs[i]].name;
    }
  }
  return resolve(graph->outputs);
}

Tracer::Ids Tracer::visit(const Node& node) {
  const frontend::SourceOperator& op = *node.op;
  if (is_remainder(op)) {
    auto [first, ids] = resumption_of(node);
    return inline_nodes(op.function->body, first, std::move(ids), op.function);
  }
  if (auto reason = obstacle(node.inputs)) return defer(node, std::move(*reason));
  ++visits_;
  // A function's nodes do their work in the name of the node that called it.
  if (function_depth_ == 0) {
    std::vector<Origin>& origins = *builder_.origin_table();
    builder_.set_origins({static_cast<int>(origins.size())});
    origins.push_back({op.name, op.op_type == kIterate ? "Loop" : op.op_type});
  }
  contents_.begin_node(vars(node.inputs));
  try {
    if (op.definition || op.function) return lower_operator(node);
    if (op.op_type == "If") return lower_if(node);
    if (op.op_type == kIterate) return iterate(node);
    if (auto reason = obstacle(node.captures.contains("body") ? node.captures.at("body") : Ids())) {
      return defer(node, std::move(*reason));
    }
    if (op.op_type == "Loop") return lower_loop(node);
    return op.opset < 9 ? lower_batched_scan(node) : lower_scan(node);
  } catch (const NeedsData&) {
    return defer(node, fmt::format("node '{}' ({}) needs a value that is computed from data", op.name, op.op_type));
  } catch (const NodeError&) {
    throw;
  } catch (const Error& error) {
    throw NodeError(error.within(describe(node)));
  }
}

Tracer::Ids Tracer::lower_operator(const Node& node) {
  frontend::Lowered lowered = frontend::lower(node, rounded(node.inputs), builder_, contents_);
  if (auto* outputs = std::get_if<std::vector<Var>>(&lowered)) {
    if (std::optional<Ids> widened = lower_widened(node, *outputs)) return *widened;
    for (Var& output : *outputs) output = output ? contents_.collapse(output) : output;
    return add_all(*outputs);
  }
  ++function_depth_;
  try {
    Ids outputs = inline_graph(std::get<1>(lowered), node.inputs);
    --function_depth_;
    return outputs;
  } catch (const NodeError& error) {
    throw NodeError(error.within(describe(node)));
  }
}

Tracer::Ids Tracer::defer(Node node, std::string reason) {
  if (in_body_) throw NeedsData();
  for (int& output : node.outputs) output = output == kAbsent ? kAbsent : add({});
  deferred_.push_back({std::move(node), std::move(reason)});
  return deferred_.back().node.outputs;
}

std::optional<std::string> Tracer::obstacle(const Ids& inputs) const {
  for (const int id : inputs) {
    if (id == kAbsent) continue;
    const Var var = values_[id].var;
    const std::string& name = values_[id].name;
    if (!var) return "";
    if (var.type().kind != ValueKind::Tensor) continue;
    if (!var.type().sized) return fmt::format("the shape of '{}' depends on data", name);
    if (std::ranges::any_of(var.shape(), [](const Size& size) { return weight_of(size) > kMaxSizeWeight; })) {
      return fmt::format("the shape of '{}' has grown too intricate to follow", name);
    }
  }
  return {};
}

std::string Tracer::describe(const Node& node) const {
  std::string inputs;
  for (const int id : node.inputs) {
    if (id == kAbsent || !values_[id].var) continue;
    Type type = values_[id].var.type();
    if (values_[id].widened_from != DType::Undefined) type.dtype = values_[id].widened_from;
    type.shape = shape_of(builder_.symbols().hint(type.shape));
    inputs += (inputs.empty() ? " on " : ", ") + type.describe();
  }
  return fmt::format("node '{}' ({}{})", node.op->name, node.op->op_type == kIterate ? "Loop" : node.op->op_type,
                     inputs);
}

}  // namespace jumar
