#include <algorithm>

#include "hal/cpu/tile/arithmetic.hpp"
#include "messages/values/fail.hpp"
#include "messages/values/numeric.hpp"

namespace jumar::hal::cpu {
namespace {

using Section = Assembler::Section;

bool is_packed(DType dtype) { return bits_of(dtype) < 8; }

/// A cursor's unit: bytes, but elements for counters and packed types.
int64_t unit_of(const Instruction& instruction) {
  return instruction.as<Instruction::Index>() ? 1 : register_width(instruction.dtype);
}

/// Gives each access a cursor, which `cursor_of` names. A packed operand's address is in the cursor after that.
Code cursors_of(const LoopNest& nest, std::vector<int>& cursor_of) {
  Code code;
  for (const Instruction& instruction : nest.instructions) {
    cursor_of.push_back(static_cast<int>(code.cursors.size()));
    if (!instruction.has_access()) continue;
    const Access& access = instruction.access;
    Cursor::Base base = Cursor::Base::Zero;
    if (instruction.as<Instruction::Load>()) base = Cursor::Base::Input;
    if (instruction.as<Instruction::Store>()) base = Cursor::Base::Output;
    const bool packed = is_packed(instruction.dtype);
    code.cursors.push_back(
        {packed ? Cursor::Base::Zero : base, access.operand, access.offset.value() * unit_of(instruction)});
    if (packed) code.cursors.push_back({base, access.operand});
  }
  code.strides.resize(nest.axes.size() * code.cursors.size());
  for (size_t i = 0; i < nest.instructions.size(); ++i) {
    const Shape& strides = nest.instructions[i].access.strides;
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      code.strides[axis * code.cursors.size() + cursor_of[i]] = strides[axis].value() * unit_of(nest.instructions[i]);
    }
  }
  return code;
}

BinaryOp combiner_of(ReduceOp op) {
  switch (op) {
    case ReduceOp::Sum: return BinaryOp::Add;
    case ReduceOp::Prod: return BinaryOp::Mul;
    case ReduceOp::Min: return BinaryOp::Min;
    default: return BinaryOp::Max;
  }
}

/// Emits each instruction when it is first needed. Where the reduced axes take several tiles, what varies along them
/// is emitted again in each pass that needs it.
class Translator {
 public:
  Translator(const LoopNest& nest, const Tiling& tiling)
      : nest_(nest),
        tiling_(tiling),
        assembler_(cursors_of(nest, cursor_of_), tiling),
        values_(nest.instructions.size()) {
    bool loops = false;
    for (int axis = 0; axis < nest.axes.size(); ++axis) {
      loops |= is_cut(axis);
      several_tiles_ |= is_cut(axis) && nest.axes[axis].reduced;
    }
    reduced_ = {nest.axes[tiling.row_axis].reduced && tiling.tile.rows > 1,
                nest.axes[tiling.column_axis].reduced && tiling.tile.columns > 1};
    for (size_t i = 0; loops && i < values_.size(); ++i) values_[i].section = section_of(at(i));
  }

  Code run() && {
    const std::vector<int> ready = several_tiles_ ? passes_before(nest_) : std::vector<int>(values_.size());
    int passes = 1;
    for (size_t i = 0; i < ready.size(); ++i)
      passes = std::max(passes, ready[i] + (values_[i].section == Section::During ? 2 : 1));
    for (pass_ = 0; pass_ < passes; ++pass_) {
      for (int i = 0; i < ready.size(); ++i) {
        if (at(i).as<Instruction::Store>() && ready[i] == pass_) store(i);
        if (at(i).as<Instruction::Fold>() && ready[i] == pass_ + 1) accumulate(i);
      }
      for (Known& value : values_) {
        if (value.section != Section::During) continue;
        value.unrounded.reset();
        value.wide.reset();
        if (value.bits && !assembler_.in_memory(*value.bits)) value.bits.reset();
      }
    }
    return std::move(assembler_).finish(passes);
  }

 private:
  /// The forms in which an instruction's result exists so far.
  struct Known {
    std::optional<Tile> bits;       // in its own type
    std::optional<Tile> wide;       // the same value in its lane
    std::optional<Tile> unrounded;  // in its lane, before it is rounded or wrapped
    std::optional<Tile> total;      // a Fold's running result
    Section section = Section::Before;
  };

  const Instruction& at(size_t index) const { return nest_.instructions[index]; }
  void enter(int index) { assembler_.enter(pass_, values_[index].section); }

  /// Whether the axis is not covered by exactly one tile.
  bool is_cut(int axis) const { return nest_.axes[axis].size != tiling_.step_along(axis); }

  /// The outermost section in which the instruction can run.
  Section section_of(const Instruction& instruction) const {
    if (instruction.as<Instruction::Fold>()) return Section::Before;
    Section section = instruction.as<Instruction::Store>() ? Section::Before : Section::Prologue;
    for (int axis = 0; axis < instruction.access.strides.size(); ++axis) {
      if (instruction.access.strides[axis] == 0) continue;
      if (several_tiles_ && nest_.axes[axis].reduced) return Section::During;
      if (is_cut(axis)) section = Section::Before;
    }
    for (const int argument : instruction.arguments) section = std::max(section, values_[argument].section);
    return section;
  }

  Tile place_of(int index) const {
    const Shape& strides = at(index).access.strides;
    const int64_t unit = unit_of(at(index));
    return {{cursor_of_[index], tiling_.tile.rows > 1 ? strides[tiling_.row_axis].value() * unit : 0,
             tiling_.tile.columns > 1 ? strides[tiling_.column_axis].value() * unit : 0},
            register_width(at(index).dtype)};
  }
  Tile packed_start(int index) const { return {{cursor_of_[index] + 1}, 1}; }

  Known& computed(int index) {
    Known& value = values_[index];
    if (!value.bits && !value.wide && !value.unrounded) {
      std::visit([&](const auto& action) { compute(index, action); }, at(index).action);
    }
    return value;
  }

  Tile bits(int index) {
    Known& value = computed(index);
    if (!value.bits) {
      enter(index);
      const DType dtype = at(index).dtype;
      value.bits = arithmetic_.narrow(value.wide ? *value.wide : *value.unrounded, lane_of(dtype), dtype);
    }
    return *value.bits;
  }

  Tile wide(int index) {
    Known& value = computed(index);
    if (!value.wide) {
      const Tile narrow = bits(index);
      enter(index);
      value.wide = arithmetic_.widen(narrow, at(index).dtype);
    }
    return *value.wide;
  }

  DType argument_lane(int index) const { return lane_of(at(at(index).arguments[0]).dtype); }

  /// `fits` says that the instruction's type holds the result exactly, so that it needs no rounding or wrapping.
  void set_result(int index, const Tile& result, bool fits) {
    if (fits) {
      values_[index].wide = result;
    } else {
      values_[index].unrounded = result;
    }
  }

  void compute(int index, const Instruction::Literal& literal) {
    const DType dtype = at(index).dtype;
    values_[index].bits = assembler_.literal(register_width(dtype), literal.bits);
    if (bits_of(dtype) == 64 || lane_of(dtype) == dtype) return;
    values_[index].wide = arithmetic_.number(lane_of(dtype), load_number(dtype, &literal.bits, 0));
  }

  void compute(int index, const Instruction::Index&) {
    const Tile counter = place_of(index);
    enter(index);
    values_[index].bits = assembler_.apply(assembler_.routines().count(at(index).dtype), counter.width, {counter});
  }

  void compute(int index, const Instruction::Load& load) {
    const Instruction& instruction = at(index);
    const bool gathers = !instruction.arguments.empty();
    const Tile memory = place_of(index);
    const Tile row = gathers ? wide(instruction.arguments[0]) : packed_start(index);
    enter(index);
    if (!gathers && !is_packed(instruction.dtype)) {
      values_[index].bits = assembler_.expanded(memory);
      return;
    }
    const Form form = memory.form() | row.form();
    const Tile out = assembler_.fresh(memory.width, form);
    Step* step = nullptr;
    if (is_packed(instruction.dtype)) {
      step = &assembler_.emit(scalar_unpack(gathers), form, out, {memory, row, packed_start(index)});
    } else {
      const bool whole_rows = row.stride_in(form) == 0 && memory.stride_in(form) == memory.width;
      const bool words = memory.width == 4 && load.row_stride == 1 && memory.stride_in(form) == 0 &&
                         row.stride_in(form) == sizeof(int64_t);
      const VectorRoutines& vectors = assembler_.routines();
      Routine routine = nullptr;
      if (whole_rows) {
        routine = vectors.gather_rows(memory.width);
      } else if (words) {
        routine = vectors.gather_words();
      }
      step = &assembler_.emit(routine ? routine : scalar_gather(memory.width), form, out, {memory, row});
    }
    step->dtype = instruction.dtype;
    step->row_stride = load.row_stride.value() * memory.width;
    values_[index].bits = out;
  }

  static void compute(int /*index*/, const Instruction::Store&) { fail(ErrorCode::Internal, "a Store has no result"); }

  void store(int index) {
    const Tile value = bits(at(index).arguments[0]);
    const Tile memory = place_of(index);
    enter(index);
    if (!is_packed(at(index).dtype)) return assembler_.store(value, memory);
    assembler_.emit(scalar_pack(), memory.form(), memory, {value, value, packed_start(index)}).dtype = at(index).dtype;
  }

  void compute(int index, const Unary& unary) {
    const Instruction& instruction = at(index);
    const Tile x = wide(instruction.arguments[0]);
    enter(index);
    const bool logical = instruction.dtype == DType::Bool;
    const Tile result =
        logical && unary.op == UnaryOp::Not ? negated(x) : arithmetic_.unary(unary.op, argument_lane(index), x);
    set_result(index, result, logical || unary.op == UnaryOp::Relu);
  }

  Tile negated(const Tile& truth) {
    return arithmetic_.binary(BinaryOp::Xor, DType::I32, truth, arithmetic_.number(DType::I32, 1));
  }

  void compute(int index, const Binary& binary) {
    const Instruction& second = at(at(index).arguments[1]);
    const Tile a = wide(at(index).arguments[0]);
    const Tile b = wide(at(index).arguments[1]);
    const DType lane = argument_lane(index);
    enter(index);
    BinaryOp op = binary.op;
    if (second.dtype == DType::Bool && op == BinaryOp::Add) op = BinaryOp::Or;
    if (second.dtype == DType::Bool && op == BinaryOp::Sub) op = BinaryOp::Xor;
    std::optional<Tile> result;
    if (const auto* exponent = second.as<Instruction::Literal>(); exponent && op == BinaryOp::Pow) {
      result = arithmetic_.simple_power(lane, a, load_number(second.dtype, &exponent->bits, 0));
    }
    if (!result) result = arithmetic_.binary(op, lane, a, b);
    set_result(index, *result, at(index).dtype == DType::Bool || op == BinaryOp::Min || op == BinaryOp::Max);
  }

  void compute(int index, const Select&) {
    const std::vector<int>& arguments = at(index).arguments;
    const DType dtype = at(index).dtype;
    const Tile condition = wide(arguments[0]);
    if (!is_float(dtype) || lane_of(dtype) == dtype) {
      const Tile yes = wide(arguments[1]);
      const Tile no = wide(arguments[2]);
      enter(index);
      return set_result(index, arithmetic_.select(condition, yes, no), true);
    }
    // Narrow floats pass as integers, so that every bit survives.
    const DType raw = bits_of(dtype) == 16 ? DType::U16 : DType::U8;
    const Tile yes = bits(arguments[1]);
    const Tile no = bits(arguments[2]);
    enter(index);
    const Tile chosen = arithmetic_.select(condition, arithmetic_.widen(yes, raw), arithmetic_.widen(no, raw));
    values_[index].bits = arithmetic_.narrow(chosen, DType::I32, raw);
  }

  void compute(int index, const Cast& mode) {
    const DType to = at(index).dtype;
    const DType from = argument_lane(index);
    const Tile x = wide(at(index).arguments[0]);
    enter(index);
    if (to == DType::Bool) {
      return set_result(index, negated(arithmetic_.binary(BinaryOp::Equal, from, x, arithmetic_.number(from, 0))),
                        true);
    }
    if (!is_float(to) || lane_of(to) == to)
      return set_result(index, arithmetic_.change_lane(x, from, lane_of(to)), false);
    // The value must be rounded only once. Going through F32 is safe here, since an integer that F32 rounds is past
    // F16's range.
    const DType lane = to == DType::F16 && !is_float(from) ? DType::F32 : from;
    values_[index].bits = arithmetic_.narrow(arithmetic_.change_lane(x, from, lane), lane, to, mode);
  }

  ReduceOp fold_op(int index) const {
    const ReduceOp op = at(index).as<Instruction::Fold>()->op;
    return at(index).dtype == DType::Bool && op == ReduceOp::Sum ? ReduceOp::Max : op;
  }

  /// Sums of F32 are carried from tile to tile in F64.
  DType total_lane(int index) const {
    return argument_lane(index) == DType::F32 && fold_op(index) == ReduceOp::Sum ? DType::F64 : argument_lane(index);
  }

  Tile fold_tile(int index) {
    const Tile x = wide(at(index).arguments[0]);
    assembler_.enter(pass_, several_tiles_ ? Section::During : Section::Before);
    return assembler_.fold(fold_op(index), argument_lane(index), assembler_.expanded(x, reduced_), reduced_);
  }

  void accumulate(int index) {
    const ReduceOp op = fold_op(index);
    const DType lane = total_lane(index);
    const Tile part = arithmetic_.change_lane(fold_tile(index), argument_lane(index), lane);
    const Tile total = assembler_.fresh(part.width, part.form());
    const Routine combine = assembler_.routines().binary(combiner_of(op), lane, 0);
    assembler_.emit(combine, total.form(), total, {total, part});
    assembler_.enter(pass_, Section::Before);
    assembler_.copy(arithmetic_.identity(op, at(index).dtype, lane), total);
    assembler_.enter(pass_, Section::Merge);
    assembler_.emit(combine, total.form(), total, {total, assembler_.partner(total)});
    values_[index].total = total;
  }

  void compute(int index, const Instruction::Fold&) {
    if (!several_tiles_) return set_result(index, fold_tile(index), false);
    enter(index);
    set_result(index, arithmetic_.change_lane(*values_[index].total, total_lane(index), argument_lane(index)), false);
  }

  const LoopNest& nest_;
  const Tiling& tiling_;
  std::vector<int> cursor_of_;
  Assembler assembler_;
  Arithmetic arithmetic_{assembler_};
  std::vector<Known> values_;
  Form reduced_;                // the directions of a tile that are reduced
  bool several_tiles_ = false;  // whether the reduced axes take more than one tile
  int pass_ = 0;
};

}  // namespace

Code translate(const LoopNest& nest, const Tiling& tiling) { return Translator(nest, tiling).run(); }

}  // namespace jumar::hal::cpu
