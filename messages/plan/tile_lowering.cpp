#include <limits>

#include "messages/plan/op_traits.hpp"
#include "messages/plan/tile_program.hpp"
#include "messages/values/fail.hpp"

namespace jumar {
namespace {

/// Builds one primitive's nest. It has the axes of the output, or for a reduction those of the input.
class Lowering {
 public:
  explicit Lowering(const Kernel& kernel) : kernel_(kernel), output_(kernel.outputs[0]) {
    const Shape& domain = is_any<Reduce>(kernel.op) ? kernel.inputs[0].shape : output_.shape;
    for (const Size& size : domain) nest_.axes.push_back({size});
  }

  const LoopNest& nest() const { return nest_; }

  void operator()(const Unary& op) { elementwise(op); }
  void operator()(const Binary& op) { elementwise(op); }
  void operator()(const Select& op) { elementwise(op); }
  void operator()(const Cast& op) { elementwise(op); }

  void operator()(const Sizes& op) {
    finish(
        converted(nest_.add(Instruction::Index{}, DType::I64, {}, {.offset = op.values[0], .strides = Shape(rank())})));
  }

  void operator()(const Iota& op) { finish(converted(position(op.axis))); }

  void operator()(const Reduce& op) {
    for (const int axis : op.axes) nest_.axes[axis].reduced = true;
    const int x = load(0);
    const DType dtype = kernel_.inputs[0].dtype;
    if (op.op < ReduceOp::ArgMin) return finish(nest_.add(Instruction::Fold{op.op}, dtype, {x}));
    // The first or last position that holds the extreme, or a NaN if there is one.
    const bool smallest = op.op == ReduceOp::ArgMin || op.op == ReduceOp::ArgMinLast;
    const bool last = op.op == ReduceOp::ArgMinLast || op.op == ReduceOp::ArgMaxLast;
    const int extreme = nest_.add(Instruction::Fold{smallest ? ReduceOp::Min : ReduceOp::Max}, dtype, {x});
    int hit = nest_.add(Binary{BinaryOp::Equal}, DType::Bool, {x, extreme});
    if (is_float(dtype)) {
      hit = nest_.add(Binary{BinaryOp::Or}, DType::Bool, {hit, nest_.add(Unary{UnaryOp::IsNaN}, DType::Bool, {x})});
    }
    const int here = position(op.axes[0]);
    const DType counter = nest_.instructions[here].dtype;
    const double past_the_end = counter == DType::I32 ? kLargestI32 : kPastAnySize;
    const int never = nest_.literal(counter, last ? 0 : past_the_end);
    const int candidate = nest_.add(Select{}, counter, {hit, here, never});
    finish(converted(nest_.add(Instruction::Fold{last ? ReduceOp::Max : ReduceOp::Min}, counter, {candidate})));
  }

  void operator()(const View& op) {
    const Shape strides = strides_of(kernel_.inputs[0].shape);
    Access access{.operand = 0, .offset = offset_of(op.start, strides), .strides = Shape(rank())};
    for (size_t axis = 0; axis < rank(); ++axis) {
      if (op.source[axis] >= 0) access.strides[axis] = strides[op.source[axis]] * op.step[axis];
    }
    finish(nest_.load(output_.dtype, std::move(access)));
  }

  void operator()(const Pad& op) {
    const Shape& inside = kernel_.inputs[0].shape;
    Shape start(rank());
    Shape extent = output_.shape;
    auto fill = [&] {
      if (product(extent) != 0)
        place(nest_.load(output_.dtype, {.operand = 1, .strides = Shape(rank())}), start, extent);
    };
    // Each axis in turn peels a slab off both ends of what is left.
    for (size_t axis = 0; axis < rank(); ++axis) {
      extent[axis] = op.before[axis];
      fill();
      start[axis] = op.before[axis] + inside[axis];
      extent[axis] = output_.shape[axis] - start[axis];
      fill();
      start[axis] = op.before[axis];
      extent[axis] = inside[axis];
    }
    if (product(inside) != 0) place(load(0), start, inside);
  }

  void operator()(const Concat& op) {
    Shape start(rank());
    for (int input = 0; input < kernel_.inputs.size(); ++input) {
      const Shape& extent = kernel_.inputs[input].shape;
      if (product(extent) != 0) place(load(input), start, extent);
      start[op.axis] += extent[op.axis];
    }
  }

  void operator()(const Gather& op) {
    const Type& data = kernel_.inputs[0];
    const Type& indices = kernel_.inputs[1];
    Shape index_strides = strides_of(indices.shape);
    index_strides.insert(index_strides.begin(), op.axis, Size());
    index_strides.resize(rank());
    int row = nest_.load(indices.dtype, {.operand = 1, .strides = std::move(index_strides)});
    if (indices.dtype != DType::I64) row = nest_.add(Cast{}, DType::I64, {row});
    const int rows =
        nest_.add(Instruction::Index{}, DType::I64, {}, {.offset = data.shape[op.axis], .strides = Shape(rank())});
    row = nest_.add(Binary{BinaryOp::WrapIndex}, DType::I64, {row, rows});
    Shape strides = strides_of(data.shape);
    const Size row_stride = strides[op.axis];
    strides.insert(strides.erase(strides.begin() + op.axis), indices.rank(), Size());
    finish(nest_.add(Instruction::Load{row_stride}, data.dtype, {row}, {.operand = 0, .strides = std::move(strides)}));
  }

  void operator()(const auto&) { fail(ErrorCode::Internal, "{} is not vector work", name_of(kernel_.op)); }

 private:
  static constexpr int64_t kLargestI32 = std::numeric_limits<int32_t>::max();
  static constexpr double kPastAnySize = 0x1p62;

  size_t rank() const { return nest_.axes.size(); }

  static Size offset_of(const Shape& start, const Shape& strides) {
    Size offset;
    for (size_t axis = 0; axis < start.size(); ++axis) offset += start[axis] * strides[axis];
    return offset;
  }

  /// A whole operand, repeated along its axes of size 1.
  static Access whole(int operand, const Shape& shape) {
    Access access{.operand = operand, .strides = strides_of(shape)};
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1) access.strides[axis] = 0;
    }
    return access;
  }

  int load(int input) { return nest_.load(kernel_.inputs[input].dtype, whole(input, kernel_.inputs[input].shape)); }

  /// Adds an instruction that gives each element's index along `axis`.
  int position(int axis) {
    Access access{.strides = Shape(rank())};
    access.strides[axis] = 1;
    const DType dtype = nest_.axes[axis].size.upper_bound() < kLargestI32 ? DType::I32 : DType::I64;
    return nest_.add(Instruction::Index{}, dtype, {}, std::move(access));
  }

  int converted(int value) {
    return nest_.instructions[value].dtype == output_.dtype ? value : nest_.add(Cast{}, output_.dtype, {value});
  }

  void finish(int value) { nest_.store(value, whole(0, output_.shape)); }

  /// Stores `value` in the part of the output that begins at `start`.
  void place(int value, const Shape& start, const Shape& extent) {
    const Shape strides = strides_of(output_.shape);
    nest_.store(value, {0, offset_of(start, strides), strides, extent});
  }

  void elementwise(Instruction::Action action) {
    std::vector<int> arguments;
    for (int input = 0; input < kernel_.inputs.size(); ++input) arguments.push_back(load(input));
    finish(nest_.add(std::move(action), output_.dtype, std::move(arguments)));
  }

  const Kernel& kernel_;
  const Type& output_;
  LoopNest nest_;
};

}  // namespace

bool lowers_to_loops(const Op& op) {
  if (const auto* sizes = std::get_if<Sizes>(&op)) return sizes->values.size() == 1;
  return has_trait(op, Trait::TileProgrammable);
}

TileProgram lower_to_loops(const Kernel& kernel) {
  if (const auto* fused = std::get_if<Fused>(&kernel.op)) return *fused->program;
  if (kernel.outputs[0].elements() == 0) return {};
  Lowering lowering(kernel);
  std::visit(lowering, kernel.op);
  return {schedule_groups(lowering.nest())};
}

}  // namespace jumar
