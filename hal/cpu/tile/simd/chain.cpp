// clang-format off
#include "hal/cpu/simd/targets.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/tile/simd/chain.cpp"
#include <hwy/foreach_target.h>
// clang-format on

#include <array>

#include "hal/cpu/tile/math-inl.hpp"
#include "hal/cpu/tile/operators-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {

#if HWY_ARCH_X86 && HWY_TARGET > HWY_AVX2  // too few registers, and no masked loads

Routine chain_routine() { return nullptr; }

#else

namespace {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
constexpr D d;
constexpr hn::RebindToSigned<D> kIntegers;
constexpr hn::RebindToUnsigned<D> kUnsigned;
constexpr hn::Rebind<uint8_t, D> kBytes;
constexpr hn::Rebind<hwy::float16_t, D> kHalves;
constexpr int64_t kLanes = hn::MaxLanes(d);
constexpr int kVectors = HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2 ? 8 : 16;  // half of the CPU's registers
constexpr int kStrip = 4;  // vectors across, where the accumulator takes several rows
constexpr int kStripRows = kVectors / kStrip;
static_assert(kVectors * sizeof(V) <= kAccumulatorBytes && kStrip * sizeof(V) <= kAccumulatorPitch);

// The accumulator stays in registers only where every loop over it is unrolled.
#define JUMAR_EACH(k, count) _Pragma("GCC unroll 16") for (int k = 0; k < (count); ++k)

/// kRows rows of kWidth vectors at one place in a tile. A kPartial strip reaches past the end of the rows.
template <int kRows, int kWidth, bool kPartial>
struct Accumulator {
  static constexpr int kCount = kRows * kWidth;

  const Slot* slots;
  int64_t row;
  int64_t column;
  size_t lanes[kStrip];  // in each vector across a strip
  V values[kCount];

  template <class T>
  struct Place {
    T* start;
    int64_t pitch;

    HWY_INLINE T* row_of(int k) const { return offset_by(start, k / kWidth * pitch); }
    HWY_INLINE T* at(int k) const { return row_of(k) + k % kWidth * kLanes; }
  };

  template <class T = float>
  HWY_INLINE Place<T> place(const Plane& plane, int64_t pitch) const {
    return {offset_by(row_of<T>(plane, slots, row), column * plane.column), pitch};
  }

  template <class Tag, class T>
  HWY_INLINE hn::Vec<Tag> read(Tag tag, Place<T> from, int k) const {
    return kPartial ? hn::LoadN(tag, from.at(k), lanes[k % kStrip]) : hn::LoadU(tag, from.at(k));
  }

  template <class Tag, class T>
  HWY_INLINE void write(hn::Vec<Tag> value, Tag tag, Place<T> to, int k) const {
    // Before AVX-512, a masked store is slow.
    if (!kPartial || (sizeof(V) < 64 && lanes[k % kStrip] == kLanes)) return hn::StoreU(value, tag, to.at(k));
    hn::StoreN(value, tag, to.at(k), lanes[k % kStrip]);
  }

  HWY_INLINE V operand(Place<float> from, bool splat, int k) const {
    return splat ? hn::Set(d, *from.row_of(k)) : read(d, from, k);
  }

  HWY_INLINE void load(const Link& link, bool splat) {
    const auto from = place(link.plane, link.pitch);
    JUMAR_EACH(k, kCount) values[k] = operand(from, splat, k);
  }
  HWY_INLINE void load_bytes(const Link& link) {
    const auto from = place<uint8_t>(link.plane, link.pitch);
    JUMAR_EACH(k, kCount) values[k] = hn::BitCast(d, hn::PromoteTo(kIntegers, read(kBytes, from, k)));
  }
  HWY_INLINE void load_halves(const Link& link) {
    const auto from = place<hwy::float16_t>(link.plane, link.pitch);
    JUMAR_EACH(k, kCount) values[k] = hn::PromoteTo(d, read(kHalves, from, k));
  }
  HWY_INLINE void store(const Link& link) const {
    const auto to = place(link.plane, link.pitch);
    JUMAR_EACH(k, kCount) write(values[k], d, to, k);
  }
  HWY_INLINE void store_bytes(const Link& link) const {
    const auto to = place<uint8_t>(link.plane, link.pitch);
    JUMAR_EACH(k, kCount) write(hn::TruncateTo(kBytes, hn::BitCast(kUnsigned, values[k])), kBytes, to, k);
  }
  HWY_INLINE void store_halves(const Link& link) const {
    const auto to = place<hwy::float16_t>(link.plane, link.pitch);
    JUMAR_EACH(k, kCount) write(hn::DemoteTo(kHalves, values[k]), kHalves, to, k);
  }

  template <Verb kVerb>
  HWY_INLINE void map() {
    JUMAR_EACH(k, kCount) {
      V& x = values[k];
      if constexpr (kVerb == Verb::Neg) x = hn::Neg(x);
      if constexpr (kVerb == Verb::Abs) x = hn::Abs(x);
      if constexpr (kVerb == Verb::Relu) x = relu(d, x);
      if constexpr (kVerb == Verb::Square) x = hn::Mul(x, x);
      if constexpr (kVerb == Verb::Sqrt) x = hn::Sqrt(x);
      if constexpr (kVerb == Verb::Round) x = hn::Round(x);
      if constexpr (kVerb == Verb::FromInteger) x = hn::ConvertTo(d, hn::BitCast(kIntegers, x));
      if constexpr (kVerb == Verb::ToInteger) x = hn::BitCast(d, hn::ConvertTo(kIntegers, x));
      if constexpr (kVerb == Verb::Exp) x = exp(d, x);
      if constexpr (kVerb == Verb::Sigmoid) x = sigmoid(d, x);
      if constexpr (kVerb == Verb::Tanh) x = tanh(d, x);
      if constexpr (kVerb == Verb::Gelu) x = gelu(d, x);
    }
  }

  template <BinaryOp kOp>
  HWY_INLINE void combine(const Link& link, int position, bool splat) {
    const auto from = place(link.plane, link.pitch);
    JUMAR_EACH(k, kCount) {
      const V other = operand(from, splat, k);
      values[k] = position == 0 ? Operator<kOp>()(values[k], other) : Operator<kOp>()(other, values[k]);
    }
  }

  /// The accumulator is the condition, or the first or second choice.
  HWY_INLINE void select(const Link& link, int position, bool splat, bool second_splat) {
    const auto first = place(link.plane, link.pitch);
    const auto second = place(link.second, link.second_pitch);
    JUMAR_EACH(k, kCount) {
      const V a = operand(first, splat, k);
      const V b = operand(second, second_splat, k);
      const auto refused =
          hn::RebindMask(d, hn::Eq(hn::BitCast(kIntegers, position == 0 ? values[k] : a), hn::Zero(kIntegers)));
      V yes = b;
      if (position == 0) yes = a;
      if (position == 1) yes = values[k];
      values[k] = hn::IfThenElse(refused, position == 2 ? values[k] : b, yes);
    }
  }

  HWY_INLINE void quantize(const Link& link, bool has_offset) {
    const auto scales = place(link.plane, link.pitch);
    const auto offsets = place(link.second, link.second_pitch);
    const V low = hn::Set(d, link.low);
    const V high = hn::Set(d, link.high);
    JUMAR_EACH(k, kCount) {
      V steps = hn::Round(hn::Div(values[k], operand(scales, true, k)));
      if (has_offset) steps = hn::Add(steps, operand(offsets, true, k));
      values[k] = hn::BitCast(d, hn::ConvertInRangeTo(kIntegers, clamped(steps, low, high)));
    }
  }

  /// This overwrites the accumulator.
  template <BinaryOp kOp>
  HWY_INLINE void fold_across(V* totals) {
    if constexpr (kPartial) {
      JUMAR_EACH(k, kCount) values[k] = hn::IfThenElse(hn::FirstN(d, lanes[k % kStrip]), values[k], identity<kOp>(d));
    }
#pragma GCC unroll 4
    for (int half = kWidth / 2; half > 0; half /= 2) {
      JUMAR_EACH(k, kCount) if (k % kWidth < half) values[k] = Operator<kOp>()(values[k], values[k + half]);
    }
    JUMAR_EACH(r, kRows) totals[r] = Operator<kOp>()(totals[r], values[r * kWidth]);
  }

  HWY_INLINE void sum_down(const Link& link) {
    const auto totals = place(link.plane, 0);
    JUMAR_EACH(k, kCount - kWidth) values[k % kWidth] = hn::Add(values[k % kWidth], values[k + kWidth]);
    if (row != 0) JUMAR_EACH(k, kWidth) values[k] = hn::Add(values[k], read(d, totals, k));
    JUMAR_EACH(k, kWidth) write(values[k], d, totals, k);
  }
};

// X(verb, the accumulator's position, splats, what to do)
#define JUMAR_MAP(X, VERB) X(VERB, 0, 0, template map<Verb::VERB>())
#define JUMAR_COMBINE(X, VERB, POSITION)                                         \
  X(VERB, POSITION, 0, template combine<BinaryOp::VERB>(*link, POSITION, false)) \
  X(VERB, POSITION, 1, template combine<BinaryOp::VERB>(*link, POSITION, true))
#define JUMAR_SELECT(X, POSITION, SPLATS) \
  X(Select, POSITION, SPLATS, select(*link, POSITION, (SPLATS) % 2 != 0, (SPLATS) >= 2))
// clang-format off
#define JUMAR_LINKS(X)                                                                                          \
  X(Load, 0, 0, load(*link, false)) X(Load, 0, 1, load(*link, true))                                            \
  X(LoadByte, 0, 0, load_bytes(*link)) X(LoadHalf, 0, 0, load_halves(*link))                                    \
  X(Store, 0, 0, store(*link)) X(StoreByte, 0, 0, store_bytes(*link)) X(StoreHalf, 0, 0, store_halves(*link))   \
  X(Quantize, 0, 1, quantize(*link, false)) X(Quantize, 0, 3, quantize(*link, true))                            \
  JUMAR_MAP(X, Neg) JUMAR_MAP(X, Abs) JUMAR_MAP(X, Relu) JUMAR_MAP(X, Square) JUMAR_MAP(X, Sqrt)                \
  JUMAR_MAP(X, Round) JUMAR_MAP(X, FromInteger) JUMAR_MAP(X, ToInteger)                                         \
  JUMAR_MAP(X, Exp) JUMAR_MAP(X, Sigmoid) JUMAR_MAP(X, Tanh) JUMAR_MAP(X, Gelu)                                 \
  JUMAR_COMBINE(X, Add, 0) JUMAR_COMBINE(X, Sub, 0) JUMAR_COMBINE(X, Sub, 1) JUMAR_COMBINE(X, Mul, 0)           \
  JUMAR_COMBINE(X, Div, 0) JUMAR_COMBINE(X, Div, 1) JUMAR_COMBINE(X, Min, 0) JUMAR_COMBINE(X, Max, 0)           \
  JUMAR_COMBINE(X, Less, 0) JUMAR_COMBINE(X, Less, 1)                                                           \
  JUMAR_SELECT(X, 0, 0) JUMAR_SELECT(X, 0, 1) JUMAR_SELECT(X, 0, 2) JUMAR_SELECT(X, 0, 3)                       \
  JUMAR_SELECT(X, 1, 0) JUMAR_SELECT(X, 1, 2) JUMAR_SELECT(X, 2, 0) JUMAR_SELECT(X, 2, 2)                       \
  X(SumAcross, 0, 0, template fold_across<BinaryOp::Add>(totals))                                               \
  X(MaxAcross, 0, 0, template fold_across<BinaryOp::Max>(totals))                                               \
  X(SumDown, 0, 0, sum_down(*link))
// clang-format on

/// For each code, its place in JUMAR_LINKS, counted from 1. The link that ends a chain has 0.
constexpr auto kHandlerOf = [] {
  std::array<uint8_t, Link::kCodes> handlers{};
  uint8_t next = 0;
#define JUMAR_NUMBER(VERB, POSITION, SPLATS, ACTION) handlers[Link::code_of(Verb::VERB, POSITION, SPLATS)] = ++next;
  JUMAR_LINKS(JUMAR_NUMBER)
  return handlers;
}();

/// Part of a tile, a whole number of accumulators high.
struct Area {
  int64_t first_row;
  int64_t end_row;
  int64_t first_column;
  int64_t end_column;
};

/// Runs the links over `area`; `totals` has a vector for each of its rows. Each handler jumps to the next by itself,
/// which the CPU predicts in far fewer cycles than one shared jump.
template <int kRows, int kWidth, bool kPartial>
HWY_NOINLINE void run_links(const Link* links, const Slot* slots, const Area& area, V* totals) {
#define JUMAR_ADDRESS(VERB, POSITION, SPLATS, ACTION) &&VERB##POSITION##SPLATS,
#define JUMAR_HANDLER(VERB, POSITION, SPLATS, ACTION) \
  VERB##POSITION##SPLATS : accumulator.ACTION;        \
  goto* kHandlers[kHandlerOf[(++link)->code]];
  static const void* const kHandlers[] = {&&next, JUMAR_LINKS(JUMAR_ADDRESS)};
  Accumulator<kRows, kWidth, kPartial> accumulator;
  accumulator.slots = slots;
  accumulator.row = area.first_row;
  accumulator.column = area.first_column - kWidth * kLanes;
  if constexpr (kPartial) {
    JUMAR_EACH(k, kStrip)
    accumulator.lanes[k] = HWY_MIN(HWY_MAX(area.end_column - area.first_column - k * kLanes, 0), kLanes);
  }
  JUMAR_EACH(k, kRows * kWidth) accumulator.values[k] = hn::Zero(d);
  const Link* link = nullptr;
next:
  accumulator.column += kWidth * kLanes;
  if (accumulator.column >= area.end_column) {
    accumulator.row += kRows;
    if (accumulator.row >= area.end_row) return;
    accumulator.column = area.first_column;
    totals += kRows;
  }
  link = links;
  goto* kHandlers[kHandlerOf[link->code]];
  JUMAR_LINKS(JUMAR_HANDLER)
}

/// Covers the columns with long accumulators as far as those fit, and the rest with strips. `totals` is as in
/// run_links.
HWY_INLINE void cover(const Link* links, const Slot* slots, int64_t first, int64_t end, int64_t columns, V* totals) {
  constexpr int64_t kStripColumns = kStrip * kLanes;
  const int64_t wide = columns & -(kVectors * kLanes);
  const int64_t whole = columns & -kStripColumns;
  const int64_t grouped = end - (end - first) % kStripRows;
  if (wide > 0) run_links<1, kVectors, false>(links, slots, {first, end, 0, wide}, totals);
  if (grouped > first && whole > wide)
    run_links<kStripRows, kStrip, false>(links, slots, {first, grouped, wide, whole}, totals);
  if (grouped > first && columns > whole)
    run_links<kStripRows, kStrip, true>(links, slots, {first, grouped, whole, columns}, totals);
  for (int64_t column = wide; grouped < end && column < columns; column += kStripColumns) {
    run_links<1, kStrip, true>(links, slots, {grouped, end, column, HWY_MIN(column + kStripColumns, columns)},
                               totals + (grouped - first));
  }
}

template <BinaryOp kOp>
HWY_INLINE void chain_with(const Step& step, const Slot* slots, Extent extent, bool folds) {
  float* const out = row_of<float>(step.out, slots);
  const bool to_one_value = step.out.row == 0;
  const int64_t batch = HWY_MIN(kLanes, extent.rows);
  V totals[kLanes];
  for (int64_t row = 0; row < extent.rows; row += kLanes) {
    const int64_t rows = HWY_MIN(kLanes, extent.rows - row);
    if (folds && (row == 0 || !to_one_value)) JUMAR_EACH(r, kLanes) totals[r] = identity<kOp>(d);
    cover(step.links, slots, row, row + rows, extent.columns, totals);
    if (folds && !to_one_value) fold_each<kOp>(d, totals, rows, out + row);
  }
  if (!folds || !to_one_value) return;
  for (int64_t r = 1; r < batch; ++r) totals[0] = Operator<kOp>()(totals[0], totals[r]);
  fold_each<kOp>(d, totals, 1, out);
}

void chain(const Step& step, const Slot* slots, Extent extent) {
  if (step.fold == Verb::MaxAcross) return chain_with<BinaryOp::Max>(step, slots, extent, true);
  chain_with<BinaryOp::Add>(step, slots, extent, step.fold == Verb::SumAcross);
}

}  // namespace

Routine chain_routine() { return chain; }

#endif

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
