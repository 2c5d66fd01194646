#pragma once

#include "runtime/onnx/context.hpp"

namespace jumar::frontend {

/// Tables of cosines and sines, with one row for each position and one column for each pair of elements to rotate.
struct RotaryTables {
  Var cosines;
  Var sines;
};

/// The rotary embedding of `x`, which is [batch, heads, length, size]. `positions` broadcasts to [batch, length].
Var rotate_at(Var x, Var positions, const RotaryTables& tables, bool interleaved);

}  // namespace jumar::frontend
