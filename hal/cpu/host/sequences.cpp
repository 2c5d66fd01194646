#include "hal/cpu/host/host.hpp"
#include "hal/cpu/host/shared_list.hpp"

namespace jumar::hal::cpu {
namespace {

/// `value` in a form that may outlive the run. Only bytes that are borrowed, from the arena or the caller, are copied.
Value kept(const Value& value) {
  if (value.kind == ValueKind::Tensor) {
    const bool is_borrowed = value.tensor.storage().use_count() == 0;
    return is_borrowed ? value.tensor.clone() : value.tensor;
  }
  if (SharedList::is_in(value)) return value;
  Value copy(value.kind, {});
  copy.items.reserve(value.items.size());
  for (const Value& item : value.items) copy.items.push_back(kept(item));
  return copy;
}

Value kept_input(const Operands& io, size_t index) {
  return io.input_type(index).boxed() ? kept(io.boxed_input(index)) : kept(io.input(index));
}

std::vector<Value> kept_inputs(const Operands& io) {
  std::vector<Value> values;
  for (size_t i = 0; i < io.input_count(); ++i) values.push_back(kept_input(io, i));
  return values;
}

/// `value` as the caller knows it, with all of a sequence's elements in its `items`.
Value listed(Value value) {
  if (value.kind == ValueKind::Optional && !value.items.empty()) value.items[0] = listed(std::move(value.items[0]));
  if (value.kind == ValueKind::Sequence && SharedList::is_in(value)) return {value.kind, SharedList(value).elements()};
  return value;
}

int64_t length_of(const Value& sequence) {
  return SharedList::is_in(sequence) ? SharedList(sequence).size() : std::ssize(sequence.items);
}

/// The position that input `index` names in a sequence of `length`. There are `places` valid ones, which is one more
/// for an insertion. Without that input, it is the last place.
int64_t position_of(const Operands& io, size_t index, int64_t length, int64_t places) {
  const int64_t position = index < io.input_count() ? io.input(index).integer_at(0) : places - 1;
  if (position < -length || position >= places) {
    fail(ErrorCode::InvalidArgument, "position {} is out of range for a sequence of {}", position, length);
  }
  return position < 0 ? position + length : position;
}

void construct(const Operands& io) { io.set_output(0, {ValueKind::Sequence, kept_inputs(io)}); }

void optional(const Operands& io) { io.set_output(0, {ValueKind::Optional, kept_inputs(io)}); }

void optional_value(const Operands& io) {
  const Value& value = io.boxed_input(0).items.at(0);
  io.set_output(0, io.output_type(0).boxed() ? kept(value) : value);
}

void share(const Operands& io) { io.set_output(0, SharedList(kept_input(io, 0)).as_value()); }

void list(const Operands& io) { io.set_output(0, listed(kept_input(io, 0))); }

void insert(const Operands& io) {
  const SharedList sequence(kept_input(io, 0));
  const int64_t position = position_of(io, 2, sequence.size(), sequence.size() + 1);
  io.set_output(0, sequence.inserted(position, kept_input(io, 1)).as_value());
}

void erase(const Operands& io) {
  const SharedList sequence(kept_input(io, 0));
  io.set_output(0, sequence.erased(position_of(io, 1, sequence.size(), sequence.size())).as_value());
}

void at(const Operands& io) {
  const Value& sequence = io.boxed_input(0);
  const int64_t position = position_of(io, 1, length_of(sequence), length_of(sequence));
  io.set_output(0, SharedList::is_in(sequence) ? SharedList(sequence).at(position) : kept(sequence.items[position]));
}

void length(const Operands& io) { *data_of<int64_t>(io.output(0)) = length_of(io.boxed_input(0)); }

int checked_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail(ErrorCode::InvalidArgument, "axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

/// Concatenates the tensors along an axis, or stacks them along a new one.
Tensor join(const std::vector<Value>& items, int64_t given_axis, bool new_axis) {
  if (items.empty()) fail(ErrorCode::InvalidArgument, "cannot concatenate an empty sequence");
  const Tensor& first = items.front().tensor;
  const int axis = checked_axis(given_axis, new_axis ? first.rank() + 1 : first.rank());
  Dims shape = first.shape();
  int64_t total = 0;
  for (const Value& item : items) {
    const Tensor& part = item.tensor;
    if (!new_axis && part.rank() == first.rank()) shape[axis] = part.shape()[axis];
    if (part.shape() != shape || part.dtype() != first.dtype()) {
      fail(ErrorCode::InvalidArgument, "cannot join {} and {} on axis {}", first.describe(), part.describe(), axis);
    }
    total += new_axis ? 1 : shape[axis];
  }
  if (new_axis) shape.insert(shape.begin() + axis, 1);
  shape[axis] = total;

  TensorWriter writer(first.dtype(), shape);
  const int64_t rows = element_count(shape) == 0 ? 0 : AxisSplit(shape, axis).outer;
  for (int64_t row = 0; row < rows; ++row) {
    for (const Value& item : items) {
      const Tensor& part = item.tensor;
      writer.append(part, row * (part.size() / rows), part.size() / rows);
    }
  }
  return writer.finish();
}

void concat(const Operands& io) {
  io.set_output(0, join(listed(io.boxed_input(0)).items, io.integer("axis"), io.integer("new_axis")));
}

/// (row, earlier rows if any) -> a loop's rows so far, in blocks. Neighbours of equal length merge, so that a long
/// loop passes few blocks from trip to trip.
void append_row(const Operands& io) {
  constexpr size_t kLargeBlockBytes = 1 << 22;
  Value rows = io.input_count() > 1 ? io.boxed_input(1) : Value(ValueKind::Sequence, {});
  Tensor block = join({io.input(0)}, 0, true);
  while (!rows.items.empty()) {
    const Tensor& last = rows.items.back().tensor;
    if (last.shape()[0] != block.shape()[0] || block.byte_size() >= kLargeBlockBytes) break;
    block = join({last, block}, 0, false);
    rows.items.pop_back();
  }
  rows.items.emplace_back(std::move(block));
  io.set_output(0, std::move(rows));
}

/// (blocks from AppendRow) -> their rows along `axis`.
void join_rows(const Operands& io) {
  const Tensor all = join(io.boxed_input(0).items, 0, false);
  const int axis = checked_axis(io.integer("axis"), all.rank());
  const bool reverse = io.integer("reverse");
  if (axis == 0 && !reverse) {
    io.set_output(0, all);
    return;
  }
  Dims shape = all.shape();
  std::rotate(shape.begin(), shape.begin() + 1, shape.begin() + axis + 1);
  const AxisSplit split(shape, axis);
  TensorWriter writer(all.dtype(), shape);
  for (int64_t outer = 0; outer < split.outer && all.size() > 0; ++outer) {
    for (int64_t i = 0; i < split.length; ++i) {
      const int64_t trip = reverse ? split.length - 1 - i : i;
      writer.append(all, (trip * split.outer + outer) * split.inner, split.inner);
    }
  }
  io.set_output(0, writer.finish());
}

/// Whether none of the `lengths` is negative, and their sum is `total`. Subtracting them cannot overflow.
bool adds_up_to(const Dims& lengths, int64_t total) {
  for (const int64_t length : lengths) {
    if (length < 0 || length > total) return false;
    total -= length;
  }
  return total == 0;
}

/// (x, split): one length for every part but the last, or a list of all lengths.
void split(const Operands& io) {
  const Tensor x = io.input(0);
  const Tensor given = converted(io.input(1), DType::I64);
  const int axis = static_cast<int>(io.integer("axis"));
  const AxisSplit around(x.shape(), axis);
  Dims lengths(data_of<int64_t>(given), data_of<int64_t>(given) + given.size());
  if (given.rank() == 0) {
    const int64_t each = lengths[0];
    if (each <= 0) fail(ErrorCode::InvalidArgument, "split must be positive, not {}", each);
    lengths.assign(around.length / each, each);
    if (around.length % each != 0) lengths.push_back(around.length % each);
  }
  if (!adds_up_to(lengths, around.length)) {
    fail(ErrorCode::InvalidArgument, "the lengths in split do not add up to the axis's size, {}", around.length);
  }

  Value sequence(ValueKind::Sequence, {});
  int64_t start = 0;
  for (const int64_t part : lengths) {
    Dims shape = x.shape();
    shape[axis] = part;
    if (!io.integer("keepdims")) shape.erase(shape.begin() + axis);
    TensorWriter writer(x.dtype(), shape);
    for (int64_t row = 0; row < around.outer && x.size() > 0; ++row) {
      writer.append(x, (row * around.length + start) * around.inner, part * around.inner);
    }
    sequence.items.emplace_back(writer.finish());
    start += part;
  }
  io.set_output(0, std::move(sequence));
}

}  // namespace

HostKernels sequence_kernels() {
  return {{"SequenceConstruct", construct}, {"ShareSequence", share},          {"ListSequence", list},
          {"SequenceInsert", insert},       {"SequenceErase", erase},          {"SequenceAt", at},
          {"SequenceLength", length},       {"ConcatFromSequence", concat},    {"SplitToSequence", split},
          {"Optional", optional},           {"OptionalValue", optional_value}, {"AppendRow", append_row},
          {"JoinRows", join_rows}};
}

}  // namespace jumar::hal::cpu
