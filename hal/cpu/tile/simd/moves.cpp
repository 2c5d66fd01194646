// clang-format off
#include "hal/cpu/simd/targets.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/tile/simd/moves.cpp"
#include <hwy/foreach_target.h>
// clang-format on

#include <cstring>

#include "hal/cpu/tile/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {
namespace {

template <class T>
constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());

struct Same {
  template <class V>
  HWY_INLINE V operator()(V x) const {
    return x;
  }
};

template <class T, bool kSplat>
void copy_rows(const Step& step, const Slot* slots, Extent extent) {
  using D = hn::ScalableTag<T>;
  map_rows<kCheapUnroll>(D(), step, slots, extent, Same(), RowReader<D, kSplat>(step.in[0], slots));
}

template <class T>
void gather_rows(const Step& step, const Slot* slots, Extent extent) {
  const hn::ScalableTag<T> d;
  for (int64_t row = 0; row < extent.rows; ++row) {
    const int64_t chosen = *row_of<const int64_t>(step.in[1], slots, row);
    const T* in = offset_by(row_of<const T>(step.in[0], slots, row), chosen * step.row_stride);
    T* out = row_of<T>(step.out, slots, row);
    int64_t i = 0;
    for (; i + kLanes<T> <= extent.columns; i += kLanes<T>) hn::StoreU(hn::LoadU(d, in + i), d, out + i);
    if (i < extent.columns) hn::StoreN(hn::LoadN(d, in + i, extent.columns - i), d, out + i, extent.columns - i);
  }
}

/// Gathers one vector of words for each of `rows` rows that make the same choices. It shuffles the few vectors of the
/// table that hold them, and returns false if the choices lie too far apart for that.
HWY_INLINE bool shuffle_words(const int64_t* chosen, const uint32_t* table, int64_t table_pitch, uint32_t* out,
                              int64_t out_pitch, int64_t rows) {
  const hn::ScalableTag<uint32_t> d;
  constexpr int64_t kCount = kLanes<uint32_t>;
  const uint64_t reach = chosen[kCount - 1] - chosen[0];
  if (reach >= 4 * kCount) return false;
  const hn::ScalableTag<int64_t> wide;
  const auto first = hn::Set(wide, chosen[0]);
  const auto front = hn::BitCast(d, hn::Sub(hn::LoadU(wide, chosen), first));
  const auto back = hn::BitCast(d, hn::Sub(hn::LoadU(wide, chosen + kCount / 2), first));
  const auto offsets = hn::ConcatEven(d, back, front);
  const auto astray = hn::Or(hn::Gt(offsets, hn::Set(d, reach)), hn::Ne(hn::ConcatOdd(d, back, front), hn::Zero(d)));
  if (!hn::AllFalse(d, astray)) return false;

  const auto lanes = hn::IndicesFromVec(d, hn::And(offsets, hn::Set(d, kCount - 1)));
  const uint64_t last_part = reach & -kCount;
  const size_t last_lanes = reach + 1 - last_part;
  table += chosen[0];
  for (int64_t row = 0; row < rows; ++row, table = offset_by(table, table_pitch), out = offset_by(out, out_pitch)) {
    auto result = hn::TableLookupLanes(hn::LoadN(d, table + last_part, last_lanes), lanes);
    for (uint64_t end = last_part; end > 0; end -= kCount) {
      const auto earlier = hn::TableLookupLanes(hn::LoadU(d, table + end - kCount), lanes);
      result = hn::IfThenElse(hn::Lt(offsets, hn::Set(d, end)), earlier, result);
    }
    hn::StoreU(result, d, out);
  }
  return true;
}

/// Single words of a dense table. Where a vector's choices lie close together, as in a resize, they are shuffled.
void gather_words(const Step& step, const Slot* slots, Extent extent) {
  const int64_t together = step.in[1].row == 0 ? extent.rows : 1;
  for (int64_t first_row = 0; first_row < extent.rows; first_row += together) {
    const auto* table = row_of<const uint32_t>(step.in[0], slots, first_row);
    const auto* chosen = row_of<const int64_t>(step.in[1], slots, first_row);
    auto* out = row_of<uint32_t>(step.out, slots, first_row);
    int64_t shuffled = 0;
    while (shuffled + kLanes<uint32_t> <= extent.columns &&
           shuffle_words(chosen + shuffled, table, step.in[0].row, out + shuffled, step.out.row, together)) {
      shuffled += kLanes<uint32_t>;
    }
    for (int64_t row = 0; row < together; ++row) {
#pragma GCC unroll 8
      for (int64_t i = shuffled; i < extent.columns; ++i) std::memcpy(out + i, table + chosen[i], sizeof *out);
      table = offset_by(table, step.in[0].row);
      out = offset_by(out, step.out.row);
    }
  }
}

template <class T>
void reverse_rows(const Step& step, const Slot* slots, Extent extent) {
  const hn::ScalableTag<T> d;
  for (int64_t row = 0; row < extent.rows; ++row) {
    const T* in = row_of<const T>(step.in[0], slots, row);
    T* out = row_of<T>(step.out, slots, row);
    int64_t i = 0;
    for (; i + kLanes<T> <= extent.columns; i += kLanes<T>) {
      hn::StoreU(hn::Reverse(d, hn::LoadU(d, in - i - (kLanes<T> - 1))), d, out + i);
    }
    for (; i < extent.columns; ++i) out[i] = in[-i];
  }
}

/// Reads every kPitch-th element. Rows that lie side by side in the source are read together.
template <class T, int kPitch>
void deinterleave(const Step& step, const Slot* slots, Extent extent) {
  const hn::ScalableTag<T> d;
  const int64_t together = step.in[0].row == sizeof(T) ? kPitch : 1;
  const int64_t pitch = step.out.row;
  for (int64_t row = 0; row < extent.rows; row += together) {
    const int64_t rows = HWY_MIN(together, extent.rows - row);
    const T* in = row_of<const T>(step.in[0], slots, row);
    T* out = row_of<T>(step.out, slots, row);
    const int64_t readable = extent.columns - (rows < kPitch ? 1 : 0);  // the last gap may lie past the operand
    int64_t i = 0;
    for (; i + kLanes<T> <= readable; i += kLanes<T>) {
      hn::Vec<decltype(d)> parts[4];
      if constexpr (kPitch == 2) hn::LoadInterleaved2(d, in + i * 2, parts[0], parts[1]);
      if constexpr (kPitch == 3) hn::LoadInterleaved3(d, in + i * 3, parts[0], parts[1], parts[2]);
      if constexpr (kPitch == 4) hn::LoadInterleaved4(d, in + i * 4, parts[0], parts[1], parts[2], parts[3]);
#pragma GCC unroll 4
      for (int k = 0; k < kPitch; ++k) {
        if (k < rows) hn::StoreU(parts[k], d, offset_by(out, k * pitch) + i);
      }
    }
    for (int64_t k = 0; k < rows; ++k) {
      for (int64_t j = i; j < extent.columns; ++j) offset_by(out, k * pitch)[j] = in[j * kPitch + k];
    }
  }
}

/// Writes exactly kPitch rows side by side.
template <class T, int kPitch>
void interleave(const Step& step, const Slot* slots, Extent extent) {
  const hn::ScalableTag<T> d;
  const T* in[kPitch];
  for (int k = 0; k < kPitch; ++k) in[k] = row_of<const T>(step.in[0], slots, k);
  T* out = row_of<T>(step.out, slots);
  int64_t i = 0;
  for (; extent.rows == kPitch && i + kLanes<T> <= extent.columns; i += kLanes<T>) {
    const auto a = hn::LoadU(d, in[0] + i), b = hn::LoadU(d, in[1] + i);
    if constexpr (kPitch == 2) hn::StoreInterleaved2(a, b, d, out + i * 2);
    if constexpr (kPitch == 3) hn::StoreInterleaved3(a, b, hn::LoadU(d, in[2] + i), d, out + i * 3);
    if constexpr (kPitch == 4) {
      hn::StoreInterleaved4(a, b, hn::LoadU(d, in[2] + i), hn::LoadU(d, in[3] + i), d, out + i * 4);
    }
  }
  for (; i < extent.columns; ++i) {
    for (int k = 0; k < extent.rows; ++k) out[i * kPitch + k] = in[k][i];
  }
}

/// Writes each row to every few elements and leaves those between alone, since another thread may be writing them.
template <class T>
void spread(const Step& step, const Slot* slots, Extent extent) {
  const hn::ScalableTag<T> d;
  const int64_t pitch = step.out.column / sizeof(T);
  const int per_vector = (static_cast<int>(kLanes<T> + pitch) - 1) / static_cast<int>(pitch);
  // This divides each lane's number by the pitch, which is exact for numbers so small.
  constexpr int kFractionBits = 8;
  const auto places = hn::Iota(d, 0);
  const auto reciprocal = hn::Set(d, (1 << kFractionBits) / static_cast<int>(pitch) + 1);
  const auto sources = hn::ShiftRight<kFractionBits>(hn::Mul(places, reciprocal));
  const auto table = hn::IndicesFromVec(d, sources);
  const auto used = hn::Eq(hn::Mul(sources, hn::Set(d, pitch)), places);
  for (int64_t row = 0; row < extent.rows; ++row) {
    const T* in = row_of<const T>(step.in[0], slots, row);
    T* out = row_of<T>(step.out, slots, row);
    int64_t i = 0;
    for (; i + kLanes<T> <= extent.columns; i += per_vector) {
      hn::BlendedStore(hn::TableLookupLanes(hn::LoadU(d, in + i), table), used, d, out + i * pitch);
    }
    for (; i < extent.columns; i += per_vector) {
      const int64_t left = extent.columns - i;
      const auto inside = hn::And(used, hn::Lt(sources, hn::Set(d, left)));
      hn::BlendedStore(hn::TableLookupLanes(hn::LoadN(d, in + i, left), table), inside, d, out + i * pitch);
    }
  }
}

template <class D, size_t kCount>
HWY_INLINE void transpose_square(D d, hn::Vec<D> (&lines)[kCount]) {
#pragma GCC unroll 4
  for (size_t width = 1; width < kCount; width *= 2) {
    hn::Vec<D> next[kCount];
#pragma GCC unroll 8
    for (size_t k = 0; k < kCount / 2; ++k) {
      next[2 * k] = hn::InterleaveWholeLower(d, lines[k], lines[k + kCount / 2]);
      next[2 * k + 1] = hn::InterleaveWholeUpper(d, lines[k], lines[k + kCount / 2]);
    }
#pragma GCC unroll 16
    for (size_t k = 0; k < kCount; ++k) lines[k] = next[k];
  }
}

/// One of the planes is dense along its columns, and the other along its rows.
template <class T, int kLongestSide>
void transpose(const Step& step, const Slot* slots, Extent extent) {
  const hn::CappedTag<T, kLongestSide> d;
  constexpr int64_t kSide = hn::MaxLanes(d);
  const bool reads_rows = step.in[0].column == sizeof(T);
  const int64_t lines = reads_rows ? extent.rows : extent.columns;
  const int64_t length = reads_rows ? extent.columns : extent.rows;
  const int64_t in_pitch = reads_rows ? step.in[0].row : step.in[0].column;
  const int64_t out_pitch = reads_rows ? step.out.column : step.out.row;
  for (int64_t line = 0; line < lines; line += kSide) {
    for (int64_t i = 0; i < length; i += kSide) {
      const T* in = offset_by(row_of<const T>(step.in[0], slots), line * in_pitch) + i;
      T* out = offset_by(row_of<T>(step.out, slots), i * out_pitch) + line;
      const int64_t height = HWY_MIN(kSide, lines - line);
      const int64_t width = HWY_MIN(kSide, length - i);
      hn::Vec<decltype(d)> square[kSide];
      if (height == kSide && width == kSide) {
#pragma GCC unroll 16
        for (int k = 0; k < kSide; ++k) square[k] = hn::LoadU(d, offset_by(in, k * in_pitch));
        transpose_square(d, square);
#pragma GCC unroll 16
        for (int k = 0; k < kSide; ++k) hn::StoreU(square[k], d, offset_by(out, k * out_pitch));
      } else if (sizeof(T) >= 4 && height * width >= 2 * kSide) {
#pragma GCC unroll 16
        for (int k = 0; k < kSide; ++k) square[k] = hn::LoadN(d, offset_by(in, k * in_pitch), k < height ? width : 0);
        transpose_square(d, square);
#pragma GCC unroll 16
        for (int k = 0; k < kSide; ++k) {
          if (k < width) hn::StoreN(square[k], d, offset_by(out, k * out_pitch), height);
        }
      } else {
        for (int64_t k = 0; k < height; ++k) {
          for (int64_t j = 0; j < width; ++j) offset_by(out, j * out_pitch)[k] = offset_by(in, k * in_pitch)[j];
        }
      }
    }
  }
}

/// A thin tile takes smaller squares, since it would fill at most half of each large one.
template <class T>
Routine transpose_for(Extent tile) {
  constexpr int kSide = 16;
  if constexpr (sizeof(T) == 4 && kLanes<T> >= kSide) {
    if (HWY_MIN(tile.rows, tile.columns) <= kSide / 2) return transpose<T, kSide / 2>;
  }
  return transpose<T, kSide>;
}

template <class T>
Routine copy_in(const Plane& from, const Plane& to, Extent tile) {
  constexpr int64_t kWidth = sizeof(T);
  if (to.column == kWidth) {
    if (from.column == kWidth) return copy_rows<T, false>;
    if (from.column == 0) return copy_rows<T, true>;
    if (from.column == -kWidth) return reverse_rows<T>;
    if (from.column == 2 * kWidth) return deinterleave<T, 2>;
    if (from.column == 3 * kWidth) return deinterleave<T, 3>;
    if (from.column == 4 * kWidth) return deinterleave<T, 4>;
    return from.row == kWidth && tile.rows > 1 ? transpose_for<T>(tile) : nullptr;
  }
  if (from.column != kWidth) return nullptr;
  if (to.row == kWidth && to.column == tile.rows * kWidth) {
    if (tile.rows == 2) return interleave<T, 2>;
    if (tile.rows == 3) return interleave<T, 3>;
    if (tile.rows == 4) return interleave<T, 4>;
  }
  if constexpr (kWidth >= 4 && HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3) {  // others lack a quick masked store
    const int64_t interleaved = to.row == kWidth ? tile.rows : 1;
    if (to.column > 0 && to.column * 2 * interleaved <= kLanes<T> * kWidth) return spread<T>;
  }
  return to.row == kWidth && tile.rows > 1 ? transpose_for<T>(tile) : nullptr;
}

}  // namespace

Routine copy_routine(int width, const Plane& from, const Plane& to, Extent tile) {
  switch (width) {
    case 1: return copy_in<uint8_t>(from, to, tile);
    case 2: return copy_in<uint16_t>(from, to, tile);
    case 4: return copy_in<uint32_t>(from, to, tile);
    case 8: return copy_in<uint64_t>(from, to, tile);
    default: return nullptr;
  }
}

Routine gather_words_routine() { return gather_words; }

Routine gather_rows_routine(int width) {
  switch (width) {
    case 1: return gather_rows<uint8_t>;
    case 2: return gather_rows<uint16_t>;
    case 4: return gather_rows<uint32_t>;
    case 8: return gather_rows<uint64_t>;
    default: return nullptr;
  }
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
