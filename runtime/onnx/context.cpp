#include "runtime/onnx/context.hpp"

#include <algorithm>

#include "runtime/onnx/dtype_code.hpp"

namespace jumar::frontend {

Context::Context(const SourceNode& node, std::span<const Var> inputs, Builder& builder, Contents& contents)
    : node_(node), inputs_(inputs), builder_(builder), contents_(contents), inputs_read_(inputs.size()) {}

Var Context::input(size_t index) {
  const Var x = optional_input(index);
  require(static_cast<bool>(x), "input {} is missing", index);
  return x;
}

Var Context::optional_input(size_t index) {
  const Var x = any_input(index);
  require(!x || x.type().kind == ValueKind::Tensor, "input {} must be a tensor", index);
  return x;
}

Var Context::any_input(size_t index) {
  if (index >= inputs_.size()) return {};
  inputs_read_[index] = true;
  return inputs_[index];
}

std::vector<Var> Context::inputs() {
  std::vector<Var> all = {input(0)};
  for (size_t i = 1; i < inputs_.size(); ++i) all.push_back(input(i));
  return all;
}

template <class T>
const T& Context::attribute(std::string_view name, std::string_view expected) {
  const auto found = op().attributes.find(name);
  require(found != op().attributes.end(), "the attribute '{}' is missing", name);
  const T* value = std::get_if<T>(&found->second);
  require(value != nullptr, "the attribute '{}' must be {}", name, expected);
  read_.emplace_back(found->first);
  return *value;
}

int64_t Context::integer(std::string_view name) { return attribute<int64_t>(name, "an integer"); }
float Context::real(std::string_view name) { return attribute<float>(name, "a float"); }
const std::string& Context::text(std::string_view name) { return attribute<std::string>(name, "a string"); }
const Tensor& Context::tensor(std::string_view name) { return attribute<Tensor>(name, "a tensor"); }

std::string Context::text(std::string_view name, std::string_view fallback) {
  return has(name) ? text(name) : std::string(fallback);
}

int Context::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  if (!has(name)) return 0;
  const auto* found = std::ranges::find(choices, text(name));
  if (found != choices.end()) return static_cast<int>(found - choices.begin());
  std::string list;
  for (const std::string_view choice : choices) list.append(list.empty() ? "" : ", ").append(choice);
  fail(ErrorCode::InvalidModel, "the attribute '{}' is '{}', but must be one of: {}", name, text(name), list);
}

DType Context::dtype(std::string_view name) { return dtype_from_code(integer(name)); }
DType Context::dtype(std::string_view name, DType fallback) { return integer(name, 0) == 0 ? fallback : dtype(name); }

const Dims& Context::integers(std::string_view name) {
  static const Dims none;
  return has(name) ? attribute<Dims>(name, "a list of integers") : none;
}

std::vector<float> Context::reals(std::string_view name) {
  return has(name) ? attribute<std::vector<float>>(name, "a list of floats") : std::vector<float>();
}

const std::vector<std::string>& Context::texts(std::string_view name) {
  static const std::vector<std::string> none;
  return has(name) ? attribute<std::vector<std::string>>(name, "a list of strings") : none;
}

Attributes Context::attributes(std::initializer_list<std::string_view> names) {
  Attributes chosen;
  for (const std::string_view name : names) {
    const auto found = op().attributes.find(name);
    if (found == op().attributes.end()) continue;
    chosen.insert(*found);
    read_.emplace_back(found->first);
  }
  return chosen;
}

const Attributes& Context::all_attributes() {
  for (const auto& [name, value] : op().attributes) read_.emplace_back(name);
  return op().attributes;
}

std::vector<Size> Context::sizes(Var x) {
  require(is_integer(x.dtype()) || x.dtype() == DType::Bool, "{} must hold integers", x.type().describe());
  return contents_.sizes(x);
}

Size Context::size(Var x) {
  const std::vector<Size> values = sizes(x);
  require(values.size() == 1, "{} must have one element", x.type().describe());
  return values[0];
}

Dims Context::pinned(Var x) {
  Dims values;
  for (const Size& value : sizes(x)) values.push_back(symbols().pin(value));
  return values;
}

void Context::check_all_read() const {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    require(!inputs_[i] || inputs_read_[i], "{} of opset {} has no input {}", op().op_type, opset(), i);
  }
  const auto check = [&](const std::string& name) {
    // ONNX reserves names that start with "__" for tools' own notes. In the oldest opsets, `consumed_inputs` is a hint
    // for memory reuse.
    const bool inert = name.starts_with("__") || name == "consumed_inputs";
    require(inert || std::ranges::count(read_, name) > 0, "{} of opset {} has no use for the attribute '{}'",
            op().op_type, opset(), name);
  };
  for (const auto& [name, value] : op().attributes) check(name);
  for (const auto& [name, body] : op().bodies) check(name);
}

}  // namespace jumar::frontend
