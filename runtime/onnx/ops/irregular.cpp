#include "runtime/onnx/ops/irregular.hpp"

namespace jumar::frontend {
namespace {

class ContentsOf final : public Contents {
 public:
  explicit ContentsOf(Context& node) : node_(node) {}
  std::vector<Size> sizes(Var x) override { return node_.sizes(x); }
  Tensor tensor(Var x) override { return node_.contents(x); }

 private:
  Context& node_;
};

}  // namespace

void add_irregular_operators(Registry& registry) {
  for (const auto add : {add_sequences, add_text, add_selections, add_sampling, add_signals, add_random,
                         add_recurrences, add_optimizers, add_ml_features, add_ml_models, add_ml_trees,
                         add_microsoft_attention, add_microsoft_fusions, add_microsoft_quantized}) {
    add(registry);
  }
}

std::vector<Var> apply_all(Context& node, const std::string& op_type, const std::vector<Var>& inputs, size_t outputs,
                           Attributes attributes) {
  const Registry::Table& table = builtin_operators().table();
  const auto found = table.find(op_type);
  if (found == table.end()) fail(ErrorCode::Unsupported, "{} cannot be part of {}", op_type, node.op().op_type);
  SourceOperator op{.op_type = op_type, .opset = kNewestOpset, .attributes = std::move(attributes)};
  op.definition = found->second;
  const SourceNode step{std::make_shared<const SourceOperator>(std::move(op)), std::vector<int>(inputs.size()),
                        std::vector<int>(outputs)};
  ContentsOf contents(node);
  // The first input's builder may be that of a loop's body.
  return std::get<std::vector<Var>>(lower(step, inputs, *inputs[0].builder, contents));
}

Var apply(Context& node, const std::string& op_type, const std::vector<Var>& inputs, Attributes attributes) {
  return apply_all(node, op_type, inputs, 1, std::move(attributes))[0];
}

Var host_call(Context& node, std::string name, const std::vector<Var>& inputs, Type output, Attributes attributes) {
  return ops::host_call(node.builder(), std::move(name), std::move(attributes), inputs, {std::move(output)})[0];
}

Type unsized(DType dtype) { return {.dtype = dtype, .sized = false}; }

Var with_rank(Var x, int rank, std::string_view what) {
  if (x) require(x.rank() == rank, "{} must have rank {}, not {}", what, rank, x.rank());
  return x;
}

Var with_dtype(Var x, DType dtype, std::string_view what) {
  if (x) require(x.dtype() == dtype, "{} must be {}, not {}", what, name_of(dtype), name_of(x.dtype()));
  return x;
}

Var with_shape(Var x, const Shape& shape, std::string_view what) {
  if (!x) return x;
  Symbols& symbols = x.builder->symbols();
  bool fits = x.rank() == shape.size();
  for (int axis = 0; fits && axis < x.rank(); ++axis) fits = symbols.equal(x.dim(axis), shape[axis]);
  if (!fits) {
    fail(ErrorCode::InvalidModel, "{} must have the shape {}, not {}", what, to_string(shape_of(symbols.hint(shape))),
         to_string(shape_of(symbols.hint(x.shape()))));
  }
  return ops::reshape(x, shape);
}

DType working_type(Var x) {
  require(is_float(x.dtype()), "{} must hold floats", x.type().describe());
  return x.dtype() == DType::F64 ? DType::F64 : DType::F32;
}

Var resized(Var x, int64_t axis, const Size& size) {
  Shape after(x.rank());
  after[ops::normalize_axis(axis, x.rank())] = size - x.dim(axis);
  return ops::pad(x, Shape(x.rank()), after, ops::scalar_like(x, 0));
}

Var plus(Var x, Var addend) { return addend ? x + addend : x; }

Var integers(Builder& builder, const Dims& values) {
  return builder.constant(Tensor::of({std::ssize(values)}, values));
}

void refuse_if(bool used, std::string_view what) {
  if (used) fail(ErrorCode::Unsupported, "{} is not supported", what);
}

}  // namespace jumar::frontend
