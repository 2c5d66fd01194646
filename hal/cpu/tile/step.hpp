#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "messages/op.hpp"

// The interpreter's machine code. A step applies one routine to a tile of rows and columns.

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

struct Step;
using Routine = void (*)(const Step& step, const Slot* slots, Extent extent);

struct Step {
  Routine run = nullptr;
  Span span = Span::Point;
  DType dtype = DType::Undefined;  // the narrow type, for routines that serve several
  Cast mode;
  Plane out;
  std::array<Plane, 3> in;
  int64_t row_stride = 0;  // of a gather's table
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
