#include "hal/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/epilogue/integer_tail.cpp"
#include <hwy/foreach_target.h>

#include "hal/cpu/epilogue/ramp-inl.hpp"
#include "hal/cpu/epilogue/requantize-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {
namespace {

struct Block {
  float* sums;
  int64_t sums_stride;
  Range rows;
  Range columns;

  float* at(int64_t row, int64_t column) const {
    return sums + (row - rows.begin) * sums_stride + (column - columns.begin);
  }
};

/// A tail's steps form a long chain, and each may be absent. So they are taken on several vectors at a time.
constexpr int kGroup = 4;

/// Those vectors lie side by side in one row if kAcross, and else in one column of neighbouring rows.
template <bool kAcross>
struct Group {
  Floats values[kGroup];
  int64_t rows[kGroup];  // the last row of a block may be repeated
  int64_t first_column;
  int64_t last_lanes;

  int64_t column(int index) const { return first_column + (kAcross ? index * kWidth : 0); }
  int64_t lanes() const { return kAcross ? kWidth : last_lanes; }
  int64_t offset(int index, int64_t stride) const { return rows[index] * stride + column(index); }
};

/// Calls `finish` with each group of one strip of columns, once its sums are offset, scaled and biased.
template <bool kAcross, class Finish>
HWY_INLINE void scale_strip(const IntegerTail& tail, const Block& block, int64_t column, const Finish& finish) {
  Group<kAcross> group;
  group.first_column = column;
  group.last_lanes = block.columns.end - column;
  Floats offsets[kGroup];
  Floats scales[kGroup];
  Floats biases[kGroup];
  JUMAR_UNROLLED for (int i = 0; i < kGroup; ++i) {
    offsets[i] = per_column(tail.offset, group.column(i), group.lanes());
    scales[i] = per_column(tail.scale, group.column(i), group.lanes());
    biases[i] = per_column(tail.floats.bias, group.column(i), group.lanes());
  }
  for (int64_t row = block.rows.begin; row < block.rows.end; row += kAcross ? 1 : kGroup) {
    JUMAR_UNROLLED for (int i = 0; i < kGroup; ++i) {
      group.rows[i] = kAcross ? row : std::min(row + i, block.rows.end - 1);
      const auto sum = hn::BitCast(kIntegers, hn::LoadU(kFloats, block.at(group.rows[i], group.column(i))));
      const Floats whole = hn::ConvertTo(kFloats, hn::Add(sum, hn::BitCast(kIntegers, offsets[i])));
      group.values[i] = hn::MulAdd(whole, scales[i], biases[i]);
    }
    finish(group);
  }
}

template <class Finish>
HWY_INLINE void scale_block(const IntegerTail& tail, const Block& block, const Finish& finish) {
  int64_t column = block.columns.begin;
  for (; column + kGroup * kWidth <= block.columns.end; column += kGroup * kWidth) {
    scale_strip<true>(tail, block, column, finish);
  }
  for (; column < block.columns.end; column += kWidth) scale_strip<false>(tail, block, column, finish);
}

/// The group's values are already divided by the step.
template <bool kAcross>
HWY_INLINE void store_bytes(const Group<kAcross>& group, const Rounder& output, const IntegerTail& tail) {
  auto* const bytes = static_cast<uint8_t*>(tail.out);
  const Floats(&x)[kGroup] = group.values;
  if constexpr (kAcross) {
    output.store_four(x[0], x[1], x[2], x[3], bytes + group.offset(0, tail.stride));
  } else {
    JUMAR_UNROLLED for (int i = 0; i < kGroup; ++i) {
      output.store(x[i], bytes + group.offset(i, tail.stride), group.lanes());
    }
  }
}

// The next functions take copies, because a store of bytes might otherwise have changed any of the fields.

HWY_NOINLINE void only_offset(const IntegerTail tail, const Block block) {
  for (int64_t row = block.rows.begin; row < block.rows.end; ++row) {
    for (int64_t column = block.columns.begin; column < block.columns.end; column += kWidth) {
      const int64_t lanes = block.columns.end - column;
      const auto sum = hn::Add(hn::BitCast(kIntegers, hn::LoadU(kFloats, block.at(row, column))),
                               hn::BitCast(kIntegers, per_column(tail.offset, column, lanes)));
      store_some(hn::BitCast(kFloats, sum), static_cast<float*>(tail.out) + row * tail.stride + column, lanes);
    }
  }
}

HWY_NOINLINE void only_requantize(const IntegerTail tail, const Block block) {
  const Rounder output(*tail.steps->quantizer);
  scale_block(tail, block, [&](const auto& group) HWY_ATTR { store_bytes(group, output, tail); });
}

HWY_NOINLINE void only_add_bytes(const IntegerTail tail, const Block block) {
  const ByteAddition add(*tail.steps);
  const auto* residual = reinterpret_cast<const uint8_t*>(tail.floats.residual);
  scale_block(tail, block, [&](auto& group) HWY_ATTR {
    JUMAR_UNROLLED for (int i = 0; i < kGroup; ++i) {
      group.values[i] = add(group.values[i], residual + group.offset(i, tail.stride), group.lanes());
    }
    store_bytes(group, add.output, tail);
  });
}

/// For a block whose floats are ready but for a costly activation.
void activate_and_store(const IntegerTail& tail, const Block& block) {
  const auto& [sums, sums_stride, rows, columns] = block;
  const int64_t first = rows.begin * tail.stride + columns.begin;
  if (!tail.steps->quantizer) {
    return activate(*tail.floats.activation, sums, sums_stride, static_cast<float*>(tail.out) + first, tail.stride,
                    rows.size(), columns.size());
  }
  activate(*tail.floats.activation, sums, sums_stride, sums, sums_stride, rows.size(), columns.size());
  const Rounder output(*tail.steps->quantizer);
  for (int64_t row = 0; row < rows.size(); ++row) {
    for (int64_t i = 0; i < columns.size(); i += kWidth) {
      output.store(output.divided(hn::LoadU(kFloats, sums + row * sums_stride + i)),
                   static_cast<uint8_t*>(tail.out) + first + row * tail.stride + i, columns.size() - i);
    }
  }
}

HWY_NOINLINE void finish_any(const IntegerTail tail, const Block block) {
  const Tail& steps = *tail.steps;
  const bool makes_trip = steps.round_trip.has_value();
  const RoundTrip trip = steps.round_trip.value_or(RoundTrip());
  const Rounder down(trip.down);
  const Floats trip_zero = hn::Set(kFloats, kRounder - trip.down.zero + trip.up.zero);
  const Floats trip_scale = hn::Set(kFloats, trip.up.scale);

  const bool adds_bytes = steps.residual_bytes.has_value();
  const bool adds_floats = tail.floats.residual != nullptr && !adds_bytes;
  const Dequantizer levels = steps.residual_bytes.value_or(Dequantizer());
  const ByteReader read(levels);
  const Floats residual_scale = hn::Set(kFloats, levels.scale);

  const SplitActivation activation(tail.floats.activation);
  const Ramp ramp(steps.activation);
  const bool clamps = activation.clamps;
  const bool gates = is_gated_ramp(activation.later);
  const bool activates_later = activation.later != nullptr && !gates;

  const bool quantizes = steps.quantizer.has_value();
  const Rounder output(steps.quantizer.value_or(Quantizer()));

  scale_block(tail, block, [&](auto& group) HWY_ATTR {
    Floats(&x)[kGroup] = group.values;
    if (makes_trip) {
      JUMAR_UNROLLED for (Floats& each : x) {
        each = hn::Mul(hn::Sub(down.rounded(down.divided(each)), trip_zero), trip_scale);
      }
    }
    if (adds_bytes) {
      const auto* bytes = reinterpret_cast<const uint8_t*>(tail.floats.residual);
      JUMAR_UNROLLED for (int i = 0; i < kGroup; ++i) {
        x[i] = hn::Add(x[i], hn::Mul(read(bytes + group.offset(i, tail.stride), group.lanes()), residual_scale));
      }
    } else if (adds_floats) {
      JUMAR_UNROLLED for (int i = 0; i < kGroup; ++i) {
        x[i] = hn::Add(x[i], load_some(tail.floats.residual + group.offset(i, tail.stride), group.lanes()));
      }
    }
    if (clamps) {
      JUMAR_UNROLLED for (Floats& each : x) each = clamped(each, ramp.low, ramp.high);
    } else if (gates) {
      JUMAR_UNROLLED for (Floats& each : x) each = hn::Mul(each, ramp(each));
    }
    if (activates_later) {
      JUMAR_UNROLLED for (int i = 0; i < kGroup; ++i)
          hn::StoreU(x[i], kFloats, block.at(group.rows[i], group.column(i)));
    } else if (quantizes) {
      JUMAR_UNROLLED for (Floats& each : x) each = output.divided(each);
      store_bytes(group, output, tail);
    } else {
      JUMAR_UNROLLED for (int i = 0; i < kGroup; ++i) {
        store_some(x[i], static_cast<float*>(tail.out) + group.offset(i, tail.stride), group.lanes());
      }
    }
  });
  if (activates_later) activate_and_store(tail, block);
}

}  // namespace

void finish_integers(const IntegerTail& tail, int32_t* sums, int64_t sums_stride, Range rows, Range columns) {
  const Block block{reinterpret_cast<float*>(sums), sums_stride, rows, columns};
  if (!tail.steps->scale) return only_offset(tail, block);
  if (tail.only_requantizes) return only_requantize(tail, block);
  if (ByteAddition::is_all_of(tail)) return only_add_bytes(tail, block);
  finish_any(tail, block);
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
