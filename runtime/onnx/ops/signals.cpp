#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/idioms.hpp"

namespace jumar::frontend {
namespace {

/// A transform's tables, which no memory budget sees, take up to 200 bytes a point.
constexpr int64_t kMaxTransformLength = 1 << 24;

/// Throws unless the last axis holds a real value, or a real and an imaginary one. Returns its size.
int64_t parts_of(Context& node, Var x) {
  const int64_t parts = node.symbols().pin(x.dim(-1));
  require(x.rank() >= 2 && (parts == 1 || parts == 2), "the signal's last axis must have size 1 or 2");
  return parts;
}

/// The Fourier transform over the last axis but one, which is first cut or padded to what `length` needs.
Var transform(Context& node, Var x, const Size& length, bool inverse, bool onesided) {
  require(node.symbols().less(0, length), "the transform's length must be positive");
  if (node.symbols().less(kMaxTransformLength, length)) {
    fail(ErrorCode::LimitExceeded, "a transform has at most {} points", kMaxTransformLength);
  }
  const int64_t parts = parts_of(node, x);
  const DType dtype = working_type(x);
  const Size half = floor_div(length, 2) + 1;
  // A one-sided spectrum holds half of the points, and the signal that goes with it is real.
  const Size points_in = onesided && inverse ? half : length;
  const Size points_out = onesided && !inverse ? half : length;
  const int64_t parts_out = onesided && inverse ? 1 : 2;
  const Shape batch = sizes_between(x, 0, x.rank() - 2);
  const Var rows = ops::reshape(resized(ops::cast(x, dtype), -2, points_in), {product(batch), points_in, parts});
  const Var y =
      host_call(node, "DFT", {rows}, {dtype, {product(batch), points_out, parts_out}}, {{"inverse", int64_t{inverse}}});
  return ops::cast(ops::reshape(y, joined(batch, {points_out, parts_out})), x.dtype());
}

int64_t dft_axis(Context& node) {
  if (node.opset() < 20) return node.integer("axis", 1);
  const Var given = node.optional_input(2);
  return given ? node.symbols().pin(node.size(given)) : -2;
}

Var dft(Context& node) {
  const Var x = node.input(0);
  const int axis = ops::normalize_axis(dft_axis(node), x.rank());
  require(axis < x.rank() - 1, "the last axis holds real and imaginary parts, and cannot be transformed");
  const bool inverse = node.flag("inverse");
  const bool onesided = node.flag("onesided");
  Size length = inverse && onesided ? 2 * (x.dim(axis) - 1) : x.dim(axis);
  if (const Var given = node.optional_input(1)) length = node.size(given);
  return ops::move_axis(transform(node, ops::move_axis(x, axis, -2), length, inverse, onesided), -2, axis);
}

Var stft(Context& node) {
  // PyTorch's exporter leaves out the last axis of a real signal.
  const Var given = node.input(0);
  const Var signal = with_rank(given.rank() == 2 ? ops::unsqueeze(given, {2}) : given, 3, "the signal");
  const Size step = node.size(node.input(1));
  const Var window = with_rank(node.optional_input(2), 1, "the window");
  Size length = window ? window.dim(0) : signal.dim(1);
  if (const Var given_length = node.optional_input(3)) length = node.size(given_length);
  require(node.symbols().less(0, step) && node.symbols().less(0, length) &&
              node.symbols().less_or_equal(length, signal.dim(1)),
          "frame_step and frame_length must be positive, and a frame must fit in the signal");

  Builder& builder = node.builder();
  const Size frames = floor_div(signal.dim(1) - length, step) + 1;
  const Var samples = ops::iota(builder, DType::I64, {frames, 1}) * ops::size_scalar(builder, step) +
                      ops::iota(builder, DType::I64, {length});
  Var framed = ops::gather(signal, samples, 1);
  if (window) framed = framed * ops::unsqueeze(with_shape(window, {length}, "the window"), {1});
  return transform(node, framed, length, false, node.flag("onesided", true));
}

Var mel_weight_matrix(Context& node) {
  const Size bins = node.size(node.input(0));
  const Size length = node.size(node.input(1));
  require(node.symbols().less_or_equal(0, bins) && node.symbols().less_or_equal(0, length),
          "num_mel_bins and dft_length must not be negative");
  std::vector<Var> settings;
  for (size_t i = 1; i <= 4; ++i) settings.push_back(ops::reshape(ops::cast(node.input(i), DType::F64), {}));
  return ops::cast(host_call(node, "MelWeightMatrix", settings, {DType::F64, {floor_div(length, 2) + 1, bins}}),
                   node.dtype("output_datatype", DType::F32));
}

Var det(Context& node) {
  const Var x = node.input(0);
  require(node.symbols().equal(x.dim(-2), x.dim(-1)), "the matrices must be square");
  const Type output{DType::F64, {x.shape().begin(), x.shape().end() - 2}};
  return ops::cast(host_call(node, "Det", {ops::cast(x, DType::F64)}, output), x.dtype());
}

}  // namespace

void add_signals(Registry& registry) {
  registry.add("DFT", 17, dft, "At most 2^24 points.");
  registry.add("STFT", 17, stft, "At most 2^24 points a frame.");
  registry.add("MelWeightMatrix", 17, mel_weight_matrix);
  registry.add("Det", 11, det);
}

}  // namespace jumar::frontend
