#include "hal/cpu/conv/conv.hpp"
#include "hal/cpu/matmul/shallow_product.hpp"
#include "hal/cpu/simd/prefetch.hpp"

#include "hal/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/conv/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "hal/cpu/conv/depthwise_band-inl.hpp"
#include "hal/cpu/epilogue/requantize-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {
namespace {

/// How many floats ahead of its stores a run asks for the lines of the output.
constexpr int64_t kFetchedAhead = 64;

/// The inputs of one line of outputs. Staged lines lie in a ring.
struct Lines {
  const void* image;
  Range taps;     // that fall inside the image
  int64_t first;  // the offset of the first of those
  int64_t step;
  int64_t ring;
};

/// A run of outputs in one line.
struct Run {
  Lines lines;
  Panels weights;
  TailOperands tail;
  float* out;
  int64_t out_stride;
  int64_t first;
  int64_t count;
  Dequantizer bytes;               // how to centre them, if the input is bytes
  const IntegerTail* requantizer;  // set if the tail only requantises, and then `out` is unused
  int64_t pixel;
};

/// A convolution whose groups are a channel or a few, with vectors over the channels. Floats under the common square
/// windows go a Band at a time, and the rest a Run at a time. Where a pointwise convolution expands the input first,
/// its result is staged in a few lines that stay in cache.
class Depthwise final : public CpuKernel {
 public:
  Depthwise(const DepthwiseConv& work, const Kernel& kernel, int threads)
      : work_(work),
        input_type_(kernel.inputs[0].dtype),
        input_channels_(kernel.inputs[0].shape.back().value()),
        channels_(kernel.outputs[0].shape.back().value()),
        panel_rows_(panel_rows(Arithmetic::F32, element_count(work.kernel), work.group_width)),
        scratch_(threads) {
    const std::vector<WindowAxis> axes = window_axes(kernel, work.kernel, work.window, 2);
    tall_ = axes[0];
    wide_ = axes[1];
    runs_per_line_ = divide_up(wide_.output, kRun);
    lines_ = kernel.outputs[0].shape[0].value() * tall_.output;
    runs_ = lines_ * runs_per_line_;
    if (!has_bytes()) bands_ = band_functions_for(tall_, wide_, work.group_width);
    constexpr double kMovingCost = 32;  // of an output, in multiplications
    const double each =
        kMovingCost + tall_.taps * wide_.taps * work.group_width + (work.expansion ? input_channels_ : 0);
    chunks_ = std::min(runs_, chunks_for(each * kernel.outputs[0].elements().value(), threads));
    if (bands_.one_line) divide_bands(threads);
    if (work.expansion) {
      const int64_t reach = (band_lines() - 1) * tall_.stride + (tall_.taps - 1) * tall_.dilation + 1;
      ring_lines_ = std::clamp<int64_t>(tall_.input, 1, reach);
      const Multiply shallow = shallow_multiply_for(Arithmetic::F32, input_channels_);
      if (shallow && wide_.input >= kShallowRows) multiply_ = shallow;
    }
    ring_ = scratch_.per_thread(ring_lines_ * wide_.input * channels_ * sizeof(float));
    sums_ = scratch_.per_thread(has_bytes() ? kRun * round_up(channels_, kPanelColumns) * sizeof(int32_t) : 0);
    convolve_ = has_bytes() ? choose_method<uint8_t>() : choose_method<float>();
  }

  size_t scratch_bytes() const override { return scratch_.bytes(); }
  std::string implementation() const override { return "depthwise"; }

  void run(const Call& call) const override {
    call.workers.parallel_for(chunks_, [&](int64_t chunk, int worker) {
      if (!bands_.one_line) return run_range(call, worker, share(runs_, chunks_, chunk));
      run_bands(call, worker, share_lines(lines_, chunks_ / channel_parts_, chunk / channel_parts_),
                share(channels_, channel_parts_, chunk % channel_parts_, kPanelColumns));
    });
  }

 private:
  using Method = void (Depthwise::*)(const Run&, const SplitActivation&) const;

  bool has_bytes() const { return input_type_ != DType::F32; }

  int64_t band_lines() const { return bands_.most_lines ? kMostBandLines : 1; }

  /// Threads share out the lines. Where those are few, they share out the channels, as a pointwise layer then does.
  void divide_bands(int threads) {
    const int64_t sharers = std::min<int64_t>(chunks_, threads);
    int64_t line_parts = std::min(chunks_, lines_);
    if (!work_.expansion && (lines_ < sharers || lines_ * wide_.output < sharers * kLeastPixelsPerThread)) {
      channel_parts_ = std::min(sharers, divide_up(channels_, kPanelColumns));
      line_parts = std::min(sharers / channel_parts_, lines_);
    }
    chunks_ = line_parts * channel_parts_;
  }

  void run_bands(const Call& call, int worker, Range lines, Range channels) const {
    const TailOperands tail = TailOperands::of(work_.tail, call.inputs);
    const int64_t input_words = wide_.input * channels_;
    const int64_t output_words = wide_.output * channels_;
    const float* const source =
        work_.expansion ? scratch_.at<float>(call, ring_, worker) : static_cast<const float*>(call.inputs[0]);
    Band band{.wide = wide_,
              .channels = channels_,
              .own_channels = channels,
              .group_width = work_.group_width,
              .weights = Panels::packed(call.inputs[1], panel_rows_)};
    int64_t staged = 0;
    for (int64_t line = lines.begin; line < lines.end;) {
      call.poll();
      const int64_t top = line / tall_.output * tall_.input;
      const int64_t place = line % tall_.output;
      const int64_t count = std::min(lines.end - line, tall_.output - place) < band_lines() ? 1 : band_lines();
      if (work_.expansion) stage_lines(call, worker, {line, line + count}, staged);
      for (int64_t index = 0; index < (count - 1) * tall_.stride + tall_.taps; ++index) {
        const int64_t y = tall_.source(place, index);
        const int64_t stored_as = work_.expansion ? (top + y) % ring_lines_ : top + y;
        band.inputs[index] = tall_.holds(y) ? source + stored_as * input_words : nullptr;
      }
      band.out = static_cast<float*>(call.outputs[0]) + line * output_words;
      band.tail = tail.at(line * output_words, 0);
      const auto convolve_band = count == 1 ? bands_.one_line : bands_.most_lines;
      convolve_band(band);
      line += count;
    }
  }

  template <class T>
  Method choose_method() const {
    auto is = [&](int64_t taps, int64_t stride, int64_t dilation = 1) {
      return wide_.taps == taps && wide_.stride == stride && wide_.dilation == dilation;
    };
    if (work_.group_width > 1) return &Depthwise::convolve<T, 1, 1, 1, true>;
    if constexpr (std::is_same_v<T, float>) {
      if (is(7, 1)) return &Depthwise::convolve<T, 7, 1>;
      // Segmentation networks dilate their last stage in place of a stride.
      if (is(3, 1, 2)) return &Depthwise::convolve<T, 3, 1, 2>;
      if (is(5, 1, 2)) return &Depthwise::convolve<T, 5, 1, 2>;
    }
    if (is(3, 1)) return &Depthwise::convolve<T, 3, 1>;
    if (is(3, 2)) return &Depthwise::convolve<T, 3, 2>;
    if (is(5, 1)) return &Depthwise::convolve<T, 5, 1>;
    if (is(5, 2)) return &Depthwise::convolve<T, 5, 2>;
    return &Depthwise::convolve<T, 1, 1>;
  }

  void run_range(const Call& call, int worker, Range runs) const {
    const IntegerTail integer_tail = IntegerTail::of(work_.tail, call, channels_);
    const TailOperands tail = has_bytes() ? TailOperands() : integer_tail.floats;
    const SplitActivation activation(tail.activation);
    Run run{.weights = Panels::packed(call.inputs[1], panel_rows_),
            .out = scratch_.at<float>(call, sums_, worker),
            .out_stride = has_bytes() ? round_up(channels_, kPanelColumns) : channels_};
    if (has_bytes()) {
      const bool is_signed = input_type_ == DType::I8;
      const uint8_t zero = *static_cast<const uint8_t*>(call.inputs[2]);
      run.bytes = {.zero = static_cast<float>(is_signed ? (zero ^ 0x80) - 128 : zero), .is_signed = is_signed};
      if (integer_tail.only_requantizes) run.requantizer = &integer_tail;
    }
    const bool activates_later = activation.later && !is_gated_ramp(activation.later);
    int64_t staged = 0;
    for (int64_t index = runs.begin; index < runs.end;) {
      const int64_t line = index / runs_per_line_;
      run.lines = lines_for(call, worker, line, staged);
      for (run.first = index % runs_per_line_ * kRun; run.first < wide_.output && index < runs.end;
           run.first += kRun, ++index) {
        call.poll();
        const int64_t pixel = line * wide_.output + run.first;
        run.pixel = pixel;
        run.count = std::min<int64_t>(kRun, wide_.output - run.first);
        if (!has_bytes()) run.out = static_cast<float*>(call.outputs[0]) + pixel * channels_;
        run.tail = tail.at(pixel * channels_, 0);
        (this->*convolve_)(run, activation);
        if (activates_later) activate(*activation.later, run.out, run.count * channels_);
        if (has_bytes() && !run.requantizer) {
          finish_integers(integer_tail, reinterpret_cast<int32_t*>(run.out), run.out_stride, {pixel, pixel + run.count},
                          {0, channels_});
        }
      }
    }
  }

  Lines lines_for(const Call& call, int worker, int64_t line, int64_t& staged) const {
    const int64_t words = wide_.input * channels_;
    const int64_t top = line / tall_.output * tall_.input;
    const int64_t place = line % tall_.output;
    const Range taps = tall_.taps_inside(place);
    const int64_t first = top + tall_.source(place, taps.begin);
    const int64_t step = tall_.dilation * words;
    if (ring_lines_ == 0) return {call.inputs[0], taps, first * words, step, INT64_MAX};
    stage_lines(call, worker, {line, line + 1}, staged);
    return {scratch_.at<float>(call, ring_, worker), taps, first % ring_lines_ * words, step, ring_lines_ * words};
  }

  /// Expands the inputs that some `lines` of one image's output read. Those and `staged` count through all images. The
  /// input lines before `staged` are in the ring, or no longer needed.
  void stage_lines(const Call& call, int worker, Range lines, int64_t& staged) const {
    auto* ring = scratch_.at<float>(call, ring_, worker);
    const int64_t top = lines.begin / tall_.output * tall_.input;
    const auto in_image = [&](int64_t y) { return top + std::clamp<int64_t>(y, 0, tall_.input); };
    const int64_t begin = in_image(tall_.source(lines.begin % tall_.output, 0));
    const int64_t end = in_image(tall_.source((lines.end - 1) % tall_.output, tall_.taps - 1) + 1);
    for (staged = std::max(staged, begin); staged < end; ++staged) {
      expand_line(call, staged * wide_.input * input_channels_, ring + staged % ring_lines_ * wide_.input * channels_);
    }
  }

  void expand_line(const Call& call, int64_t offset, float* to) const {
    multiply_({.rows = wide_.input,
               .columns = channels_,
               .words = input_channels_,
               .a = static_cast<const float*>(call.inputs[0]) + offset,
               .a_stride = input_channels_,
               .b = Panels::packed(call.inputs[2], panel_rows(Arithmetic::F32, 1, input_channels_)),
               .out = to,
               .out_stride = channels_,
               .tail = TailOperands::of(*work_.expansion, call.inputs.first(3 + work_.expansion->bias)),
               .stop = call.stop});
  }

  template <class T, int kTaps, int kStride, int kDilation = 1, bool kMixes = false>
  void convolve(const Run& run, const SplitActivation& activation) const {
    const int64_t whole = channels_ / kWidth * kWidth;
    convolve_channels<T, kTaps, kStride, kDilation, kMixes, true>(run, activation, {0, whole});
    if (whole < channels_) {
      convolve_channels<T, kTaps, kStride, kDilation, kMixes, false>(run, activation, {whole, channels_});
    }
  }

  /// With kTaps of 1 it takes the taps of a line one by one, and so serves any window. With kMixes, each member of a
  /// group takes its turn as the input of all the group's lanes.
  template <class T, int kTaps, int kStride, int kDilation, bool kMixes, bool kWhole>
  HWY_NOINLINE void convolve_channels(const Run& run, const SplitActivation& activation, Range range) const {
    constexpr int kInputs = (kRun - 1) * kStride + (kTaps - 1) * kDilation + 1;
    const int64_t channels = channels_;
    const int64_t width = kMixes ? work_.group_width : 1;
    const int64_t lanes = kWhole ? kWidth : range.size();
    const Lines lines = run.lines;
    const WindowAxis wide = wide_;
    const int64_t spacing = kTaps == 1 ? wide.stride : 1;
    const int64_t step = spacing * channels;
    Range inside = places_inside(kInputs, 1, wide.source(run.first, 0), wide.input);
    const auto load = [&]() HWY_ATTR {
      if constexpr (std::is_same_v<T, float>) {
        return [](const float* from, int64_t count) HWY_ATTR { return load_some(from, count); };
      } else {
        return ByteReader(run.bytes);
      }
    }();
    const auto leaders = hn::And(hn::Iota(kIntegers, 0), hn::Set(kIntegers, static_cast<int32_t>(-width)));

    for (int64_t channel = range.begin; channel < range.end; channel += kWidth) {
      const Word* panel = run.weights.at(channel);
      if constexpr (std::is_same_v<T, float>) {
        JUMAR_UNROLLED for (int output = 0; output < kRun; ++output) {
          prefetch_for_writing(run.out + output * channels + channel + kFetchedAhead);
        }
      }
      Floats sums[kRun];
      JUMAR_UNROLLED for (Floats& sum : sums) sum = hn::Zero(kFloats);
      for (int64_t line = lines.taps.begin, start = lines.first; line < lines.taps.end; ++line, start += lines.step) {
        if (start >= lines.ring) start -= lines.ring;
        for (int64_t tap = 0; tap < (kTaps == 1 ? wide.taps : 1); ++tap) {
          const int64_t place = wide.source(run.first, tap);
          if constexpr (kTaps == 1) inside = places_inside(kInputs, spacing, place, wide.input);
          const uint32_t present = (1U << inside.end) - (1U << inside.begin);
          for (int64_t member = 0; member < width; ++member) {
            const Word* from = panel + ((line * wide.taps + tap) * width + member) * kPanelColumns;
            Floats weights[kTaps];
            JUMAR_UNROLLED for (int k = 0; k < kTaps; ++k) weights[k] =
                hn::LoadU(kFloats, from + k * width * kPanelColumns);
            const auto sources = hn::IndicesFromVec(
                kFloats, hn::Add(leaders, hn::Set(kIntegers, static_cast<int32_t>(member % kWidth))));
            int64_t at = start + place * channels + (channel & -width) + (member & -kWidth);
            JUMAR_UNROLLED for (int i = 0; i < kInputs; ++i, at += step) {
              if (HWY_UNLIKELY(!(present >> i & 1))) continue;
              Floats x = load(static_cast<const T*>(lines.image) + at, lanes);
              if constexpr (kMixes) x = hn::TableLookupLanes(x, sources);
              JUMAR_UNROLLED for (int output = 0; output < kRun; ++output) {
                const int distance = i - output * kStride;
                const int k = distance / kDilation;
                const bool is_tap = distance >= 0 && distance % kDilation == 0 && k < kTaps;
                if (is_tap) sums[output] = hn::MulAdd(x, weights[k], sums[output]);
              }
            }
          }
        }
      }
      finish<T>(sums, run, activation, channel, lanes);
    }
  }

  template <class T>
  HWY_INLINE void finish(const Floats* sums, const Run& run, const SplitActivation& activation, int64_t channel,
                         int64_t lanes) const {
    const int64_t stride = run.out_stride;
    const int64_t count = run.count;
    float* const out = run.out;
    if constexpr (!std::is_same_v<T, float>) {
      Floats whole[kRun][1];
      JUMAR_UNROLLED for (int output = 0; output < kRun; ++output) {
        whole[output][0] = hn::BitCast(kFloats, hn::ConvertInRangeTo(kIntegers, sums[output]));
      }
      if (run.requantizer) return requantize(whole, *run.requantizer, run.pixel, count, channel, lanes);
      JUMAR_UNROLLED for (int output = 0; output < kRun; ++output) {
        hn::StoreU(whole[output][0], kFloats, out + output * stride + channel);
      }
      return;
    }
    const Floats bias = run.tail.bias ? load_some(run.tail.bias + channel, lanes) : hn::Zero(kFloats);
    const Floats low = hn::Set(kFloats, activation.low);
    const Floats high = hn::Set(kFloats, activation.high);
    const float* const residual = run.tail.residual;
    const bool gates = is_gated_ramp(activation.later);
    const Ramp ramp(work_.tail.activation);
    int64_t at = channel;
    JUMAR_UNROLLED for (int output = 0; output < kRun; ++output, at += stride) {
      if (HWY_UNLIKELY(output >= count)) continue;
      Floats sum = hn::Add(sums[output], bias);
      if (HWY_UNLIKELY(residual)) sum = hn::Add(sum, load_some(residual + at, lanes));
      store_some(gates ? hn::Mul(sum, ramp(sum)) : clamped(sum, low, high), out + at, lanes);
    }
  }

  DepthwiseConv work_;
  Multiply multiply_ = multiply_for(Arithmetic::F32);
  DType input_type_;
  int64_t input_channels_;
  int64_t channels_;
  PanelRows panel_rows_;
  WindowAxis tall_;
  WindowAxis wide_;
  BandFunctions bands_;
  int64_t lines_ = 0;  // of output, in all images
  int64_t channel_parts_ = 1;
  int64_t runs_per_line_ = 0;
  int64_t runs_ = 0;
  int64_t chunks_ = 0;
  int64_t ring_lines_ = 0;
  ScratchLayout scratch_;
  ScratchLayout::Slot ring_;
  ScratchLayout::Slot sums_;
  Method convolve_ = nullptr;
};

}  // namespace

CpuKernelPtr exported(const DepthwiseConv& work, const Kernel& kernel, int threads) {
  return std::make_shared<Depthwise>(work, kernel, threads);
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jumar::hal::cpu {

CpuKernelPtr prepare_work(const DepthwiseConv& work, const Kernel& kernel, int threads) {
  const CpuKernelPtr in_floats = JUMAR_BEST_VERSION(work, kernel, threads);
  const CpuKernelPtr in_bytes = prepare_byte_depthwise(work, kernel, threads, in_floats);
  return in_bytes ? in_bytes : in_floats;
}

}  // namespace jumar::hal::cpu
#endif
