#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/idioms.hpp"

// Operators that read or write at indices from a tensor. An index that is out of range fails the request.

namespace jumar::frontend {
namespace {

using namespace ops;

/// The indices as I64, with `size` added to the negative ones.
Var wrapped(Var indices, const Size& size) {
  require(is_integer(indices.dtype()), "the indices are {}, not integers", name_of(indices.dtype()));
  return binary(BinaryOp::WrapIndex, cast(indices, DType::I64), size_scalar(*indices.builder, size));
}

Var times(Var indices, const Size& factor) {
  return factor == 1 ? indices : indices * size_scalar(*indices.builder, factor);
}

Var flat(Var x) { return reshape(x, {x.type().elements()}); }

/// The offset in `data` of each element that GatherElements reads.
Var element_offsets(Var data, Var indices, int64_t given_axis) {
  Builder& builder = *data.builder;
  require(indices.rank() == data.rank(), "the data and the indices differ in rank");
  const int axis = normalize_axis(given_axis, data.rank());
  const Shape strides = strides_of(data.shape());
  Var offsets = times(wrapped(indices, data.dim(axis)), strides[axis]);
  for (int other = 0; other < data.rank(); ++other) {
    if (other == axis) continue;
    const Size& count = indices.dim(other);
    require(builder.symbols().less_or_equal(count, data.dim(other)), "the indices exceed the data along axis {}",
            other);
    if (count != 1) offsets = offsets + times(positions(builder, count, other, data.rank()), strides[other]);
  }
  return offsets;
}

/// `data` as a matrix with a row for each thing that GatherND can pick, and the row that each tuple of indices picks.
struct Rows {
  Var matrix;
  Var picked;
  Shape row_shape;
};

Rows rows_of(Var data, Var indices, int64_t batch_axes) {
  Builder& builder = *data.builder;
  const int64_t width = builder.symbols().pin(indices.dim(-1));
  require(batch_axes >= 0 && batch_axes < indices.rank() && batch_axes + width <= data.rank(),
          "tuples of {} indices after {} batch axes do not fit the data", width, batch_axes);
  const auto indexed = static_cast<int>(batch_axes + width);
  const int rank = indices.rank() - 1;
  Var picked;
  for (int axis = 0; axis < indexed; ++axis) {
    if (axis < batch_axes) indices = with_size(indices, axis, data.dim(axis), "the indices");
    const Var coordinate = axis < batch_axes ? positions(builder, data.dim(axis), axis, rank)
                                             : wrapped(element_at(indices, -1, axis - batch_axes), data.dim(axis));
    picked = picked ? times(picked, data.dim(axis)) + coordinate : coordinate;
  }
  const Shape row_shape = sizes_between(data, indexed, data.rank());
  return {reshape(data, {product(sizes_between(data, 0, indexed)), product(row_shape)}),
          broadcast_to(picked ? picked : size_scalar(builder, 0), sizes_between(indices, 0, rank)), row_shape};
}

Combine combine_of(Context& node) {
  return static_cast<Combine>(node.choice("reduction", {"none", "add", "mul", "min", "max"}));
}

Var gather_operator(Context& node) { return gather(node.input(0), node.input(1), node.integer("axis", 0)); }

Var gather_elements(Context& node) {
  const Var data = node.input(0);
  return gather(flat(data), element_offsets(data, node.input(1), node.integer("axis", 0)));
}

Var gather_nd(Context& node) {
  const Rows rows = rows_of(node.input(0), node.input(1), node.integer("batch_dims", 0));
  return reshape(gather(rows.matrix, rows.picked), joined(rows.picked.shape(), rows.row_shape));
}

Var scatter_elements(Context& node) {
  const Var data = node.input(0);
  const Var offsets = element_offsets(data, node.input(1), node.integer("axis", 0));
  const Var updates = with_shape(node.input(2), offsets.shape(), "the updates");
  const auto column = [](Var x) { return unsqueeze(flat(x), {1}); };
  return reshape(scatter_rows(column(data), flat(offsets), column(updates), combine_of(node)), data.shape());
}

Var scatter_nd(Context& node) {
  const Rows rows = rows_of(node.input(0), node.input(1), 0);
  const Var updates = with_shape(node.input(2), joined(rows.picked.shape(), rows.row_shape), "the updates");
  const Var update_rows = reshape(updates, {rows.picked.type().elements(), rows.matrix.dim(1)});
  return reshape(scatter_rows(rows.matrix, flat(rows.picked), update_rows, combine_of(node)), node.input(0).shape());
}

Var tensor_scatter(Context& node) {
  Builder& builder = node.builder();
  const Var cache = node.input(0);
  const int axis = normalize_axis(node.integer("axis", -2), cache.rank());
  require(axis > 0, "the sequence axis cannot be the batch axis");
  const Size& capacity = cache.dim(axis);
  const Size length = node.input(1).dim(axis);
  require(node.symbols().less_or_equal(length, capacity), "the update is longer than the cache");
  Shape update_shape = cache.shape();
  update_shape[axis] = length;
  const Var update = with_shape(node.input(1), update_shape, "the update");

  // The cache becomes a matrix with `capacity` rows for each lane, which is an index of the axes before `axis`.
  Var slots = positions(builder, length, 2, 3);
  if (const Var starts = node.optional_input(2)) slots = slots + reshape(starts, {cache.dim(0), 1, 1});
  const bool circular = node.choice("mode", {"linear", "circular"}) == 1;
  slots = circular ? binary(BinaryOp::Mod, slots, size_scalar(builder, capacity)) : wrapped(slots, capacity);
  const Size lanes = product(sizes_between(cache, 0, axis));
  const Var lane =
      reshape(iota(builder, DType::I64, {lanes}), {cache.dim(0), product(sizes_between(cache, 1, axis)), 1});
  const Size row = product(sizes_between(cache, axis + 1, cache.rank()));
  const Var result = scatter_rows(reshape(cache, {lanes * capacity, row}), flat(times(lane, capacity) + slots),
                                  reshape(update, {lanes * length, row}));
  return reshape(result, cache.shape());
}

Var reverse_sequence(Context& node) {
  Builder& builder = node.builder();
  const Var x = node.input(0);
  const int64_t time_axis = node.integer("time_axis", 0);
  const int64_t batch_axis = node.integer("batch_axis", 1);
  require((time_axis == 0 && batch_axis == 1) || (time_axis == 1 && batch_axis == 0), "the axes must be 0 and 1");
  const Size rest = product(sizes_between(x, 2, x.rank()));
  const Var lengths =
      along(with_shape(node.input(1), {x.dim(batch_axis)}, "the lengths"), static_cast<int>(batch_axis), 2);
  const Var time = positions(builder, x.dim(time_axis), static_cast<int>(time_axis), 2);
  const Var source = wrapped(select(less(time, lengths), lengths - time - 1.0, time), x.dim(time_axis));
  const Var batch = positions(builder, x.dim(batch_axis), static_cast<int>(batch_axis), 2);
  const Var rows = time_axis == 0 ? times(source, x.dim(1)) + batch : times(batch, x.dim(1)) + source;
  return reshape(gather(reshape(x, {x.dim(0) * x.dim(1), rest}), rows), x.shape());
}

}  // namespace

void add_indexing(Registry& registry) {
  constexpr std::string_view kLastWins = "Of updates to one place, the last stays.";
  registry.add("Gather", 1, gather_operator);
  registry.add("GatherElements", 11, gather_elements);
  registry.add("GatherND", 11, gather_nd);
  registry.add("ReverseSequence", 10, reverse_sequence);
  registry.add("Scatter", 9, scatter_elements, kLastWins);
  registry.add("ScatterElements", 11, scatter_elements, kLastWins);
  registry.add("ScatterND", 11, scatter_nd, kLastWins);
  registry.add("TensorScatter", 24, tensor_scatter);
}

}  // namespace jumar::frontend
