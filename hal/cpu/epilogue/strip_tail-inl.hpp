// Tails for kernels that go down a whole strip of columns in one loop, and so set their tail up once for all its rows.
// Highway compiles this header once for each instruction set.
#if defined(JUMAR_STRIP_TAIL_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef JUMAR_STRIP_TAIL_INL
#undef JUMAR_STRIP_TAIL_INL
#else
#define JUMAR_STRIP_TAIL_INL
#endif

#include "hal/cpu/epilogue/requantize-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {

// Both classes take the integer sums of `rows` and `columns` of the tail's matrix, as the bits of floats. Their callers
// add offset() to each vector of sums, and give each row to take(), counting from 0.

/// For a tail that `only_requantizes`, or with kAddsBytes for a ByteAddition. It stores each row's bytes at once.
template <int kVectors, bool kAddsBytes = false>
class RequantizedStrip {
 public:
  HWY_INLINE RequantizedStrip(const IntegerTail& tail, Range rows, Range columns)
      : finish_(make_finish(*tail.steps)),
        residual_(reinterpret_cast<const uint8_t*>(tail.floats.residual)),
        first_(rows.begin * tail.stride + columns.begin),
        out_(static_cast<uint8_t*>(tail.out)),
        stride_(tail.stride),
        last_lanes_(columns.size() - (kVectors - 1) * kWidth) {
    JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
      offsets_[v] = per_column(tail.offset, columns.begin + v * kWidth, lanes(v));
      scales_[v] = per_column(tail.scale, columns.begin + v * kWidth, lanes(v));
      biases_[v] = per_column(tail.floats.bias, columns.begin + v * kWidth, lanes(v));
    }
  }

  HWY_INLINE auto offset(int v) const { return hn::BitCast(kIntegers, offsets_[v]); }

  HWY_INLINE void take(int64_t row, const Floats (&sums)[kVectors]) const {
    const int64_t at = first_ + row * stride_;
    const auto steps = [&](int v, int64_t count) HWY_ATTR {
      const Floats x = hn::MulAdd(hn::ConvertTo(kFloats, hn::BitCast(kIntegers, sums[v])), scales_[v], biases_[v]);
      if constexpr (kAddsBytes) {
        return finish_(x, residual_ + at + v * kWidth, count);
      } else {
        return x;
      }
    };
    if constexpr (kVectors == 4) {
      if (HWY_LIKELY(last_lanes_ == kWidth)) {
        return output().store_four(steps(0, kWidth), steps(1, kWidth), steps(2, kWidth), steps(3, kWidth), out_ + at);
      }
    }
    JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
      output().store(steps(v, lanes(v)), out_ + at + v * kWidth, lanes(v));
    }
  }

 private:
  static HWY_INLINE auto make_finish(const Tail& steps) {
    if constexpr (kAddsBytes) {
      return ByteAddition(steps);
    } else {
      return Rounder(*steps.quantizer);
    }
  }

  HWY_INLINE const Rounder& output() const {
    if constexpr (kAddsBytes) {
      return finish_.output;
    } else {
      return finish_;
    }
  }

  int64_t lanes(int v) const { return v + 1 < kVectors ? kWidth : last_lanes_; }

  std::conditional_t<kAddsBytes, ByteAddition, Rounder> finish_;
  const uint8_t* residual_;
  int64_t first_;
  uint8_t* out_;
  int64_t stride_;
  int64_t last_lanes_;
  Floats offsets_[kVectors];
  Floats scales_[kVectors];
  Floats biases_[kVectors];
};

/// For any tail. It holds the sums of all rows in `room`, and finishes them together.
template <int kVectors>
class HeldStrip {
 public:
  HeldStrip(const IntegerTail& tail, Range rows, Range columns, Word* room)
      : tail_(tail), rows_(rows), columns_(columns), room_(room) {}

  HWY_INLINE auto offset(int) const { return hn::Zero(kIntegers); }

  HWY_INLINE void take(int64_t row, const Floats (&sums)[kVectors]) const {
    JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v)
        hn::Store(sums[v], kFloats, room_ + (row * kVectors + v) * kWidth);
  }

  HWY_INLINE void finish() const {
    finish_integers(tail_, reinterpret_cast<int32_t*>(room_), kVectors * kWidth, rows_, columns_);
  }

 private:
  const IntegerTail& tail_;
  Range rows_;
  Range columns_;
  Word* room_;
};

/// Calls `sum_rows` with whichever class suits `tail`, and finishes it.
template <int kVectors, class SumRows>
HWY_INLINE void with_strip_tail(const IntegerTail& tail, Range rows, Range columns, Word* room, SumRows sum_rows) {
  if (tail.only_requantizes) return sum_rows(RequantizedStrip<kVectors>(tail, rows, columns));
  if (ByteAddition::is_all_of(tail)) return sum_rows(RequantizedStrip<kVectors, true>(tail, rows, columns));
  const HeldStrip<kVectors> held(tail, rows, columns, room);
  sum_rows(held);
  held.finish();
}

/// Calls `visit` with the number of vectors that hold this many columns, as a constant of at most kMost.
template <int kMost, class Visit>
HWY_INLINE void with_vector_count(int64_t columns, Visit visit) {
  if constexpr (kMost > 1) {
    if (columns <= (kMost - 1) * kWidth) return with_vector_count<kMost - 1>(columns, visit);
  }
  visit(std::integral_constant<int, kMost>());
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
