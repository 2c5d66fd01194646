// One or two lines of a float depthwise convolution with a square window.
// Highway compiles this header once for each instruction set.
#if defined(JUMAR_DEPTHWISE_BAND_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef JUMAR_DEPTHWISE_BAND_INL
#undef JUMAR_DEPTHWISE_BAND_INL
#else
#define JUMAR_DEPTHWISE_BAND_INL
#endif

#include <array>

#include "hal/cpu/epilogue/ramp-inl.hpp"
#include "hal/cpu/matmul/product.hpp"

// The whole window is unrolled, so each load instruction walks along the channels. In a loop over lines, the CPU's
// prefetcher would follow the loads from line to line, and take lines that another core is working on.

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {

/// Neighbouring outputs that share their loads. With seven taps' weights they fill sixteen registers.
constexpr int kRun = 7;
constexpr int kMostBandLines = HWY_REGISTERS >= 32 ? 2 : 1;
constexpr int kMostBandInputs = 8;

/// Neighbouring lines of output.
struct Band {
  std::array<const float*, kMostBandInputs> inputs;  // a line for each; null in the padding
  WindowAxis wide;
  int64_t channels;
  Range own_channels;
  int64_t group_width;
  Panels weights;
  float* out;
  TailOperands tail;
};

/// How a vector of outputs gets the input of one member of its groups.
enum class Mixing : uint8_t {
  None,       // each group is one channel
  Permute,    // the vector holds several groups
  Broadcast,  // the vector lies within one group
};

/// Computes kLines by kRun outputs at a time, for one vector of channels.
template <int kTaps, int kStride, int kLines, Mixing kMixing>
class BandTiles {
 public:
  static void convolve(const Band& band) {
    const SplitActivation activation(band.tail.activation);
    const bool activates_later = activation.later && !is_gated_ramp(activation.later);
    const Range channels = band.own_channels;
    const int64_t whole = channels.begin + channels.size() / kWidth * kWidth;
    for (int64_t place = 0; place < band.wide.output; place += kRun) {
      // The last run may repeat outputs of the one before.
      const int64_t first = std::min(place, band.wide.output - kRun);
      if (whole > channels.begin) convolve_run<true>(band, activation, first, {channels.begin, whole});
      if constexpr (kMixing != Mixing::Broadcast) {
        if (whole < channels.end) convolve_run<false>(band, activation, first, {whole, channels.end});
      }
      for (int line = 0; activates_later && line < kLines; ++line) {
        float* out = band.out + (line * band.wide.output + first) * band.channels + channels.begin;
        activate(*activation.later, out, band.channels, out, band.channels, kRun, channels.size());
      }
    }
  }

 private:
  static constexpr int kInputLines = (kLines - 1) * kStride + kTaps;
  static constexpr int kInputs = (kRun - 1) * kStride + kTaps;
  /// Only this many inputs at each end of a run can lie in the padding.
  static constexpr int kMargin = kTaps / 2;
  static_assert(kInputLines <= kMostBandInputs);

  using Sums = Floats[kLines][kRun];

  template <bool kWhole>
  static HWY_NOINLINE void convolve_run(const Band& band, const SplitActivation& activation, int64_t first,
                                        Range channels) {
    const int64_t lanes = kWhole ? kWidth : channels.size();
    const int64_t width = kMixing == Mixing::None ? 1 : band.group_width;
    const int64_t start = band.wide.source(first, 0);
    const Range inside{std::max<int64_t>(-start, 0), band.wide.input - start};
    const auto leaders = hn::And(hn::Iota(kIntegers, 0), hn::Set(kIntegers, static_cast<int32_t>(-width)));
    for (int64_t channel = channels.begin; channel < channels.end; channel += kWidth) {
      Sums sums;
      JUMAR_UNROLLED for (auto& line : sums) { JUMAR_UNROLLED for (Floats& sum : line) sum = hn::Zero(kFloats); }
      for (int64_t member = 0; member < width; ++member) {
        const auto load = [&](const float* from) HWY_ATTR {
          if constexpr (kMixing == Mixing::Broadcast) {
            return hn::Set(kFloats, *from);
          } else if constexpr (kMixing == Mixing::Permute) {
            const auto sources = hn::Add(leaders, hn::Set(kIntegers, static_cast<int32_t>(member)));
            return hn::TableLookupLanes(load_some(from, lanes), hn::IndicesFromVec(kFloats, sources));
          } else {
            return load_some(from, lanes);
          }
        };
        const int64_t source = kMixing == Mixing::Broadcast ? (channel & -width) + member : channel;
        add_window(band, start * band.channels + source, inside, band.weights.at(channel) + member * kPanelColumns,
                   width * kPanelColumns, load, sums);
      }
      finish(band, activation, first, channel, lanes, sums);
    }
  }

  /// `offset` leads from the start of a line to the run's first input, and `inside` says which of its inputs exist.
  template <class Load>
  static HWY_INLINE void add_window(const Band& band, int64_t offset, Range inside, const Word* taps,
                                    int64_t tap_stride, const Load& load, Sums& sums) {
    const int64_t step = band.channels;
    JUMAR_UNROLLED for (int input_line = 0; input_line < kInputLines; ++input_line) {
      const float* const pixels = band.inputs[input_line];
      if (HWY_UNLIKELY(pixels == nullptr)) continue;
      const auto row_for = [&](int line) { return input_line - line * kStride; };
      const auto reads = [&](int line) { return row_for(line) >= 0 && row_for(line) < kTaps; };
      Floats weights[kLines][kTaps];
      JUMAR_UNROLLED for (int line = 0; line < kLines; ++line) {
        JUMAR_UNROLLED for (int k = 0; k < kTaps; ++k) {
          const Word* tap = taps + (row_for(line) * kTaps + k) * tap_stride;
          weights[line][k] = reads(line) ? hn::LoadU(kFloats, tap) : hn::Zero(kFloats);
        }
      }
      int64_t at = offset;
      JUMAR_UNROLLED for (int i = 0; i < kInputs; ++i, at += step) {
        asm("" : "+r"(at));  // Without this, the compiler keeps an address for each input on the stack.
        if ((i < kMargin && i < inside.begin) || (i >= kInputs - kMargin && i >= inside.end)) continue;
        const Floats x = load(pixels + at);
        JUMAR_UNROLLED for (int line = 0; line < kLines; ++line) {
          JUMAR_UNROLLED for (int k = 0; k < kTaps; ++k) {
            const int output = (i - k) / kStride;
            if (!reads(line) || i < k || (i - k) % kStride != 0 || output >= kRun) continue;
            sums[line][output] = hn::MulAdd(x, weights[line][k], sums[line][output]);
          }
        }
      }
    }
  }

  static HWY_INLINE void finish(const Band& band, const SplitActivation& activation, int64_t first, int64_t channel,
                                int64_t lanes, Sums& sums) {
    const int64_t step = band.channels;
    const int64_t line_step = band.wide.output * step;
    const auto for_each_sum = [&](auto visit) HWY_ATTR {
      JUMAR_UNROLLED for (int line = 0; line < kLines; ++line) {
        int64_t at = line * line_step + first * step + channel;
        JUMAR_UNROLLED for (int i = 0; i < kRun; ++i, at += step) {
          asm("" : "+r"(at));
          visit(sums[line][i], at);
        }
      }
    };
    if (band.tail.bias) {
      const Floats bias = load_some(band.tail.bias + channel, lanes);
      for_each_sum([&](Floats& sum, int64_t) HWY_ATTR { sum = hn::Add(sum, bias); });
    }
    if (const float* residual = band.tail.residual) {
      for_each_sum([&](Floats& sum, int64_t at) HWY_ATTR { sum = hn::Add(sum, load_some(residual + at, lanes)); });
    }
    if (activation.clamps) {
      const Floats low = hn::Set(kFloats, activation.low);
      const Floats high = hn::Set(kFloats, activation.high);
      for_each_sum([&](Floats& sum, int64_t) HWY_ATTR { sum = clamped(sum, low, high); });
    } else if (is_gated_ramp(activation.later)) {
      const Ramp ramp(*activation.later);
      for_each_sum([&](Floats& sum, int64_t) HWY_ATTR { sum = hn::Mul(sum, ramp(sum)); });
    }
    float* const out = band.out;
    for_each_sum([&](Floats& sum, int64_t at) HWY_ATTR { store_some(sum, out + at, lanes); });
  }
};

/// The functions for bands of one line and of more. Either may be null.
struct BandFunctions {
  void (*one_line)(const Band&) = nullptr;
  void (*most_lines)(const Band&) = nullptr;
};

template <int kTaps, int kStride, Mixing kMixing = Mixing::None>
BandFunctions band_functions() {
  BandFunctions functions{BandTiles<kTaps, kStride, 1, kMixing>::convolve};
  // With a stride, two lines share few inputs. But groups do enough arithmetic to gain from more sums at once.
  if constexpr (kMostBandLines > 1 && (kStride == 1 || kMixing != Mixing::None)) {
    functions.most_lines = BandTiles<kTaps, kStride, kMostBandLines, kMixing>::convolve;
  }
  return functions;
}

/// Both are null unless the window is one of the common ones, and a line has a whole run.
inline BandFunctions band_functions_for(const WindowAxis& tall, const WindowAxis& wide, int64_t group_width) {
  const int64_t margin = wide.taps / 2;
  const bool has_narrow_padding =
      wide.pad <= margin && wide.source(wide.output - 1, wide.taps - 1 - margin) < wide.input;
  const bool is_square = tall.taps == wide.taps && tall.stride == wide.stride;
  if (!is_square || tall.dilation != 1 || wide.dilation != 1 || !has_narrow_padding || wide.output < kRun) return {};

  const auto is = [&](int64_t taps, int64_t stride) { return wide.taps == taps && wide.stride == stride; };
  if (group_width >= kWidth) {
    if (is(3, 1)) return band_functions<3, 1, Mixing::Broadcast>();
    if (is(3, 2)) return band_functions<3, 2, Mixing::Broadcast>();
  } else if (group_width > 1) {
    if (is(3, 1)) return band_functions<3, 1, Mixing::Permute>();
    if (is(3, 2)) return band_functions<3, 2, Mixing::Permute>();
  } else {
    if (is(3, 1)) return band_functions<3, 1>();
    if (is(3, 2)) return band_functions<3, 2>();
    if (is(5, 1)) return band_functions<5, 1>();
    if (is(5, 2)) return band_functions<5, 2>();
    if (is(7, 1)) return band_functions<7, 1>();
  }
  return {};
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
