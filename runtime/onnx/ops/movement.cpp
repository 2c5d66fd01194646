#include <algorithm>

#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/idioms.hpp"

// Operators that move elements by a fixed pattern.

namespace jumar::frontend {
namespace {

using namespace ops;

Var transpose_operator(Context& node) {
  const Var x = node.input(0);
  Dims reversed = axis_range(0, x.rank());
  std::ranges::reverse(reversed);
  return transpose(x, node.has("perm") ? node.integers("perm") : reversed);
}

/// Whether `part` is empty, adds nothing along `axis`, and could not be joined to `reference` as it is.
bool is_empty_misfit(Var part, Var reference, int axis) {
  Symbols& symbols = part.builder->symbols();
  const Size elements = part.type().elements();
  if (symbols.hint(elements) != 0) return false;
  if (part.rank() != reference.rank()) return symbols.equal(elements, 0);
  Dims fitting = symbols.hint(reference.shape());
  fitting[axis] = symbols.hint(part.dim(axis));
  return symbols.hint(part.shape()) != fitting && symbols.equal(part.dim(axis), 0);
}

/// PyTorch and ONNX Runtime pass over an empty part of another shape, with which models start a list of rows.
Var concat_operator(Context& node) {
  std::vector<Var> parts = node.inputs();
  const int64_t given_axis = node.opset() < 4 ? node.integer("axis", 1) : node.integer("axis");
  const Var reference = std::ranges::max(
      parts, {}, [&](Var part) { return std::pair(node.symbols().hint(part.type().elements()), part.rank()); });
  const int axis = normalize_axis(given_axis, reference.rank());
  std::erase_if(parts, [&](Var part) { return is_empty_misfit(part, reference, axis); });
  return concat(parts, axis);
}

Var expand(Context& node) {
  const Var x = node.input(0);
  return broadcast_to(x, broadcast_shapes(node.symbols(), x.shape(), node.sizes(node.input(1))));
}

Var tile(Context& node) {
  const Var x = node.input(0);
  Shape counts(x.rank(), 1);
  if (node.opset() < 6) {
    const int64_t axis = node.symbols().pin(node.size(cast(node.input(2), DType::I64)));
    counts[normalize_axis(axis, x.rank())] = node.size(cast(node.input(1), DType::I64));
  } else {
    counts = node.sizes(node.input(1));
  }
  require(counts.size() == x.rank(), "{} repeats do not fit rank {}", counts.size(), x.rank());
  return repeated(x, counts, Repeat::Whole);
}

std::vector<Var> split(Context& node) {
  const Var x = node.input(0);
  Symbols& symbols = node.symbols();
  const int64_t axis = node.integer("axis", 0);
  const Size& total = x.dim(axis);
  const auto count = static_cast<int64_t>(node.output_count());
  require(count > 0 && node.integer("num_outputs", count) == count, "`num_outputs` must count the outputs");
  Shape lengths = moved_list(node, "split", 1, 13).value_or(Shape());
  if (node.opset() < 2 && node.optional_input(1)) lengths = node.sizes(cast(node.input(1), DType::I64));
  if (lengths.empty()) {
    lengths.assign(count, node.opset() < 18 ? divide_evenly(symbols, total, count, "a size") : ceil_div(total, count));
    lengths.back() = total - lengths[0] * (count - 1);
  }

  Size end;
  for (const Size& length : lengths) end += length;
  require(lengths.size() == count && symbols.equal(end, total), "the parts {} do not make {} outputs of a size of {}",
          to_string(shape_of(symbols.hint(lengths))), count, symbols.hint(total));
  std::vector<Var> parts;
  Size start;
  for (const Size& length : lengths) {
    parts.push_back(slice(x, axis, start, length));
    start += length;
  }
  return parts;
}

/// Past every size, and small enough for sums not to overflow.
constexpr int64_t kFar = int64_t{1} << 60;
/// Exporters spell "to the end" as some number that is at least this far past the end.
constexpr int64_t kSentinelMargin = 1 << 20;

/// `value` clamped between `low` and `high`. Where this request's value is inside the bounds, or far outside them, a
/// guard records that and the result is a simple expression. Otherwise the result uses min and max and needs no guard,
/// so a length that crosses a bound compiles once more at most.
Size clamped(Symbols& symbols, const Size& value, const Size& low, const Size& high) {
  const int64_t seen = symbols.hint(value);
  const int64_t seen_low = symbols.hint(low);
  const int64_t seen_high = symbols.hint(high);
  if (seen > seen_high + kSentinelMargin && symbols.less(high, value)) return high;
  if (seen < seen_low - kSentinelMargin && symbols.less(value, low)) return min(low, high);
  if (seen >= seen_low && seen <= seen_high && symbols.less_or_equal(low, value) &&
      symbols.less_or_equal(value, high)) {
    return value;
  }
  return min(max(value, low), high);
}

Var slice_axis(Var x, int64_t axis, const Size& start, const Size& end, int64_t step) {
  Symbols& symbols = x.builder->symbols();
  const Size& size = x.dim(axis);
  const Size high = step > 0 ? size : size - 1;
  const auto position = [&](Size index, const Size& low) {
    if (index.is_constant()) index = std::clamp(index.value(), -kFar, kFar);
    return clamped(symbols, symbols.less(index, 0) ? index + size : index, low, high);
  };
  const Size first = position(start, 0);
  const Size last = position(end, step > 0 ? 0 : -1);
  Size distance = step > 0 ? last - first : first - last;
  if (symbols.hint(distance) < 0 || symbols.less(distance, 0)) distance = max(distance, 0);
  return slice(x, axis, first, ceil_div(distance, std::abs(step)), step);
}

Var slice_operator(Context& node) {
  Var x = node.input(0);
  const std::optional<Shape> starts = moved_list(node, "starts", 1, 10);
  const std::optional<Shape> ends = moved_list(node, "ends", 2, 10);
  require(starts && ends, "the starts or ends are missing");
  const size_t count = starts->size();
  const Dims axes = moved_axes(node, 3, 10).value_or(axis_range(0, static_cast<int>(count)));
  const Var given_steps = node.opset() < 10 ? Var() : node.optional_input(4);
  const Dims steps = given_steps ? node.pinned(given_steps) : Dims(count, 1);
  require(ends->size() == count && axes.size() == count && steps.size() == count,
          "the starts, ends, axes and steps differ in length");
  for (size_t i = 0; i < count; ++i) {
    require(steps[i] != 0, "a step is 0");
    x = slice_axis(x, axes[i], (*starts)[i], (*ends)[i], std::clamp(steps[i], -kFar, kFar));
  }
  return x;
}

enum class PadMode : uint8_t { Constant, Reflect, Edge, Wrap };

/// The `count` elements that continue `x` past the end of `axis`.
Var margin(Var x, int axis, const Size& count, PadMode mode) {
  if (count == 0) return slice(x, axis, 0, 0);
  Symbols& symbols = x.builder->symbols();
  const Size& size = x.dim(axis);
  if (symbols.equal(size, 0)) {
    require(symbols.equal(count, 0), "the empty axis {} can be padded only with a constant", axis);
    return x;
  }
  Shape counts(x.rank(), 1);
  if (mode == PadMode::Edge || (mode == PadMode::Reflect && symbols.equal(size, 1))) {
    counts[axis] = count;
    return repeated(slice(x, axis, size - 1, 1), counts, Repeat::Whole);
  }
  Var period = mode == PadMode::Wrap ? x : slice(x, axis, size - 2, size - 1, -1);
  if (symbols.less(period.dim(axis), count)) {
    if (mode == PadMode::Reflect) period = concat({period, slice(x, axis, 1, size - 1)}, axis);
    counts[axis] = ceil_div(count, period.dim(axis));
    period = repeated(period, counts, Repeat::Whole);
  }
  return slice(period, axis, 0, count);
}

/// Pads `axes`. With few of them, each part of the result is cut from `x` itself, so that one pass writes them all.
Var with_margins(Var x, std::span<const int> axes, const Shape& before, const Shape& after, PadMode mode) {
  constexpr size_t kMaxAxesInOnePass = 3;
  if (axes.empty()) return x;
  const int axis = axes[0];
  auto rest = [&](Var part) { return with_margins(part, axes.subspan(1), before, after, mode); };
  // The margin before the start is the margin past the end of the flipped tensor.
  std::vector<Var> parts = {flip(margin(flip(x, axis), axis, before[axis], mode), axis), x,
                            margin(x, axis, after[axis], mode)};
  if (axes.size() > kMaxAxesInOnePass) return rest(concat(parts, axis));
  for (Var& part : parts) part = rest(part);
  return concat(parts, axis);
}

/// Pads with elements of `x` itself. Negative pads crop it first.
Var pad_from_contents(Var x, Shape before, Shape after, Var fill, PadMode mode) {
  Symbols& symbols = x.builder->symbols();
  const auto take_crops = [&](Shape& pads) {
    Shape crops(pads.size());
    for (size_t axis = 0; axis < pads.size(); ++axis) {
      if (symbols.less(pads[axis], 0)) std::swap(crops[axis], pads[axis]);
    }
    return crops;
  };
  x = pad(x, take_crops(before), take_crops(after), fill);
  std::vector<int> axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (before[axis] != 0 || after[axis] != 0) axes.push_back(axis);
  }
  return with_margins(x, axes, before, after, mode);
}

Var pad_value(Context& node, DType dtype) {
  if (node.opset() < 11) return scalar(node.builder(), dtype, node.real("value", 0));
  const Var given = node.optional_input(2);
  if (given && given.type().elements() != 0) return given;
  return node.builder().constant(dtype == DType::String ? Tensor(dtype, {}) : Tensor::zeros(dtype, {}));
}

Var pad_operator(Context& node) {
  const Var x = node.input(0);
  const Shape pads = moved_list(node, node.opset() < 2 ? "paddings" : "pads", 1, 11).value_or(Shape());
  const Var given_axes = node.opset() < 18 ? Var() : node.optional_input(3);
  const Dims axes = given_axes ? node.pinned(given_axes) : axis_range(0, x.rank());
  require(pads.size() == 2 * axes.size(), "{} pads do not fit {} axes", pads.size(), axes.size());
  Shape before(x.rank());
  Shape after(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    before[normalize_axis(axes[i], x.rank())] = pads[i];
    after[normalize_axis(axes[i], x.rank())] = pads[axes.size() + i];
  }
  const Var fill = pad_value(node, x.dtype());
  const auto mode = static_cast<PadMode>(node.choice("mode", {"constant", "reflect", "edge", "wrap"}));
  return mode == PadMode::Constant ? pad(x, before, after, fill) : pad_from_contents(x, before, after, fill, mode);
}

Size block_size(Context& node) {
  const int64_t block = node.integer("blocksize");
  require(node.input(0).rank() == 4 && block > 0, "the input needs rank 4, and the block size must be positive");
  return block;
}

Var depth_to_space(Context& node) {
  const Var x = node.input(0);
  const Size block = block_size(node);
  const Size channels = divide_evenly(node.symbols(), x.dim(1), block * block, "a depth");
  const bool channels_vary_fastest = node.choice("mode", {"DCR", "CRD"}) == 0;
  const Var blocks =
      channels_vary_fastest
          ? transpose(reshape(x, {x.dim(0), block, block, channels, x.dim(2), x.dim(3)}), {0, 3, 4, 1, 5, 2})
          : transpose(reshape(x, {x.dim(0), channels, block, block, x.dim(2), x.dim(3)}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {x.dim(0), channels, x.dim(2) * block, x.dim(3) * block});
}

Var space_to_depth(Context& node) {
  const Var x = node.input(0);
  const Size block = block_size(node);
  const Size rows = divide_evenly(node.symbols(), x.dim(2), block, "a height");
  const Size columns = divide_evenly(node.symbols(), x.dim(3), block, "a width");
  const bool channels_first = node.opset() >= 28 && node.choice("mode", {"DCR", "CRD"}) == 1;
  const Var split = reshape(x, {x.dim(0), x.dim(1), rows, block, columns, block});
  const Var blocks = channels_first ? transpose(split, {0, 1, 3, 5, 2, 4}) : transpose(split, {0, 3, 5, 1, 2, 4});
  return reshape(blocks, {x.dim(0), x.dim(1) * block * block, rows, columns});
}

}  // namespace

void add_movement(Registry& registry) {
  registry.add("Concat", 1, concat_operator);
  registry.add("DepthToSpace", 1, depth_to_space);
  registry.add("Expand", 8, expand);
  registry.add("Pad", 1, pad_operator);
  registry.add("Slice", 1, slice_operator);
  registry.add("SpaceToDepth", 1, space_to_depth);
  registry.add("Split", 1, split);
  registry.add("Tile", 1, tile);
  registry.add("Transpose", 1, transpose_operator);
}

}  // namespace jumar::frontend
