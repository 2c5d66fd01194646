#pragma once

#include "hal/cpu/tile/step.hpp"

// Arithmetic happens in five lane types: F32, F64, I32, I64 and U64. Its operands are dense along the columns, but for
// those in a `splats` mask, which hold one value per row. A comparison gives 0 or 1 in an integer of its lane's width.
// Each look-up gives null where it has no routine.

namespace jumar::hal::cpu {

/// The vectorised routines of one instruction set.
struct VectorRoutines {
  Routine (*unary)(UnaryOp op, DType lane);
  /// The F32 functions that are more than a few instructions.
  Routine (*function)(UnaryOp op);
  Routine (*power)();
  Routine (*binary)(BinaryOp op, DType lane, unsigned splats);
  Routine (*select)(int width, unsigned splats);
  /// Reduces each row to one value, or with `down` each column.
  Routine (*fold)(ReduceOp op, DType lane, bool down);
  /// Between a lane type and the types that it holds, or its neighbours. Integers wrap.
  Routine (*convert)(DType from, DType to);
  /// out = in[0].slot + row * in[0].row + column * in[0].column
  Routine (*count)(DType lane);
  /// Moves elements of `width` bytes between planes of these strides.
  Routine (*copy)(int width, const Plane& from, const Plane& to, Extent tile);
  /// Copies in[0], moved on by `row_stride` bytes for each unit of the I64 in[1], where that is one per row.
  Routine (*gather_rows)(int width);
  /// The same with an I64 for each column, from a dense table of 32-bit elements.
  Routine (*gather_words)();
  /// Runs `Step::links`.
  Routine (*chain)();
};

/// The routines for instruction_set().
const VectorRoutines& vector_routines();

// One element at a time, for rare operators and types.

Routine scalar_unary(UnaryOp op);  // in F64
Routine scalar_binary(BinaryOp op, DType lane);
/// The narrow floats of `Step::dtype`: from their bits to F32, and from F64 to their bits.
Routine scalar_decode(int width);
Routine scalar_encode(int width);
Routine scalar_copy(int width);
/// As gather_rows, with any strides.
Routine scalar_gather(int width);
/// Types under 8 bits, to and from a byte each. The operand starts at in[2], and its plane counts elements.
Routine scalar_unpack(bool gathers);
Routine scalar_pack();

}  // namespace jumar::hal::cpu
