#include "runtime/onnx/ops/convolutions.hpp"
#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/idioms.hpp"

// Sliding windows: convolutions and pooling.

namespace jumar::frontend {
namespace {

using namespace ops;

enum class AutoPad : uint8_t { NotSet, Valid, SameUpper, SameLower };

struct Geometry {
  Window window;
  Shape pads_after;
  Shape spans;  // of the dilated kernel
  AutoPad auto_pad;
};

bool pads_to_same_size(AutoPad auto_pad) { return auto_pad == AutoPad::SameUpper || auto_pad == AutoPad::SameLower; }

AutoPad auto_pad_of(Context& node) {
  if (node.text("auto_pad", "").empty()) return AutoPad::NotSet;  // some converters write the empty string
  return static_cast<AutoPad>(node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}));
}

/// The window with the pads that the node states; `auto_pad` is yet to be applied.
Geometry stated_geometry(Context& node, Var x, const Shape& kernel) {
  const size_t axes = kernel.size();
  require(axes > 0 && axes + 2 == x.rank(), "a kernel of {} axes does not fit an input of rank {}", axes, x.rank());
  const AutoPad auto_pad = auto_pad_of(node);
  Shape pads = shape_of(per_axis(node, "pads", 2 * axes, 0));
  if (auto_pad != AutoPad::NotSet) pads.assign(2 * axes, 0);
  const auto middle = pads.begin() + std::ssize(kernel);
  Geometry geometry{{per_axis(node, "strides", axes, 1), per_axis(node, "dilations", axes, 1), {pads.begin(), middle}},
                    {middle, pads.end()},
                    {},
                    auto_pad};
  for (size_t i = 0; i < axes; ++i) geometry.spans.push_back((kernel[i] - 1) * geometry.window.dilations[i] + 1);
  return geometry;
}

/// Shares `total` between both ends of an axis. If it is negative, all of it goes to the end.
void share_pads(Geometry& geometry, size_t axis, const Size& total) {
  const Size shared = max(total, 0);
  const Size before = geometry.auto_pad == AutoPad::SameUpper ? floor_div(shared, 2) : ceil_div(shared, 2);
  geometry.window.pads_before[axis] = before;
  geometry.pads_after[axis] = total - before;
}

/// How far `windows` windows reach past an axis of `x`, without any pad.
Size overhang(const Geometry& geometry, Var x, size_t axis, const Size& windows) {
  return (windows - 1) * geometry.window.strides[axis] + geometry.spans[axis] - x.shape()[axis + 2];
}

Geometry geometry_of(Context& node, Var x, const Shape& kernel) {
  Geometry geometry = stated_geometry(node, x, kernel);
  if (!pads_to_same_size(geometry.auto_pad)) return geometry;
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    const Size windows = ceil_div(x.shape()[axis + 2], geometry.window.strides[axis]);
    share_pads(geometry, axis, max(overhang(geometry, x, axis, windows), 0));
  }
  return geometry;
}

Shape kernel_of(Context& node, Var w) {
  const Shape kernel = sizes_between(w, 2, w.rank());
  const Dims& stated = node.integers("kernel_shape");
  bool agrees = stated.empty() || stated.size() == kernel.size();
  for (size_t i = 0; agrees && i < stated.size(); ++i) agrees = node.symbols().equal(kernel[i], stated[i]);
  require(agrees, "'kernel_shape' is not the weights' shape");
  return kernel;
}

Var conv_operator(Context& node) {
  return with_bias(convolve(node, node.input(0), node.input(1)), node.optional_input(2));
}

Var conv_transpose(Context& node) {
  const Var x = node.input(0);
  const Var w = node.input(1);
  Geometry geometry = stated_geometry(node, x, kernel_of(node, w));
  const size_t axes = geometry.spans.size();
  const Dims extra = per_axis(node, "output_padding", axes, 0);
  const Dims& wanted = node.integers("output_shape");
  require(wanted.empty() || wanted.size() == axes || wanted.size() == axes + 2, "'output_shape' needs {} values", axes);
  for (size_t axis = 0; axis < axes; ++axis) {
    const Size& size = x.shape()[axis + 2];
    const int64_t stride = geometry.window.strides[axis];
    const Size uncropped = (size - 1) * stride + geometry.spans[axis] + extra[axis];
    if (!wanted.empty()) {
      share_pads(geometry, axis, uncropped - wanted[wanted.size() - axes + axis]);
    } else if (pads_to_same_size(geometry.auto_pad)) {
      share_pads(geometry, axis, uncropped - size * stride);
    }
    geometry.pads_after[axis] += -extra[axis];
  }
  const Conv transposed{geometry.window, node.integer("group", 1), true};
  return with_bias(conv(x, w, transposed, geometry.pads_after), node.optional_input(2));
}

/// ONNX's own function body needs a fixed number of channels.
std::vector<Var> causal_conv_with_state(Context& node) {
  const Var x = node.input(0);
  const Var w = node.input(1);
  require(x.rank() == 3 && w.rank() == 3, "the input and the weights need rank 3");
  const Shape state_shape = {x.dim(0), x.dim(1), w.dim(2) - 1};
  const Var past = node.optional_input(3);
  const Var line = concat(
      {past ? with_size(past, 2, state_shape[2], "the past state") : full(node.builder(), x.dtype(), state_shape, 0),
       x},
      2);
  const Conv depthwise{{{1}, {1}, {0}}, node.symbols().pin(x.dim(1))};
  Var y = conv(widened(line), widened(w), depthwise, {0});
  if (const Var bias = node.optional_input(2)) y = with_bias(y, widened(bias));
  if (node.choice("activation", {"none", "silu", "swish"}) != 0) y = y * unary(UnaryOp::Sigmoid, y);
  return {cast(y, x.dtype()), slice(line, 2, x.dim(2), state_shape[2])};
}

Pool pool_of(Context& node, Pool::Kind kind) {
  const Dims& kernel = node.integers("kernel_shape");
  const Geometry geometry = geometry_of(node, node.input(0), shape_of(kernel));
  return {kind, kernel, geometry.window, geometry.pads_after};
}

Var average_pool(Context& node) {
  const Pool::Kind kind = node.flag("count_include_pad") ? Pool::Kind::MeanWithPads : Pool::Kind::Mean;
  return pool(node.input(0), pool_of(node, kind), node.flag("ceil_mode"));
}

std::vector<Var> max_pool(Context& node) {
  const Var x = node.input(0);
  const Pool settings = pool_of(node, Pool::Kind::Max);
  const int64_t storage_order = node.integer("storage_order", 0);
  const Var y = pool(x, settings, node.flag("ceil_mode"));
  if (!node.wants_output(1)) return {y};
  Dims pads;
  for (const Size& pad : joined(settings.window.pads_before, settings.pads_after))
    pads.push_back(node.symbols().pin(pad));
  const Attributes attributes = {{"kernel_shape", settings.kernel},
                                 {"strides", settings.window.strides},
                                 {"dilations", settings.window.dilations},
                                 {"pads", pads},
                                 {"storage_order", storage_order}};
  return {y, host_call(node, "MaxPoolIndices", {x}, {DType::I64, y.shape()}, attributes)};
}

/// The p-norm, where `sum` adds up the powers.
template <class Sum>
Var norm(Context& node, const Sum& sum) {
  const double p = node.opset() < 2 ? node.real("p", 2) : static_cast<double>(node.integer("p", 2));
  require(p > 0, "'p' must be positive");
  const Var x = node.input(0);
  const Var total = sum(binary(BinaryOp::Pow, unary(UnaryOp::Abs, widened(x)), p));
  return cast(binary(BinaryOp::Pow, total, 1 / p), x.dtype());
}

Var lp_pool(Context& node) {
  return norm(node, [&](Var powers) {
    Pool settings = pool_of(node, Pool::Kind::MeanWithPads);
    const Shape shape = pool(powers, settings, node.flag("ceil_mode")).shape();
    // With pads under every window to its end, each mean has the same divisor.
    const Geometry geometry = stated_geometry(node, powers, shape_of(settings.kernel));
    for (size_t axis = 0; axis < settings.kernel.size(); ++axis) {
      const Size needed = overhang(geometry, powers, axis, shape[axis + 2]) - settings.window.pads_before[axis];
      settings.pads_after[axis] = max(needed, 0);
    }
    return pool(powers, settings) * static_cast<double>(element_count(settings.kernel));
  });
}

Dims spatial_axes(Var x) { return axis_range(2, x.rank()); }

Var global_average_pool(Context& node) { return mean(node.input(0), spatial_axes(node.input(0))); }
Var global_max_pool(Context& node) { return reduce(ReduceOp::Max, node.input(0), spatial_axes(node.input(0))); }

Var global_lp_pool(Context& node) {
  return norm(node, [](Var powers) { return reduce(ReduceOp::Sum, powers, spatial_axes(powers)); });
}

}  // namespace

Dims per_axis(Context& node, std::string_view name, size_t length, int64_t least) {
  Dims values = node.integers(name);
  if (values.empty()) values.assign(length, least);
  require(values.size() == length, "'{}' needs {} values", name, length);
  for (const int64_t value : values) require(value >= least, "'{}' needs values of {} or more", name, least);
  return values;
}

Var with_bias(Var y, Var bias) { return bias ? y + along(reshape(bias, {y.dim(1)}), 1, y.rank()) : y; }

Var convolve(Context& node, Var x, Var w, Var x_zero_point, Var w_zero_point) {
  const Geometry geometry = geometry_of(node, x, kernel_of(node, w));
  return conv(x, w, {geometry.window, node.integer("group", 1)}, geometry.pads_after, x_zero_point, w_zero_point);
}

void add_convolutions(Registry& registry) {
  constexpr std::string_view kOverhang =
      "A window that is larger than the input by less than a stride gives one element.";
  registry.add("AveragePool", 1, average_pool, kOverhang);
  registry.add("CausalConvWithState", 27, causal_conv_with_state);
  registry.add("Conv", 1, conv_operator);
  registry.add("ConvTranspose", 1, conv_transpose);
  registry.add("GlobalAveragePool", 1, global_average_pool);
  registry.add("GlobalLpPool", 1, global_lp_pool);
  registry.add("GlobalMaxPool", 1, global_max_pool);
  registry.add("LpPool", 1, lp_pool, kOverhang);
  registry.add("MaxPool", 1, max_pool, kOverhang);
}

}  // namespace jumar::frontend
