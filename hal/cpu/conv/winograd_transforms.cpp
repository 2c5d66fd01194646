#include "hal/cpu/conv/winograd_transforms.hpp"

#include <array>
#include <bit>

#include "hal/cpu/tile/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/conv/winograd_transforms.cpp"
#include <hwy/foreach_target.h>

#include "hal/cpu/matmul/tail-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats times(double factor, Floats x) { return factor == 1 ? x : hn::Mul(hn::Set(kFloats, factor), x); }
HWY_INLINE Floats add_times(Floats sum, double factor, Floats x) {
  return hn::MulAdd(hn::Set(kFloats, factor), x, sum);
}
HWY_INLINE Floats subtract_times(Floats sum, double factor, Floats x) {
  return hn::NegMulAdd(hn::Set(kFloats, factor), x, sum);
}

/// The numbers of the Toom-Cook algorithm at the points 0, then +p and -p for each of `kPairs` roots, then infinity.
template <int kPairs>
struct Coefficients {
  std::array<std::array<double, 8>, kPairs> powers{};  // of each root
  /// Of the polynomial in x^2 that vanishes at all roots but one; the last leaves none out.
  std::array<std::array<double, kPairs + 1>, kPairs + 1> vanishing{};
  /// One over the value of each Lagrange numerator at its own point; the last is for 0.
  std::array<double, kPairs + 1> normaliser{};

  constexpr explicit Coefficients(std::array<double, 4> roots) {
    for (int skipped = 0; skipped <= kPairs; ++skipped) {
      const double square = skipped < kPairs ? roots[skipped] * roots[skipped] : 0;
      double value = skipped < kPairs ? 2 * square : 1;
      auto& polynomial = vanishing[skipped];
      polynomial[0] = 1;
      for (int pair = 0; pair < kPairs; ++pair) {
        if (pair == skipped) continue;
        const double root = roots[pair] * roots[pair];
        for (int i = kPairs; i >= 0; --i) polynomial[i] = (i > 0 ? polynomial[i - 1] : 0) - root * polynomial[i];
        value *= square - root;
      }
      normaliser[skipped] = 1 / value;
    }
    for (int pair = 0; pair < kPairs; ++pair) {
      for (int i = 0; i < 8; ++i) powers[pair][i] = i == 0 ? 1 : powers[pair][i - 1] * roots[pair];
    }
  }
};

/// F(kOutputCount, kTapCount) along one axis. Pairing +p with -p halves the work of each transform.
template <int kOutputCount, int kTapCount>
struct ToomCook {
  static constexpr int kOutputs = kOutputCount;
  static constexpr int kTaps = kTapCount;
  static constexpr int kPoints = kOutputs + kTaps - 1;
  static constexpr int kPairs = kPoints / 2 - 1;
  // Roots near 1 and near each other's reciprocals keep the rounding error low.
  static constexpr Coefficients<kPairs> kNumbers{kPairs == 2 ? std::array{0.625, 1.5, 0.0, 0.0}
                                                             : std::array{0.4375, 0.75, 1.25, 2.5}};

  /// The sum of x[2 i] times coefficient i of a monic polynomial.
  static HWY_INLINE Floats monic(const Floats* x, int polynomial, int degree) {
    Floats sum = x[2 * degree];
    JUMAR_UNROLLED for (int i = 0; i < degree; ++i) sum = add_times(sum, kNumbers.vanishing[polynomial][i], x[2 * i]);
    return sum;
  }

  static HWY_INLINE void input(const Floats* x, Floats* y) {
    y[0] = monic(x, kPairs, kPairs);
    JUMAR_UNROLLED for (int pair = 0; pair < kPairs; ++pair) {
      const Floats even = monic(x + 2, pair, kPairs - 1);
      const Floats odd = monic(x + 1, pair, kPairs - 1);
      y[2 * pair + 1] = add_times(even, kNumbers.powers[pair][1], odd);
      y[2 * pair + 2] = subtract_times(even, kNumbers.powers[pair][1], odd);
    }
    y[kPoints - 1] = monic(x + 1, kPairs, kPairs);
  }

  static HWY_INLINE void weights(const Floats* x, Floats* y) {
    y[0] = x[0];
    JUMAR_UNROLLED for (int pair = 0; pair < kPairs; ++pair) {
      Floats halves[2] = {x[0], x[1]};
      JUMAR_UNROLLED for (int i = 2; i < kTaps; ++i) halves[i % 2] =
          add_times(halves[i % 2], kNumbers.powers[pair][i / 2 * 2], x[i]);
      y[2 * pair + 1] = add_times(halves[0], kNumbers.powers[pair][1], halves[1]);
      y[2 * pair + 2] = subtract_times(halves[0], kNumbers.powers[pair][1], halves[1]);
    }
    y[kPoints - 1] = x[kTaps - 1];
  }

  /// What `tap` contributes to the transformed weight at a point between the first and the last.
  static constexpr float weight_factor(int point, int tap) {
    return kNumbers.powers[(point - 1) / 2][tap] * (point % 2 == 0 && tap % 2 == 1 ? -1 : 1);
  }

  static HWY_INLINE void output(const Floats* x, Floats* y) {
    JUMAR_UNROLLED for (int i = 0; i < kOutputs; ++i) {
      JUMAR_UNROLLED for (int pair = 0; pair < kPairs; ++pair) {
        const Floats both =
            i % 2 == 0 ? hn::Add(x[2 * pair + 1], x[2 * pair + 2]) : hn::Sub(x[2 * pair + 1], x[2 * pair + 2]);
        const double factor = kNumbers.powers[pair][i] * kNumbers.normaliser[pair];
        if (pair > 0) {
          y[i] = add_times(y[i], factor, both);
        } else {
          y[i] = i == kOutputs - 1 ? add_times(x[kPoints - 1], factor, both) : times(factor, both);
        }
      }
    }
    y[0] = add_times(y[0], kNumbers.normaliser[kPairs], x[0]);
  }
};

/// An axis with one tap.
struct Untransformed {
  static constexpr int kOutputs = 1;
  static constexpr int kTaps = 1;
  static constexpr int kPoints = 1;

  static HWY_INLINE void input(const Floats* x, Floats* y) { *y = *x; }
  static HWY_INLINE void weights(const Floats* x, Floats* y) { *y = *x; }
  static HWY_INLINE void output(const Floats* x, Floats* y) { *y = *x; }
};

template <class Wide>
HWY_INLINE void store_points(const Floats* values, float*& to, int64_t stride) {
  JUMAR_UNROLLED for (int j = 0; j < Wide::kPoints; ++j, to += stride) hn::Store(values[j], kFloats, to);
}

template <class Tall, class Wide>
void transform_input(const float* const* pixels, int64_t first_channel, float* to, PointLayout layout) {
  for (int64_t channel = 0; channel < layout.channels; channel += kWidth) {
    Floats half[Tall::kPoints][Wide::kPoints];
    Floats x[Wide::kPoints];
    Floats y[Wide::kPoints];
    JUMAR_UNROLLED for (int j = 0; j < Wide::kPoints; ++j) {
      JUMAR_UNROLLED for (int i = 0; i < Tall::kPoints; ++i) x[i] =
          hn::LoadU(kFloats, pixels[i * Wide::kPoints + j] + first_channel + channel);
      Tall::input(x, y);
      JUMAR_UNROLLED for (int i = 0; i < Tall::kPoints; ++i) half[i][j] = y[i];
    }
    float* next = to + channel;
    JUMAR_UNROLLED for (int i = 0; i < Tall::kPoints; ++i) {
      Wide::input(half[i], y);
      store_points<Wide>(y, next, layout.point_stride);
    }
  }
}

template <class Tall, class Wide>
void transform_weights(const Word* first_tap, int64_t tap_stride, float* to, PointLayout layout) {
  for (int64_t word = 0; word < layout.channels; word += kWidth) {
    Floats half[Tall::kPoints][Wide::kTaps];
    Floats x[Tall::kTaps];
    Floats y[Wide::kPoints];
    JUMAR_UNROLLED for (int j = 0; j < Wide::kTaps; ++j) {
      JUMAR_UNROLLED for (int i = 0; i < Tall::kTaps; ++i) x[i] =
          hn::LoadU(kFloats, first_tap + (i * Wide::kTaps + j) * tap_stride + word);
      Tall::weights(x, y);
      JUMAR_UNROLLED for (int i = 0; i < Tall::kPoints; ++i) half[i][j] = y[i];
    }
    float* next = to + word;
    JUMAR_UNROLLED for (int i = 0; i < Tall::kPoints; ++i) {
      Wide::weights(half[i], y);
      store_points<Wide>(y, next, layout.point_stride);
    }
  }
}

template <class Tall, class Wide>
bool transform_output(const float* from, PointLayout layout, const int64_t* offsets, int64_t column,
                      const Destination& to) {
  const TailOperands tail = to.tail.at(column, column);
  float* out = to.image + column;
  const SplitActivation activation(tail.activation);
  const Floats low = hn::Set(kFloats, activation.low);
  const Floats high = hn::Set(kFloats, activation.high);
  const float* residual = tail.residual;
  Floats total = hn::Zero(kFloats);
  for (int64_t channel = 0; channel < layout.channels; channel += kWidth) {
    Floats half[Wide::kOutputs][Tall::kPoints];
    Floats x[Wide::kPoints];
    Floats y[Wide::kOutputs];
    const float* next = from + channel;
    JUMAR_UNROLLED for (int i = 0; i < Tall::kPoints; ++i) {
      JUMAR_UNROLLED for (int j = 0; j < Wide::kPoints; ++j, next += layout.point_stride) x[j] =
          hn::Load(kFloats, next);
      Wide::output(x, y);
      JUMAR_UNROLLED for (int j = 0; j < Wide::kOutputs; ++j) half[j][i] = y[j];
    }
    const Floats scale = hn::LoadU(kFloats, to.weights.at(column + channel) + to.weights.trailer);
    const Floats bias = tail.bias ? hn::LoadU(kFloats, tail.bias + channel) : hn::Zero(kFloats);
    JUMAR_UNROLLED for (int j = 0; j < Wide::kOutputs; ++j) {
      Tall::output(half[j], y);
      Floats column_total = y[0];
      JUMAR_UNROLLED for (int i = 0; i < Tall::kOutputs; ++i) {
        if (i > 0) column_total = hn::Add(column_total, y[i]);
        const int64_t offset = offsets[i * Wide::kOutputs + j];
        if (HWY_UNLIKELY(offset < 0)) continue;
        Floats sum = hn::MulAdd(y[i], scale, bias);
        if (residual) sum = hn::Add(sum, hn::LoadU(kFloats, residual + offset + channel));
        hn::StoreU(clamped(sum, low, high), kFloats, out + offset + channel);
      }
      total = hn::Add(total, column_total);
    }
  }
  for (int i = 0; activation.later && i < Tall::kOutputs * Wide::kOutputs; ++i) {
    if (offsets[i] >= 0) activate(*activation.later, out + offsets[i], layout.channels);
  }
  return hn::AllTrue(kFloats, hn::IsFinite(total));
}

constexpr int kSweepTiles = HWY_REGISTERS >= 32 ? 4 : 2;

/// One line of points, for weights that are already transformed along the other axis.
struct Line {
  const Word* weights;
  int64_t tap_stride;
  const float* inputs;
  float* sums;
  const Word* ahead[2];
};

template <class Wide, int kAllPoints, int kTiles>
HWY_NOINLINE void sweep_line(const Sweep& sweep, const Line& line) {
  Floats sums[kTiles][Wide::kPoints];
  JUMAR_UNROLLED for (int tile = 0; tile < kTiles; ++tile) {
    JUMAR_UNROLLED for (int j = 0; j < Wide::kPoints; ++j) sums[tile][j] = hn::Zero(kFloats);
  }
  for (int64_t k = 0, depth = sweep.depth; k < depth; ++k) {
    for (const Word* ahead : line.ahead) __builtin_prefetch(ahead + k * kPanelColumns, 0, 2);
    Floats taps[Wide::kTaps];
    Floats weights[Wide::kPoints];
    JUMAR_UNROLLED for (int j = 0; j < Wide::kTaps; ++j) taps[j] =
        hn::LoadU(kFloats, line.weights + j * line.tap_stride + k * kPanelColumns);
    Wide::weights(taps, weights);
    JUMAR_UNROLLED for (int j = 0; j < Wide::kPoints; ++j) {
      JUMAR_UNROLLED for (int tile = 0; tile < kTiles; ++tile) {
        const Floats x = hn::Set(kFloats, line.inputs[(tile * kAllPoints + j) * kSweepDepth + k]);
        sums[tile][j] = hn::MulAdd(x, weights[j], sums[tile][j]);
      }
    }
  }
  const bool accumulates = sweep.accumulates;
  JUMAR_UNROLLED for (int tile = 0; tile < kTiles; ++tile) {
    JUMAR_UNROLLED for (int j = 0; j < Wide::kPoints; ++j) {
      float* to = line.sums + (tile * kAllPoints + j) * kPanelColumns;
      hn::Store(accumulates ? hn::Add(sums[tile][j], hn::Load(kFloats, to)) : sums[tile][j], kFloats, to);
    }
  }
}

template <class Tall, class Wide>
void transform_line(const Sweep& sweep, int point, Word* to) {
  Floats factors[Tall::kTaps];
  JUMAR_UNROLLED for (int i = 1; i < Tall::kTaps; ++i) factors[i] = hn::Set(kFloats, Tall::weight_factor(point, i));
  const int64_t line_stride = Wide::kTaps * sweep.tap_stride;
  for (int j = 0; j < Wide::kTaps; ++j, to += kSweepDepth * kPanelColumns) {
    const Word* from = sweep.first_tap + j * sweep.tap_stride;
    HWY_UNROLL(4) for (int64_t word = 0, words = sweep.depth * kPanelColumns; word < words; word += kWidth) {
      Floats sum = hn::LoadU(kFloats, from + word);
      JUMAR_UNROLLED for (int i = 1; i < Tall::kTaps; ++i) sum =
          hn::MulAdd(factors[i], hn::LoadU(kFloats, from + i * line_stride + word), sum);
      hn::Store(sum, kFloats, to + word);
    }
  }
}

template <class Tall, class Wide>
void sweep_panel(const Sweep& sweep) {
  constexpr int kPoints = Tall::kPoints * Wide::kPoints;
  constexpr int kTaps = Tall::kTaps * Wide::kTaps;
  HWY_ALIGN Word transformed[Wide::kTaps * kSweepDepth * kPanelColumns];
  for (int point = 0; point < Tall::kPoints; ++point) {
    // The first and the last points' weights are the first and the last taps themselves.
    const Word* weights = sweep.first_tap + (point == 0 ? 0 : kTaps - Wide::kTaps) * sweep.tap_stride;
    int64_t tap_stride = sweep.tap_stride;
    if constexpr (Tall::kPoints > 1) {
      if (point > 0 && point + 1 < Tall::kPoints) {
        transform_line<Tall, Wide>(sweep, point, transformed);
        weights = transformed;
        tap_stride = kSweepDepth * kPanelColumns;
      }
    }
    auto upcoming = [&](int64_t tap) { return tap < kTaps ? sweep.upcoming + tap * sweep.tap_stride : weights; };
    for (int64_t tile = 0, fetched = 0; tile < sweep.tiles;) {
      const int64_t tiles = std::bit_floor(static_cast<uint64_t>(std::min<int64_t>(kSweepTiles, sweep.tiles - tile)));
      const int64_t first = tile * kPoints + point * Wide::kPoints;
      for (int64_t lane = 0; lane < kPanelColumns; lane += kWidth) {
        // With other calls to come, one line at a time is enough.
        const bool hurries = sweep.tiles <= kSweepTiles && kWidth == kPanelColumns;
        const int64_t tap = point + Tall::kPoints * fetched++;
        const Line line{weights + lane,
                        tap_stride,
                        sweep.inputs + first * kSweepDepth,
                        sweep.sums + first * kPanelColumns + lane,
                        {upcoming(tap), upcoming(hurries ? tap + Tall::kPoints : kTaps)}};
        if (tiles == kSweepTiles) {
          sweep_line<Wide, kPoints, kSweepTiles>(sweep, line);
        } else {
          (tiles == 2 ? sweep_line<Wide, kPoints, 2> : sweep_line<Wide, kPoints, 1>)(sweep, line);
        }
      }
      tile += tiles;
    }
  }
}

template <class Tall, class Wide>
WinogradTransforms transforms() {
  void (*sweep)(const Sweep&) = nullptr;
  if constexpr (Wide::kTaps == 3) sweep = sweep_panel<Tall, Wide>;
  return {{Tall::kOutputs, Tall::kPoints},
          {Wide::kOutputs, Wide::kPoints},
          transform_input<Tall, Wide>,
          transform_weights<Tall, Wide>,
          transform_output<Tall, Wide>,
          sweep,
          kSweepTiles};
}

}  // namespace

std::optional<WinogradTransforms> exported(int64_t tall_taps, int64_t wide_taps) {
  // Six points along both axes make rounding errors about 5 times a direct sum's, and ten along one axis 10 times.
  if (tall_taps == 3 && wide_taps == 3) return transforms<ToomCook<4, 3>, ToomCook<4, 3>>();
  if (tall_taps == 5 && wide_taps == 5) return transforms<ToomCook<2, 5>, ToomCook<2, 5>>();
  if (tall_taps == 1 && wide_taps == 3) return transforms<Untransformed, ToomCook<4, 3>>();
  if (tall_taps == 1 && wide_taps == 5) return transforms<Untransformed, ToomCook<6, 5>>();
  if (tall_taps == 1 && wide_taps == 7) return transforms<Untransformed, ToomCook<4, 7>>();
  return {};
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jumar::hal::cpu {

std::optional<WinogradTransforms> winograd_transforms(int64_t tall_taps, int64_t wide_taps) {
  return JUMAR_BEST_VERSION(tall_taps, wide_taps);
}

}  // namespace jumar::hal::cpu
#endif
