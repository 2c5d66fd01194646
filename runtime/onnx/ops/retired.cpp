#include "runtime/onnx/ops/apply.hpp"
#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/idioms.hpp"

// Operators that old models hold and ONNX Runtime still runs: experiments that ONNX withdrew, and com.microsoft
// operators that standard ones replaced.

namespace jumar::frontend {
namespace {

Var affine(Context& node) { return node.input(0) * node.real("alpha", 1) + node.real("beta", 0); }

Var scale(Context& node) { return node.input(0) * node.real("scale", 1); }

Var scaled_tanh(Context& node) {
  return ops::unary(UnaryOp::Tanh, node.input(0) * node.real("beta")) * node.real("alpha");
}

Var parametric_softplus(Context& node) {
  return ops::unary(UnaryOp::Softplus, node.input(0) * node.real("beta")) * node.real("alpha");
}

Var image_scaler(Context& node) {
  const Var scaled = with_rank(node.input(0), 4, "the image") * node.real("scale", 1);
  const std::vector<float> bias = node.reals("bias");
  if (bias.empty()) return scaled;
  require(node.symbols().equal(scaled.dim(1), std::ssize(bias)), "there must be one bias for each channel");
  return scaled + ops::cast(node.builder().constant(Tensor::of({std::ssize(bias), 1, 1}, bias)), scaled.dtype());
}

/// `border` is (left, top, right, bottom). `scale` is the result's (height, width), and overrides the last two.
Var crop(Context& node) {
  Var x = with_rank(node.input(0), 4, "the image");
  const Dims& border = node.integers("border");
  const Dims& extent = node.integers("scale");
  require(border.size() == 4 && (extent.empty() || extent.size() == 2), "'border' needs four numbers, and 'scale' two");
  for (const int axis : {2, 3}) {
    const int64_t before = border[3 - axis];
    const Size count = extent.empty() ? x.dim(axis) - before - border[5 - axis] : Size(extent[axis - 2]);
    require(before >= 0 && node.symbols().less_or_equal(0, count) &&
                node.symbols().less_or_equal(count + before, x.dim(axis)),
            "the crop does not lie inside the image");
    x = ops::slice(x, axis, before, count);
  }
  return x;
}

Var dynamic_slice(Context& node) {
  return apply(node, "Slice", {node.input(0), node.input(1), node.input(2), node.optional_input(3)});
}

/// The standard operator of the same name.
Var as_standard(Context& node) {
  std::vector<Var> inputs = {node.input(0)};
  for (size_t index = 1; index < node.input_count(); ++index) inputs.push_back(node.optional_input(index));
  return apply(node, node.op().op_type, inputs, node.all_attributes());
}

Var range(Context& node) {
  const Var delta = node.optional_input(2);
  return apply(node, "Range", {node.input(0), node.input(1), delta ? delta : ops::scalar_like(node.input(0), 1)});
}

Var expand_dims(Context& node) { return ops::unsqueeze(node.input(0), node.pinned(node.input(1))); }

}  // namespace

void add_retired(Registry& registry) {
  constexpr std::string_view kNote = "Not standard: an experiment that ONNX withdrew.";
  registry.add("Affine", 1, affine, kNote);
  registry.add("Crop", 1, crop, kNote);
  registry.add("DynamicSlice", 1, dynamic_slice, kNote);
  registry.add("ImageScaler", 1, image_scaler, kNote);
  registry.add("ParametricSoftplus", 1, parametric_softplus, kNote);
  registry.add("Scale", 1, scale, kNote);
  registry.add("ScaledTanh", 1, scaled_tanh, kNote);
  registry.add("com.microsoft.ExpandDims", 1, expand_dims);
  registry.add("com.microsoft.GatherND", 1, as_standard);
  registry.add("com.microsoft.GridSample", 1, as_standard);
  registry.add("com.microsoft.Range", 1, range);
  registry.add("com.microsoft.Trilu", 1, as_standard);
}

}  // namespace jumar::frontend
