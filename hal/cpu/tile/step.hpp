#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "messages/plan/op.hpp"

// The interpreter's machine code. A loop nest is cut into tiles of rows and columns, and a step applies one routine to
// one tile. Its operands are planes: each names a slot that holds a start address, and has a stride for each direction.

namespace jumar::hal::cpu {

/// Where an operand's current tile starts: an address, or for counters and packed types an element number.
using Slot = intptr_t;

/// A tile's place. Strides are in its slot's unit.
struct Plane {
  int slot = 0;
  int64_t row = 0;
  int64_t column = 0;
};

struct Extent {
  int64_t rows = 1;
  int64_t columns = 1;
};

/// How much of the current tile a step covers.
enum class Span : uint8_t {
  Rows,       // every row and column
  Flat,       // the same, where all its operands hold the rows back to back: one long row
  OneRow,     // values that vary only along the columns
  OneColumn,  // values that vary only along the rows, taken as one row
  Point,
};

/// What a link of a chain does to the accumulator, a few vectors of 32-bit elements that stay in the CPU's registers.
// clang-format off
enum class Verb : uint8_t {
  None,  // ends a chain
  Load, LoadByte, LoadHalf,
  Store, StoreByte, StoreHalf,
  Neg, Abs, Relu, Square, Sqrt, Round, FromInteger, ToInteger, Exp, Sigmoid, Tanh, Gelu,
  Add, Sub, Mul, Div, Min, Max, Less,
  Select,
  Quantize,  // Div, Round, an Add if there is a second operand, a clamp, and ToInteger
  SumAcross, MaxAcross, SumDown,  // into a plane; a chain has at most one that goes across
};
// clang-format on

/// One operation of a chain. Its code selects a case of the chain interpreter.
struct Link {
  static constexpr int kSplatMasks = 4;
  static constexpr int kCodesPerVerb = 3 * kSplatMasks;
  /// `position` says which of up to three operands the accumulator is. `splats` has a bit for each other operand, which
  /// is set if that operand holds one value for each row.
  static constexpr uint16_t code_of(Verb verb, int position = 0, int splats = 0) {
    return static_cast<int>(verb) * kCodesPerVerb + position * kSplatMasks + splats;
  }
  static constexpr size_t kCodes = (static_cast<size_t>(Verb::SumDown) + 1) * kCodesPerVerb;
  Verb verb() const { return static_cast<Verb>(code / kCodesPerVerb); }

  uint16_t code = 0;
  Plane plane;        // Without strides it holds one accumulator, unless it is a splat.
  int64_t pitch = 0;  // between the accumulator's rows
  Plane second;       // the third operand of a Select or a Quantize
  int64_t second_pitch = 0;
  float low = 0;  // the bounds of a Quantize
  float high = 0;
};

/// The most that an accumulator needs in memory.
constexpr int64_t kAccumulatorBytes = 1024;
constexpr int64_t kAccumulatorPitch = 256;

struct Step;
using Routine = void (*)(const Step& step, const Slot* slots, Extent extent);

struct Step {
  Routine run = nullptr;
  Span span = Span::Point;
  DType dtype = DType::Undefined;  // the narrow type, for routines that serve several
  Cast mode;
  Verb fold = Verb::None;  // a chain's fold across, whose result is `out`
  Plane out;
  std::array<Plane, 3> in;
  int64_t row_stride = 0;       // of a gather's table
  const Link* links = nullptr;  // of a chain
};

/// The start of a plane's row.
template <class T>
inline T* row_of(const Plane& plane, const Slot* slots, int64_t row = 0) {
  return reinterpret_cast<T*>(slots[plane.slot] + row * plane.row);  // NOLINT(performance-no-int-to-ptr)
}

/// Moves a pointer by a plane's stride.
template <class T>
inline T* offset_by(T* pointer, int64_t bytes) {
  return reinterpret_cast<T*>(const_cast<char*>(reinterpret_cast<const char*>(pointer)) + bytes);
}

}  // namespace jumar::hal::cpu
