#include <fmt/format.h>

#include <algorithm>

#include "runtime/ir/ops.hpp"
#include "runtime/onnx/registry.hpp"
#include "runtime/slice/tracer.hpp"

// How the tracer keeps a 16-bit value in F32. Each node is first lowered in the model's types, which checks them and
// gives its outputs' types. If it is then lowered again in F32, nothing reads the first result, and pruning drops it.

namespace jumar {

using frontend::kAbsent;

DType Tracer::half_type(int id) const {
  if (id == kAbsent) return DType::Undefined;
  const Traced& value = values_[id];
  const bool is_tensor = value.var && value.var.type().kind == ValueKind::Tensor;
  return is_tensor && is_half(value.var.dtype()) ? value.var.dtype() : value.widened_from;
}

std::vector<Var> Tracer::rounded(std::span<const int> ids) {
  std::vector<Var> result = vars(ids);
  for (size_t i = 0; i < ids.size(); ++i) {
    if (const DType dtype = half_type(ids[i]); dtype != DType::Undefined) result[i] = ops::cast(result[i], dtype);
  }
  return result;
}

int Tracer::widen(int id) {
  if (halves_ != HalfArithmetic::InF32 || half_type(id) == DType::Undefined) return id;
  const Traced& value = values_[id];
  if (value.widened_from != DType::Undefined || !value.var.type().sized) return id;
  has_widened_ = true;
  const Var wide = widen_before_views(value.var);
  if (wide.constant() && value.var.constant()) half_constants_.emplace(wide.constant()->key(), value.var.constant());
  return add({.var = wide, .name = value.name, .widened_from = value.var.dtype()});
}

int Tracer::add_like(Var var, int like) { return add({.var = var, .widened_from = values_[like].widened_from}); }

std::optional<Tracer::Ids> Tracer::lower_widened(const Node& node, const std::vector<Var>& outputs) {
  const auto has_half_type = [&](int id) { return half_type(id) != DType::Undefined; };
  const auto is_unrounded = [&](int id) { return id != kAbsent && values_[id].widened_from != DType::Undefined; };
  if (halves_ != HalfArithmetic::InF32) return std::nullopt;
  if (node.op->attributes.contains(kKeepsUnrounded) && node.op->op_type == "Cast" && !node.op->definition->custom) {
    const Var input = values_[node.inputs[0]].var;
    if (input.dtype() == DType::F32 && outputs.size() == 1 && is_half(outputs[0].dtype())) {
      return Ids{add({.var = input, .widened_from = outputs[0].dtype()})};
    }
  }
  if (std::ranges::none_of(node.inputs, has_half_type)) return std::nullopt;
  const Widen rule = widening_of(*node.op, !outputs.empty() && outputs[0] ? outputs[0].type() : Type());
  if (rule == Widen::Never) return std::nullopt;
  if (rule == Widen::IfUnrounded && std::ranges::none_of(node.inputs, is_unrounded)) return std::nullopt;

  Ids inputs;
  for (const int id : node.inputs) inputs.push_back(widen(id));
  const auto results = std::get<std::vector<Var>>(frontend::lower(node, vars(inputs), builder_, contents_));
  Ids ids = add_all(results);
  for (size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] == kAbsent || !outputs[i]) continue;
    if (is_half(outputs[i].dtype()) && results[i].dtype() == DType::F32)
      values_[ids[i]].widened_from = outputs[i].dtype();
    values_[ids[i]].var = contents_.collapse(results[i]);
  }
  return ids;
}

Tracer::Ids Tracer::round_outputs(Ids outputs) {
  for (int& id : outputs) {
    if (id == kAbsent || values_[id].widened_from == DType::Undefined) continue;
    const Traced& value = values_[id];
    if (value.var.type().sized) {
      builder_.set_origins(value.var.producer() ? value.var.producer()->origins : std::vector<int>());
      id = add({ops::cast(value.var, value.widened_from), value.name});
      continue;
    }
    // A cast needs a shape, so a further slice rounds this output.
    frontend::SourceOperator identity{.op_type = "Identity", .name = value.name, .opset = frontend::kNewestOpset};
    identity.definition = frontend::builtin_operators().table().at("Identity");
    const Node node{std::make_shared<const frontend::SourceOperator>(std::move(identity)), {id}, {0}};
    id = defer(node, fmt::format("the shape of '{}' depends on data", value.name))[0];
  }
  return outputs;
}

}  // namespace jumar
