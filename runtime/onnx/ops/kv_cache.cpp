#include "runtime/onnx/ops/kv_cache.hpp"

#include "runtime/onnx/ops/idioms.hpp"

namespace jumar::frontend {
namespace {

using namespace ops;

/// One number for each entry of the batch, ready to broadcast against [batch, heads, length, size].
Var per_entry(Var numbers) { return along(numbers, 0, 4); }

/// `x` as a matrix with one row for each entry, head and position.
Var as_matrix(Var x) { return reshape(x, {x.dim(0) * x.dim(1) * x.dim(2), x.dim(3)}); }

/// Where `as_matrix(x)` has the rows that `rows`, of shape [batch or 1, 1, count, 1], names in every head.
Var matrix_rows(Var x, Var rows) {
  Builder& builder = *x.builder;
  const Size planes = x.dim(0) * x.dim(1);
  const Var length = size_scalar(builder, x.dim(2));
  const Var plane_starts = reshape(iota(builder, DType::I64, {planes}), {x.dim(0), x.dim(1), 1, 1}) * length;
  return reshape(plane_starts + binary(BinaryOp::WrapIndex, rows, length), {planes * rows.dim(2)});
}

/// The result for a cache whose row i holds position i.
UpdatedCache in_order(const AttentionStep& step, const KeysAndValues& present, const KeysAndValues& rows) {
  const Var held = positions(*step.queries.builder, rows.keys.dim(2), 3, 4);
  return {.present = present,
          .rows = rows,
          .positions = held,
          .in_use = step.lengths ? less(held, per_entry(step.lengths)) : Var()};
}

UpdatedCache update_growing(const AttentionStep& step) {
  KeysAndValues present = step.fresh;
  if (step.past.keys) {
    present = {concat({step.past.keys, step.fresh.keys}, 2), concat({step.past.values, step.fresh.values}, 2)};
  }
  if (!step.lengths) return in_order(step, present, present);
  return in_order(step, present,
                  {keep_first_rows(present.keys, step.lengths), keep_first_rows(present.values, step.lengths)});
}

Var write_to_buffer(const AttentionStep& step, Var past, Var fresh) {
  Builder& builder = *fresh.builder;
  const Size capacity = past ? max(step.total, past.dim(2)) : step.total;
  const Shape shape = {fresh.dim(0), fresh.dim(1), capacity, fresh.dim(3)};
  Var buffer = full(builder, fresh.dtype(), shape, 0);
  if (past) {
    buffer = with_shape(resized(with_rank(past, 4, "the past"), 2, capacity), shape, "the past");
    if (step.lengths) buffer = keep_first_rows(buffer, step.lengths);
  }
  if (fresh.dim(2) == 0) return buffer;
  const Var targets = matrix_rows(buffer, per_entry(step.starts) + positions(builder, fresh.dim(2), 2, 4));
  return reshape(scatter_rows(as_matrix(buffer), targets, as_matrix(fresh)), shape);
}

/// The rows of a buffer from `first` to the step's total.
Var changed_rows(const AttentionStep& step, const Size& first, Var past, Var fresh) {
  Builder& builder = *fresh.builder;
  if (builder.symbols().equal(first + fresh.dim(2), step.total)) return fresh;
  const Var old_rows = slice(past, 2, first, min(past.dim(2), step.total) - first);
  if (fresh.dim(2) == 1) {
    // Unlike a scatter, this fuses into one pass over the rows.
    const Var held = positions(builder, step.total - first, 2, 4) + size_scalar(builder, first);
    const Var from_start = select(equal(held, per_entry(step.starts)), fresh, scalar_like(fresh, 0));
    return select(less(held, per_entry(step.starts)), resized(old_rows, 2, step.total - first), from_start);
  }
  AttentionStep from_first = step;
  from_first.total = step.total - first;
  from_first.starts = step.starts - size_scalar(builder, first);
  from_first.lengths = step.lengths - size_scalar(builder, first);
  return write_to_buffer(from_first, old_rows, fresh);
}

/// Spells the present as slices of the past around the rows that change, so that a plan need not write the others.
UpdatedCache update_part_of_buffer(const AttentionStep& step) {
  Symbols& symbols = step.queries.builder->symbols();
  KeysAndValues used;
  KeysAndValues present;
  for (const auto part : {&KeysAndValues::keys, &KeysAndValues::values}) {
    const Var fresh = step.fresh.*part;
    const Size capacity = with_rank(step.past.*part, 4, "the past").dim(2);
    const Var past = with_shape(step.past.*part, {fresh.dim(0), fresh.dim(1), capacity, fresh.dim(3)}, "the past");
    const Size first = min(*step.first_start, min(capacity, step.total));
    used.*part = concat({slice(past, 2, 0, first), changed_rows(step, first, past, fresh)}, 2);
    present.*part = used.*part;
    if (symbols.less(step.total, capacity)) {
      present.*part = concat({used.*part, slice(past, 2, step.total, capacity - step.total)}, 2);
    }
  }
  return in_order(step, present, used);
}

UpdatedCache update_buffer(const AttentionStep& step) {
  if (step.first_start) return update_part_of_buffer(step);
  const KeysAndValues present = {write_to_buffer(step, step.past.keys, step.fresh.keys),
                                 write_to_buffer(step, step.past.values, step.fresh.values)};
  return in_order(step, present, {slice(present.keys, 2, 0, step.total), slice(present.values, 2, 0, step.total)});
}

/// How many positions a windowed cache has dropped by the time it has seen `seen`. Whenever it overflows, it drops
/// as many as leave it just the window.
Var dropped_positions(Var seen, const Size& capacity, int64_t window) {
  Builder& builder = *seen.builder;
  const Var at_once = size_scalar(builder, capacity - window + 1);
  const Var excess = binary(BinaryOp::Max, seen - size_scalar(builder, capacity), 0.0);
  return (excess + at_once - 1.0) / at_once * at_once;
}

/// The queries may need rows that this step drops, so they attend to the whole past followed by the new rows.
UpdatedCache update_window(const AttentionStep& step) {
  Builder& builder = *step.queries.builder;
  require(step.past.keys && step.window && *step.window > 0, "a windowed cache needs a past and a window");
  const Size capacity = with_rank(step.past.keys, 4, "the past").dim(2);
  require(builder.symbols().less_or_equal(*step.window, capacity), "the cache is shorter than the window of {}",
          *step.window);
  const Var starts = per_entry(step.starts);
  const Var lengths = per_entry(step.lengths);
  const Var dropped_before = dropped_positions(starts, capacity, *step.window);
  const Var dropped_after = dropped_positions(lengths, capacity, *step.window);

  const Var old_positions = dropped_before + positions(builder, capacity, 3, 4);
  const Var new_positions = starts + positions(builder, step.fresh.keys.dim(2), 3, 4);
  UpdatedCache cache = {.positions = concat({old_positions, new_positions}, 3),
                        .in_use = concat({less(old_positions, starts), less(new_positions, lengths)}, 3)};

  const Var kept_positions = dropped_after + positions(builder, capacity, 2, 4);
  const Var is_kept = less(kept_positions, lengths);
  const Var sources = select(less(kept_positions, starts), kept_positions - dropped_before,
                             kept_positions - starts + size_scalar(builder, capacity));
  for (const auto part : {&KeysAndValues::keys, &KeysAndValues::values}) {
    const Var past = with_size(step.past.*part, 2, capacity, "the past");
    const Var zero = scalar_like(past, 0);
    const Var rows = select(swap_axes(cache.in_use, 2, 3), concat({past, step.fresh.*part}, 2), zero);
    const Var kept = gather(as_matrix(rows), matrix_rows(rows, select(is_kept, sources, scalar_like(sources, 0))));
    cache.rows.*part = rows;
    cache.present.*part = select(is_kept, reshape(kept, past.shape()), zero);
  }
  return cache;
}

}  // namespace

Var keep_first_rows(Var x, Var counts) {
  return select(less(positions(*x.builder, x.dim(2), 2, 4), per_entry(counts)), x, scalar_like(x, 0));
}

UpdatedCache update_cache(const AttentionStep& step) {
  require(static_cast<bool>(step.past.keys) == static_cast<bool>(step.past.values),
          "the past needs both keys and values");
  if (step.layout == CacheLayout::Growing) return update_growing(step);
  if (step.layout == CacheLayout::Buffer) return update_buffer(step);
  return update_window(step);
}

}  // namespace jumar::frontend
