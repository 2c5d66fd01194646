#pragma once

#include "hal/cpu/tile/assembler.hpp"

namespace jumar::hal::cpu {

/// The type that `dtype`'s arithmetic happens in: F32, F64, I32, I64 or U64.
DType lane_of(DType dtype);
/// Bytes per element in a register, where packed types take a byte each.
int register_width(DType dtype);

/// Emits steps for typed operations on dense tiles. Comparisons give 0 or 1 as I32.
class Arithmetic {
 public:
  explicit Arithmetic(Assembler& assembler) : assembler_(assembler), routines_(assembler.routines()) {}

  Tile number(DType lane, double value);
  /// What a Fold of `dtype` gives for no elements, in `lane`.
  Tile identity(ReduceOp op, DType dtype, DType lane);

  /// From `dtype`'s own bits to its lane.
  Tile widen(const Tile& x, DType dtype);
  /// From `lane`, which for an integer `dtype` is its own, to `dtype`'s bits. It rounds or wraps.
  Tile narrow(const Tile& x, DType lane, DType dtype, Cast mode = {});
  Tile change_lane(const Tile& x, DType from, DType to);

  Tile unary(UnaryOp op, DType lane, const Tile& x);
  Tile binary(BinaryOp op, DType lane, Tile a, Tile b);
  /// The power by multiplications or a root, or nothing if the exponent does not allow that.
  std::optional<Tile> simple_power(DType lane, const Tile& base, double exponent);
  Tile select(Tile condition, Tile yes, Tile no);

 private:
  Tile convert(const Tile& x, DType from, DType to);
  Tile as_truth(const Tile& x);

  Assembler& assembler_;
  const VectorRoutines& routines_;
};

}  // namespace jumar::hal::cpu
