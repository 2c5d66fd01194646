// Applies a vector function to every row of a tile. Highway includes this once per target.
#if defined(JUMAR_TILE_ROWS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef JUMAR_TILE_ROWS_INL
#undef JUMAR_TILE_ROWS_INL
#else
#define JUMAR_TILE_ROWS_INL
#endif

#include <hwy/highway.h>

#include "hal/cpu/tile/step.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// One operand's current row: its elements, or with kSplat its one value.
template <class D, bool kSplat = false>
class RowReader {
 public:
  HWY_INLINE RowReader(const Plane& plane, const Slot* slots)
      : row_(row_of<const T>(plane, slots)), pitch_(plane.row) {}

  HWY_INLINE void start_row() {
    if constexpr (kSplat) splat_ = hn::Set(D(), *row_);
  }
  HWY_INLINE void end_row() { row_ = offset_by(row_, pitch_); }
  HWY_INLINE hn::Vec<D> at(int64_t column) const {
    if constexpr (kSplat) return splat_;
    return hn::LoadU(D(), row_ + column);
  }
  HWY_INLINE hn::Vec<D> last(int64_t column, size_t count) const {
    if constexpr (kSplat) return splat_;
    return hn::LoadN(D(), row_ + column, count);
  }

 private:
  using T = hn::TFromD<D>;
  const T* row_;
  int64_t pitch_;
  hn::Vec<D> splat_;
};

/// out = function(readers...), kUnroll vectors at a time. It touches nothing past a row's end.
template <int kUnroll, class D, class Function, class... Readers>
HWY_INLINE void map_rows(D d, const Step& step, const Slot* slots, Extent extent, Function function,
                         Readers... readers) {
  constexpr int64_t kLanes = hn::MaxLanes(d);
  auto* out = row_of<hn::TFromD<D>>(step.out, slots);
  const int64_t pitch = step.out.row;
  const int64_t whole = extent.columns & -kLanes;
  const size_t rest = extent.columns - whole;
  for (int64_t row = 0; row < extent.rows; ++row) {
    (readers.start_row(), ...);
    int64_t i = 0;
    if constexpr (kUnroll > 1) {
      for (; i + kUnroll * kLanes <= whole; i += kUnroll * kLanes) {
        hn::Vec<D> results[kUnroll];
#pragma GCC unroll 4
        for (int k = 0; k < kUnroll; ++k) results[k] = function(readers.at(i + k * kLanes)...);
#pragma GCC unroll 4
        for (int k = 0; k < kUnroll; ++k) hn::StoreU(results[k], d, out + i + k * kLanes);
      }
    }
    for (; i < whole; i += kLanes) hn::StoreU(function(readers.at(i)...), d, out + i);
    if (rest != 0) hn::StoreN(function(readers.last(i, rest)...), d, out + i, rest);
    (readers.end_row(), ...);
    out = offset_by(out, pitch);
  }
}

/// Unrolling pays where a vector is a large part of a row's work.
constexpr int kCheapUnroll = HWY_MAX_BYTES >= 32 ? 4 : 1;

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
