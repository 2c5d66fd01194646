#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/idioms.hpp"

// A sequence whose elements are known while tracing is resolved then, so it costs no kernel and ends no slice.

namespace jumar::frontend {
namespace {

/// Each edit of a traced sequence lists its elements again, so longer ones are left to the kernels.
constexpr int64_t kMaxTracedLength = 512;

/// The inputs of the HostCall that makes `x`, if that call has this name.
std::optional<std::vector<Var>> operands_of(Var x, std::string_view call_name) {
  const auto* call = x.made_by<HostCall>();
  if (!call || call->custom || call->name != call_name) return std::nullopt;
  std::vector<Var> operands;
  for (size_t i = 0; i < x.producer()->inputs.size(); ++i) operands.push_back(x.operand(i));
  return operands;
}

Type sequence_of(DType dtype) { return {dtype, {}, ValueKind::Sequence}; }

Var make_sequence(Context& node, DType dtype, const std::vector<Var>& elements) {
  for (const Var element : elements) with_dtype(element, dtype, "each element of the sequence");
  return host_call(node, "SequenceConstruct", elements, sequence_of(dtype));
}

Var sequence_input(Context& node) {
  const Var sequence = node.any_input(0);
  require(sequence.type().kind == ValueKind::Sequence, "input 0 must be a sequence");
  return sequence;
}

/// A sequence and a position in it, as SequenceInsert, SequenceErase and SequenceAt take them.
struct Access {
  std::vector<Var> operands;  // for the kernel
  std::vector<Var> elements;
  std::optional<int64_t> index;  // set where the elements and the position are both known

  /// For an insertion, the place after the last element is a valid position too, and is the default.
  Access(Context& node, std::vector<Var> given, Var position, bool inserts) : operands(std::move(given)) {
    if (position) {
      require(is_integer(position.dtype()) && node.symbols().equal(position.type().elements(), 1),
              "the position must be one integer");
      operands.push_back(position);
    }
    auto traced = operands_of(operands[0], "SequenceConstruct");
    if (!traced || traced->size() > kMaxTracedLength || (position && !position.constant())) return;
    elements = std::move(*traced);
    const int64_t length = std::ssize(elements);
    const int64_t last = inserts ? length : length - 1;
    const int64_t at = position ? node.contents(position).integer_at(0) : last;
    require(at >= -length && at <= last, "position {} is out of range for a sequence of {}", at, length);
    index = at < 0 ? at + length : at;
  }
};

Var construct(Context& node) { return make_sequence(node, node.input(0).dtype(), node.inputs()); }

Var empty(Context& node) { return make_sequence(node, node.dtype("dtype", DType::F32), {}); }

Var insert(Context& node) {
  const Var sequence = sequence_input(node);
  const Var element = node.input(1);
  if (sequence.dtype() != DType::Undefined) with_dtype(element, sequence.dtype(), "the new element");
  Access access(node, {sequence, element}, node.optional_input(2), /*inserts=*/true);
  if (!access.index) return host_call(node, "SequenceInsert", access.operands, sequence_of(element.dtype()));
  access.elements.insert(access.elements.begin() + *access.index, element);
  return make_sequence(node, element.dtype(), access.elements);
}

Var erase(Context& node) {
  const Var sequence = sequence_input(node);
  Access access(node, {sequence}, node.optional_input(1), /*inserts=*/false);
  if (!access.index) return host_call(node, "SequenceErase", access.operands, sequence.type());
  access.elements.erase(access.elements.begin() + *access.index);
  return make_sequence(node, sequence.dtype(), access.elements);
}

Var at(Context& node) {
  const Var sequence = sequence_input(node);
  const Access access(node, {sequence}, node.input(1), /*inserts=*/false);
  if (access.index) return access.elements[*access.index];
  return host_call(node, "SequenceAt", access.operands, unsized(sequence.dtype()));
}

Var length(Context& node) {
  const Var sequence = sequence_input(node);
  const auto elements = operands_of(sequence, "SequenceConstruct");
  if (elements) return ops::size_scalar(node.builder(), std::ssize(*elements));
  return host_call(node, "SequenceLength", {sequence}, {DType::I64});
}

Var concat_from_sequence(Context& node) {
  const Var sequence = sequence_input(node);
  const int64_t axis = node.integer("axis");
  const bool new_axis = node.flag("new_axis");
  auto elements = operands_of(sequence, "SequenceConstruct");
  if (!elements) {
    return host_call(node, "ConcatFromSequence", {sequence}, unsized(sequence.dtype()),
                     {{"axis", axis}, {"new_axis", int64_t{new_axis}}});
  }
  require(!elements->empty(), "cannot concatenate an empty sequence");
  if (new_axis) {
    for (Var& element : *elements) element = ops::unsqueeze(element, {axis});
  }
  return ops::concat(*elements, axis);
}

/// The lengths of the parts, where their number is known and small.
std::optional<Shape> known_lengths(Context& node, Var split, const Size& total) {
  if (split.rank() == 1) {
    if (!split.dim(0).is_constant() || split.dim(0).value() > kMaxTracedLength) return std::nullopt;
    return node.sizes(split);
  }
  if (!split.constant() || !total.is_constant()) return std::nullopt;
  const int64_t each = node.size(split).value();
  require(each > 0, "split must be positive, not {}", each);
  if (total.value() / each >= kMaxTracedLength) return std::nullopt;
  Shape lengths(total.value() / each, each);
  if (total.value() % each != 0) lengths.emplace_back(total.value() % each);
  return lengths;
}

Var split_to_sequence(Context& node) {
  const Var x = node.input(0);
  const Var given = node.optional_input(1);
  const Var split = given ? given : ops::size_scalar(node.builder(), 1);
  require(is_integer(split.dtype()) && split.rank() <= 1, "split must be an integer or a list of them");
  const int64_t axis = ops::normalize_axis(node.integer("axis", 0), x.rank());
  const bool keep_dims = node.flag("keepdims", true) || given;
  const std::optional<Shape> lengths = known_lengths(node, split, x.dim(axis));
  if (!lengths) {
    return host_call(node, "SplitToSequence", {x, split}, sequence_of(x.dtype()),
                     {{"axis", axis}, {"keepdims", int64_t{keep_dims}}});
  }
  Shape starts = {0};
  for (const Size& part : *lengths) {
    require(node.symbols().less_or_equal(0, part), "a length in split is negative");
    starts.push_back(starts.back() + part);
  }
  require(node.symbols().equal(starts.back(), x.dim(axis)), "the lengths in split do not add up to the axis's size");
  std::vector<Var> parts;
  for (size_t i = 0; i < lengths->size(); ++i) {
    const Var part = ops::slice(x, axis, starts[i], (*lengths)[i]);
    parts.push_back(keep_dims ? part : ops::squeeze(part, {axis}));
  }
  return make_sequence(node, x.dtype(), parts);
}

Var optional(Context& node) {
  const Var x = node.any_input(0);
  const Dims& declared = node.integers("type");
  require(x || declared.size() == 2, "an empty optional needs the attribute 'type'");
  const Type type{x ? x.dtype() : static_cast<DType>(declared[1]), {}, ValueKind::Optional};
  return host_call(node, "Optional", x ? std::vector{x} : std::vector<Var>(), type);
}

/// What the optional input holds, or null. Any other value holds itself.
Var held_value(Context& node) {
  const Var x = node.any_input(0);
  if (!x || x.type().kind != ValueKind::Optional) return x;
  const auto held = operands_of(x, "Optional");
  JUMAR_ASSERT(held.has_value());
  return held->empty() ? Var() : held->front();
}

Var has_element(Context& node) { return ops::scalar(node.builder(), DType::Bool, held_value(node) ? 1 : 0); }

Var get_element(Context& node) {
  const Var x = held_value(node);
  if (!x) fail(ErrorCode::InvalidArgument, "the optional holds no value");
  return x;
}

}  // namespace

void add_sequences(Registry& registry) {
  registry.add("SequenceConstruct", 11, construct);
  registry.add("SequenceEmpty", 11, empty);
  registry.add("SequenceInsert", 11, insert);
  registry.add("SequenceErase", 11, erase);
  registry.add("SequenceAt", 11, at);
  registry.add("SequenceLength", 11, length);
  registry.add("ConcatFromSequence", 11, concat_from_sequence);
  registry.add("SplitToSequence", 11, split_to_sequence);
  registry.add("Optional", 15, optional);
  registry.add("OptionalHasElement", 15, has_element);
  registry.add("OptionalGetElement", 15, get_element);
}

}  // namespace jumar::frontend
