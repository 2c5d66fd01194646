#include "hal/cpu/conv/winograd_transforms.hpp"

#include <array>
#include <bit>

#include "hal/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/conv/winograd_transforms.cpp"
#include <hwy/foreach_target.h>

#include "hal/cpu/epilogue/tail-inl.hpp"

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

  /// The largest factor with which the sum at `point` enters any output.
  static constexpr float largest_factor(int point) {
    if (point == kPoints - 1) return 1;
    const int pair = point == 0 ? kPairs : (point - 1) / 2;
    const double power = point == 0 ? 1 : std::max(1.0, kNumbers.powers[pair][kOutputs - 1]);
    return power * std::max(kNumbers.normaliser[pair], -kNumbers.normaliser[pair]);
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
  static constexpr float largest_factor(int /*point*/) { return 1; }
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

// The transforms spread rounding errors over a whole tile, so a large input disturbs even outputs that do not depend
// on it. `noise` bounds those errors for each channel of a tile, and a pixel's sums are kept only if they stand clear
// of it. That catches sums that should be 0, the neighbours of a large fill value, and NaN and infinity.

/// `sizes` are the magnitudes of a vector of one pixel's sums.
template <class Tall, class Wide>
HWY_INLINE bool stands_clear(Floats sizes, Floats noise) {
  // Any one sum may be small by chance, and is then as accurate as a direct sum. If all are small, the pixel is far
  // quieter than its tile, and must be accurate on its own scale.
  // The fewer pixels a tile has, the wider the margin can be before ordinary tiles fall short of it by chance.
  constexpr float kMargin = 24576.0F / (Tall::kOutputs * Wide::kOutputs);
  const Floats zero = hn::Zero(kFloats);
  if (!hn::AllTrue(kFloats, hn::Ge(hn::Sub(sizes, noise), zero))) return false;
  return !hn::AllFalse(kFloats, hn::Gt(sizes, times(kMargin, noise))) || hn::AllTrue(kFloats, hn::Eq(noise, zero));
}

/// One vector of the sums of one pixel, whose first input is `pixels[0]`.
template <class Tall, class Wide>
HWY_INLINE Floats sum_directly(const float* const* pixels, const Word* weights, int64_t depth) {
  constexpr int kChains = 8;  // They hide the latency of an addition, and divide every depth that gets here.
  Floats sums[kChains];
  JUMAR_UNROLLED for (Floats& sum : sums) sum = hn::Zero(kFloats);
  for (int tap = 0; tap < Tall::kTaps * Wide::kTaps; ++tap) {
    const float* input = pixels[tap / Wide::kTaps * Wide::kPoints + tap % Wide::kTaps];
    for (int64_t k = 0; k < depth; k += kChains) {
      JUMAR_UNROLLED for (int i = 0; i < kChains; ++i, weights += kPanelColumns) {
        sums[i] = hn::MulAdd(hn::Set(kFloats, input[k + i]), hn::LoadU(kFloats, weights), sums[i]);
      }
    }
  }
  JUMAR_UNROLLED for (int i = 1; i < kChains; ++i) sums[0] = hn::Add(sums[0], sums[i]);
  return sums[0];
}

/// Turns one vector of a tile's sums at the points into its outputs. It calls `use(pixel, sums)` for each output, and
/// returns the sum of the magnitudes that went into them.
template <class Tall, class Wide, class Use>
HWY_INLINE Floats untransform(const float* from, int64_t point_stride, const Use& use) {
  Floats half[Wide::kOutputs][Tall::kPoints];
  Floats x[Wide::kPoints];
  Floats y[Wide::kOutputs];
  Floats magnitudes = hn::Zero(kFloats);
  JUMAR_UNROLLED for (int i = 0; i < Tall::kPoints; ++i) {
    JUMAR_UNROLLED for (int j = 0; j < Wide::kPoints; ++j, from += point_stride) x[j] = hn::Load(kFloats, from);
    Floats line = hn::Abs(x[Wide::kPoints - 1]);
    JUMAR_UNROLLED for (int j = 0; j < Wide::kPoints - 1; ++j) {
      line = add_times(line, Wide::largest_factor(j), hn::Abs(x[j]));
    }
    magnitudes = add_times(magnitudes, Tall::largest_factor(i), line);
    Wide::output(x, y);
    JUMAR_UNROLLED for (int j = 0; j < Wide::kOutputs; ++j) half[j][i] = y[j];
  }
  JUMAR_UNROLLED for (int j = 0; j < Wide::kOutputs; ++j) {
    Tall::output(half[j], y);
    JUMAR_UNROLLED for (int i = 0; i < Tall::kOutputs; ++i) use(i * Wide::kOutputs + j, y[i]);
  }
  return magnitudes;
}

/// Stores one vector of channels through the part of the tail that runs in registers.
struct OutputWriter {
  HWY_INLINE OutputWriter(const Destination& to, const SplitActivation& activation, int64_t column)
      : out(to.image + column),
        residual(to.tail.at(column, column).residual),
        bias(to.tail.bias ? hn::LoadU(kFloats, to.tail.bias + column) : hn::Zero(kFloats)),
        low(hn::Set(kFloats, activation.low)),
        high(hn::Set(kFloats, activation.high)) {}

  HWY_INLINE void store(Floats sums, int64_t offset) const {
    sums = hn::Add(sums, bias);
    if (residual) sums = hn::Add(sums, hn::LoadU(kFloats, residual + offset));
    hn::StoreU(clamped(sums, low, high), kFloats, out + offset);
  }

  float* out;
  const float* residual;
  Floats bias;
  Floats low;
  Floats high;
};

/// Replaces the outputs, in one vector of channels, that do not stand clear of the noise.
template <class Tall, class Wide>
HWY_NOINLINE void repair_outputs(const float* from, int64_t point_stride, const int64_t* offsets, int64_t column,
                                 const Destination& to, const TileInputs& inputs) {
  Floats sums[Tall::kOutputs * Wide::kOutputs];
  const auto keep = [&](int pixel, Floats value) HWY_ATTR { sums[pixel] = value; };
  const Floats noise = times(to.relative_noise, untransform<Tall, Wide>(from, point_stride, keep));
  const float* pixels[kMaxTileInputs];
  inputs.find(pixels);
  const OutputWriter writer(to, SplitActivation(to.tail.activation), column);
  for (int pixel = 0; pixel < Tall::kOutputs * Wide::kOutputs; ++pixel) {
    if (offsets[pixel] < 0 || stands_clear<Tall, Wide>(hn::Abs(sums[pixel]), noise)) continue;
    const float* const* first = pixels + pixel / Wide::kOutputs * Wide::kPoints + pixel % Wide::kOutputs;
    writer.store(sum_directly<Tall, Wide>(first, to.weights.at(column), to.depth), offsets[pixel]);
  }
}

template <class Tall, class Wide>
void transform_output(const float* from, PointLayout layout, const int64_t* offsets, int64_t first_column,
                      const Destination& to, const TileInputs& inputs) {
  const SplitActivation activation(to.tail.activation);
  for (int64_t channel = 0; channel < layout.channels; channel += kWidth) {
    const int64_t column = first_column + channel;
    const OutputWriter writer(to, activation, column);
    Floats smallest = hn::Inf(kFloats);
    const auto store = [&](int pixel, Floats sums) HWY_ATTR {
      if (HWY_UNLIKELY(offsets[pixel] < 0)) return;
      smallest = hn::Min(smallest, hn::Abs(sums));
      writer.store(sums, offsets[pixel]);
    };
    const Floats magnitudes = untransform<Tall, Wide>(from + channel, layout.point_stride, store);
    // If the smallest sum of each channel stands clear, then every pixel does.
    const Floats noise = hn::Mul(magnitudes, hn::Set(kFloats, to.relative_noise));
    const bool all_clear = stands_clear<Tall, Wide>(smallest, noise);
    if (HWY_UNLIKELY(!all_clear)) {
      repair_outputs<Tall, Wide>(from + channel, layout.point_stride, offsets, column, to, inputs);
    }
  }
  if (!activation.later) return;
  for (int pixel = 0; pixel < Tall::kOutputs * Wide::kOutputs; ++pixel) {
    if (offsets[pixel] >= 0) activate(*activation.later, to.image + first_column + offsets[pixel], layout.channels);
  }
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
        // If this is the only call for its point, it must prefetch two taps of the next sweep and not one.
        const bool hurries = sweep.tiles <= kSweepTiles && kWidth == kPanelColumns;
        const int64_t tap = point + Tall::kPoints * fetched++;
        const Line line{weights + lane,
                        tap_stride,
                        sweep.inputs + first * kSweepDepth,
                        sweep.sums + first * kPanelColumns + lane,
                        {upcoming(tap), upcoming(hurries ? tap + Tall::kPoints : kTaps)}};
        if (tiles == kSweepTiles) {
          sweep_line<Wide, kPoints, kSweepTiles>(sweep, line);
        } else if (tiles == 2) {
          sweep_line<Wide, kPoints, 2>(sweep, line);
        } else {
          sweep_line<Wide, kPoints, 1>(sweep, line);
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
