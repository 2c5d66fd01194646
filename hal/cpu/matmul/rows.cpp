#include "hal/cpu/matmul/rows.hpp"

#include <cfloat>
#include <cstring>
#include <utility>

#include "hal/cpu/matmul/paired_product.hpp"

#define JUMAR_EXTRA_TARGETS HWY_AVX3_ZEN4  // rounds to BF16 in one instruction
#include "hal/cpu/tile/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/matmul/rows.cpp"
#include <hwy/foreach_target.h>

#include "hal/cpu/matmul/tail-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {
namespace {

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

void halve(const float* from, int64_t count, DType stored, Word* to) {
  const hn::Rebind<uint16_t, FloatTag> halves;
  for (int64_t i = 0; i < count; i += kWidth) {
    const Floats x = hn::LoadU(kFloats, from + i);
    const auto bits = stored == DType::F16
                          ? hn::BitCast(halves, hn::DemoteTo(hn::Rebind<hwy::float16_t, FloatTag>(), x))
                          : hn::TruncateTo(halves, hn::ShiftRight<16>(hn::BitCast(kBits, x)));
    hn::StoreU(bits, halves, reinterpret_cast<uint16_t*>(to) + i);
  }
}

void pair(const float* even, const float* odd, int64_t count, Word* to) {
  for (int64_t i = 0; i < count; i += kWidth) {
    const auto low = rounded_bits(load_some(even + i, count - i));
    const auto high = hn::ShiftLeft<16>(rounded_bits(load_some(odd + i, count - i)));
    store_some(hn::BitCast(kFloats, hn::Or(low, high)), to + i, count - i);
  }
}

void widen_runs(const uint8_t* from, int64_t runs, int64_t length, uint8_t flip, Word* words) {
  const hn::ScalableTag<uint8_t> bytes;
  constexpr int64_t kLanes = hn::MaxLanes(bytes);
  if (length % 4 == 0) length *= std::exchange(runs, 1);
  auto* to = reinterpret_cast<uint8_t*>(words);
  const uint8_t* const end = from + runs * length;
  if (length < 4) {  // an image's pixels
    const uint32_t kept = (1U << 8 * length) - 1;
    for (; end - from >= 4; from += length, to += 4) {
      uint32_t word = 0;
      std::memcpy(&word, from, 4);
      word = (word ^ flip * 0x01010101U) & kept;
      std::memcpy(to, &word, 4);
    }
  }
  const auto flips = hn::Set(bytes, flip);
  for (const int64_t padded = round_up(length, 4); from < end; from += length, to += padded) {
    int64_t i = 0;
    for (; i + kLanes <= length; i += kLanes) hn::StoreU(hn::Xor(hn::LoadU(bytes, from + i), flips), bytes, to + i);
    hn::StoreN(hn::Xor(hn::LoadNOr(flips, bytes, from + i, length - i), flips), bytes, to + i, padded - i);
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

/// For one vector of a panel's columns.
void balance_columns(Word* weights, int64_t depth) {
  const int64_t padded = round_up(depth, kPairedSteps);
  auto row = [&](int64_t k) { return weights + k * kPanelColumns; };
  auto at = [&](int64_t k) HWY_ATTR { return hn::LoadU(kFloats, row(k)); };
  auto all = [](float value) HWY_ATTR { return hn::Set(kFloats, value); };
  for (int64_t k = depth; k < padded; ++k) hn::StoreU(all(0), kFloats, row(k));
  Floats total = all(0);
  for (int64_t k = 0; k < padded; k += 2) total = hn::Add(total, hn::Add(hn::Abs(at(k)), hn::Abs(at(k + 1))));
  const Floats mean = hn::Div(total, all(static_cast<float>(depth)));

  const Floats power = hn::Max(all(FLT_MIN), hn::And(mean, hn::BitCast(kFloats, hn::Set(kBits, 0x7F800000U))));
  const Floats wanted = hn::Div(all(kBalancedLevel), power);
  const Floats back = hn::Div(power, all(kBalancedLevel));

  // Sparse columns pick some inputs, which may be far smaller than those that pairs would mix them with.
  const Floats negligible = hn::Mul(mean, all(1.0F / 256));
  // Whole numbers, and others on a coarse grid, often make exact sums that pairs would round.
  const Floats per_grid = hn::Max(hn::Div(all(4096), power), all(1));
  auto coarse = hn::Gt(mean, all(0));
  auto count = hn::Zero(kIntegers);
  auto lossless = hn::Gt(mean, all(0));
  for (int64_t k = 0; k < depth; ++k) {
    count = hn::Sub(count, hn::BitCast(kIntegers, hn::VecFromMask(kFloats, hn::Lt(hn::Abs(at(k)), negligible))));
    lossless = hn::And(lossless, hn::Eq(hn::Mul(hn::Mul(at(k), wanted), back), at(k)));
    const Floats steps = hn::Mul(at(k), per_grid);
    coarse = hn::And(coarse, hn::Eq(hn::Round(steps), steps));
  }
  const auto dense = hn::RebindMask(kFloats, hn::Le(count, hn::Set(kIntegers, static_cast<int32_t>(depth / 3))));
  const auto fits = hn::AndNot(hn::Or(coarse, hn::Lt(mean, power)), hn::And(dense, lossless));
  const auto empty = hn::Eq(total, all(0));
  // Tiny weights are raised even for plain steps, or their products with scaled rows would underflow.
  const auto scaled = hn::Or(fits, hn::And(lossless, hn::Gt(wanted, all(1))));
  const Floats scale = hn::IfThenElse(scaled, wanted, all(1));
  const Floats unscale = hn::IfThenElse(scaled, back, all(1));
  hn::StoreU(hn::IfThenZeroElse(empty, unscale), kFloats, row(padded));

  for (int64_t index = 0; index < segment_count(depth); ++index) {
    const Range segment = segment_of(depth, index);
    Floats pairs = hn::IfThenZeroElse(hn::Or(fits, empty), hn::NaN(kFloats));
    for (int64_t k = segment.begin; k < segment.end; k += kPairedSteps) {
      Floats w[kPairedSteps];
      JUMAR_UNROLLED for (int i = 0; i < kPairedSteps; ++i)
          hn::StoreU(w[i] = hn::Mul(at(k + i), scale), kFloats, row(k + i));
      pairs = hn::Add(pairs, hn::NegMulAdd(w[3], w[4], hn::Mul(w[0], w[1])));
    }
    hn::StoreU(pairs, kFloats, row(padded + 1 + index));
  }
}

void balance(Word* panel, int64_t depth) {
  for (int64_t column = 0; column < kPanelColumns; column += kWidth) balance_columns(panel + column, depth);
}

}  // namespace

const RowFunctions* exported() {
  static constexpr RowFunctions kFunctions{exponentiate, scale, narrow, halve, pair, widen_runs, sum_bytes, balance};
  return &kFunctions;
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jumar::hal::cpu {

const RowFunctions& row_functions() { return *JUMAR_BEST_VERSION(); }

}  // namespace jumar::hal::cpu
#endif
