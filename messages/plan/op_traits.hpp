#pragma once

#include <string_view>

#include "messages/plan/op.hpp"

// What passes and devices need to know about each primitive. The table is in op_traits.cpp.

namespace jumar {

enum class Trait : uint8_t {
  /// Each element of the result depends only on the operands' elements at the same position.
  Elementwise,
  /// It multiplies matrices, so an NPU runs it on its matrix engine and `precision` narrows it.
  MatrixProduct,
  /// runtime/ir/composites.cpp can express it in other primitives, for an engine that has no kernel for it.
  Composite,
  /// A composite that the planner makes only for a device that takes it. The host's passes never see it.
  FormedForDevice,
  /// It can be lowered to the loops of a tile program, and so can be fused.
  TileProgrammable,
  /// The host's `tune` pass may replace it with a Tuned kernel.
  Tunable,
  /// The compiler may run it on the host when all its inputs are constants.
  Folds,
  /// It must run even if nothing reads its result, because other devices wait for it.
  HasEffect,
  /// A rewrite neither merges nor folds it: it may draw random numbers, or an earlier pass chose its exact form.
  CopiedVerbatim,
  /// Its operands' types are part of its meaning, so `precision` leaves them alone.
  FixedTypes,
  /// The host prepares its kernel in microseconds, without generating code.
  QuickToPrepare,
};

bool has_trait(const Op& op, Trait trait);

/// The name of the primitive's struct, such as "Binary". name_of gives the more exact "Add".
std::string_view primitive_name(const Op& op);

}  // namespace jumar
