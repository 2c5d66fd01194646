#include "hal/cpu/tuned/rows.hpp"

#define JUMAR_EXTRA_TARGETS HWY_AVX3_ZEN4  // rounds to BF16 in one instruction
#include "hal/cpu/tile/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/tuned/rows.cpp"
#include <hwy/foreach_target.h>

#include "hal/cpu/tuned/tail-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToSigned<FloatTag> kIntegers;
constexpr hn::RebindToUnsigned<FloatTag> kBits;

float exponentiate(float* scores, int64_t count, float scale, const float* mask) {
  const Floats factor = hn::Set(kFloats, scale);
  const Floats lowest = hn::Set(kFloats, -std::numeric_limits<float>::infinity());
  const int64_t whole = count / kWidth * kWidth;
  const int64_t rest = count - whole;
  // A NaN may or may not become the maximum. Either way it reaches the sum.
  auto scaled = [&](int64_t i) HWY_ATTR {
    const Floats score = hn::LoadU(kFloats, scores + i);
    const Floats x = mask ? hn::MulAdd(score, factor, hn::LoadU(kFloats, mask + i)) : hn::Mul(score, factor);
    hn::StoreU(x, kFloats, scores + i);
    return x;
  };
  Floats largest = whole / kWidth % 2 == 0 ? lowest : scaled(whole - kWidth);
  for (int64_t i = 0; i + kWidth < whole; i += 2 * kWidth)
    largest = hn::Max(largest, hn::Max(scaled(i), scaled(i + kWidth)));
  Floats last = lowest;
  if (rest > 0) {
    last = hn::MulAdd(hn::LoadN(kFloats, scores + whole, rest), factor,
                      mask ? hn::LoadN(kFloats, mask + whole, rest) : hn::Zero(kFloats));
    last = hn::IfThenElse(hn::FirstN(kFloats, rest), last, lowest);
  }
  largest = hn::MaxOfLanes(kFloats, hn::Max(largest, last));

  const Floats log2e = hn::Set(kFloats, kLog2E);
  Floats sum = hn::Zero(kFloats);
  for (int64_t i = 0; i < whole; i += kWidth) {
    const Floats weight = power_of_two(hn::Mul(hn::Sub(hn::LoadU(kFloats, scores + i), largest), log2e));
    hn::StoreU(weight, kFloats, scores + i);
    sum = hn::Add(sum, weight);
  }
  if (rest > 0) {
    const Floats weight = power_of_two(hn::Mul(hn::Sub(last, largest), log2e));
    hn::StoreN(weight, kFloats, scores + whole, rest);
    sum = hn::Add(sum, hn::IfThenElseZero(hn::FirstN(kFloats, rest), weight));
  }
  return hn::ReduceSum(kFloats, sum);
}

void scale(const float* from, float factor, int64_t count, float* to) {
  for (int64_t i = 0; i < count; i += kWidth) {
    store_some(hn::Mul(load_some(from + i, count - i), hn::Set(kFloats, factor)), to + i, count - i);
  }
}

constexpr hn::Repartition<hwy::bfloat16_t, FloatTag> kHalves;

void narrow(const float* from, int64_t count, Word* to) {
  for (int64_t left = count; left > 0; left -= 2 * kWidth, from += 2 * kWidth, to += kWidth) {
    const Floats second = left > kWidth ? load_some(from + kWidth, left - kWidth) : hn::Zero(kFloats);
    store_some(hn::BitCast(kFloats, hn::OrderedDemote2To(kHalves, load_some(from, left), second)), to, (left + 1) / 2);
  }
}

HWY_INLINE auto rounded_bits(Floats x) {
  return hn::PromoteTo(
      kBits, hn::BitCast(hn::Rebind<uint16_t, FloatTag>(), hn::DemoteTo(hn::Rebind<hwy::bfloat16_t, FloatTag>(), x)));
}

void pair(const float* even, const float* odd, int64_t count, Word* to) {
  for (int64_t i = 0; i < count; i += kWidth) {
    const auto low = rounded_bits(load_some(even + i, count - i));
    const auto high = hn::ShiftLeft<16>(rounded_bits(load_some(odd + i, count - i)));
    store_some(hn::BitCast(kFloats, hn::Or(low, high)), to + i, count - i);
  }
}

uint32_t sum_bytes(const Word* from, int64_t words) {
  const hn::Repartition<uint64_t, FloatTag> longs;
  auto sum = hn::Zero(longs);
  for (int64_t i = 0; i < words; i += kWidth) {
    sum = hn::Add(sum, hn::SumsOf8(hn::BitCast(hn::Repartition<uint8_t, FloatTag>(), load_some(from + i, words - i))));
  }
  return static_cast<uint32_t>(hn::ReduceSum(longs, sum));
}

HWY_INLINE auto load_integers(const void* from, int64_t count) {
  return hn::BitCast(kIntegers, load_some(static_cast<const float*>(from), count));
}

void finish_integers(const IntegerRow& given) {
  const IntegerRow row = given;
  const auto row_term = hn::Set(kIntegers, row.row_term);
  for (int64_t i = 0; i < row.columns; i += kWidth) {
    const int64_t left = row.columns - i;
    auto sum = hn::Add(load_integers(row.sums + i, left), load_integers(row.column_terms + i, left));
    if (row.row_term != 0) sum = hn::Sub(sum, hn::Mul(load_integers(row.weight_zeros + i, left), row_term));
    Floats result = hn::BitCast(kFloats, sum);
    if (row.tail.scale) result = hn::Mul(hn::ConvertTo(kFloats, sum), load_some(row.tail.scale + i, left));
    if (row.tail.bias) result = hn::Add(result, load_some(row.tail.bias + i, left));
    if (row.tail.residual) result = hn::Add(result, load_some(row.tail.residual + i, left));
    store_some(result, row.sums + i, left);
  }
  if (row.tail.activation) activate(*row.tail.activation, row.sums, row.columns);
}

}  // namespace

const RowFunctions* exported() {
  static constexpr RowFunctions kFunctions{exponentiate, scale, narrow, pair, sum_bytes, finish_integers};
  return &kFunctions;
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jumar::hal::cpu {

const RowFunctions& row_functions() { return *JUMAR_BEST_VERSION(); }

}  // namespace jumar::hal::cpu
#endif
