#include "hal/cpu/tuned/kernels.hpp"

#include "hal/cpu/tile/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/tuned/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "hal/cpu/tuned/tail-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {
namespace {

/// Neighbouring outputs that share their loads. With seven taps' weights they fill sixteen registers.
constexpr int kRun = 7;

/// A run of outputs in one line of one image.
struct Run {
  const float* image;
  const float* weights;
  float* out;
  TailOperands tail;
  int64_t line;
  int64_t first;
  int64_t count;
};

class Depthwise final : public CpuKernel {
 public:
  Depthwise(const DepthwiseConv& work, const Kernel& kernel, int threads)
      : tail_(work.tail), channels_(kernel.outputs[0].shape.back().value()) {
    const std::vector<WindowAxis> axes = window_axes(kernel, work.kernel, work.window, 2);
    tall_ = axes[0];
    wide_ = axes[1];
    runs_per_line_ = divide_up(wide_.output, kRun);
    runs_ = kernel.outputs[0].shape[0].value() * tall_.output * runs_per_line_;
    chunks_ =
        std::min(runs_, chunks_for((tall_.taps * wide_.taps + 8.0) * kernel.outputs[0].elements().value(), threads));
    auto is = [&](int64_t taps, int64_t stride) {
      return wide_.taps == taps && wide_.stride == stride && wide_.dilation == 1;
    };
    convolve_ = is(3, 1)   ? &Depthwise::convolve<3, 1>
                : is(3, 2) ? &Depthwise::convolve<3, 2>
                : is(5, 1) ? &Depthwise::convolve<5, 1>
                : is(5, 2) ? &Depthwise::convolve<5, 2>
                : is(7, 1) ? &Depthwise::convolve<7, 1>
                           : &Depthwise::convolve<1, 1>;
  }

  std::string implementation() const override { return "depthwise"; }

  void run(const Call& call) const override {
    call.workers.parallel_for(chunks_, [&](int64_t chunk, int) { run_range(call, share(runs_, chunks_, chunk)); });
  }

 private:
  void run_range(const Call& call, Range runs) const {
    const TailOperands tail = TailOperands::of(tail_, call);
    const SplitActivation activation(tail.activation);
    for (int64_t index = runs.begin; index < runs.end; ++index) {
      const int64_t line = index / runs_per_line_;
      const int64_t first = index % runs_per_line_ * kRun;
      const int64_t offset = (line * wide_.output + first) * channels_;
      const Run run{
          static_cast<const float*>(call.inputs[0]) + line / tall_.output * tall_.input * wide_.input * channels_,
          static_cast<const float*>(call.inputs[1]),
          static_cast<float*>(call.outputs[0]) + offset,
          tail.at(offset, 0),
          line % tall_.output,
          first,
          std::min<int64_t>(kRun, wide_.output - first)};
      (this->*convolve_)(run, activation);
      if (activation.later) activate(*activation.later, run.out, run.count * channels_);
    }
  }

  template <int kTaps, int kStride>
  void convolve(const Run& run, const SplitActivation& activation) const {
    const int64_t whole = channels_ / kWidth * kWidth;
    convolve_channels<kTaps, kStride, true>(run, activation, {0, whole});
    if (whole < channels_) convolve_channels<kTaps, kStride, false>(run, activation, {whole, channels_});
  }

  /// With kTaps of 1 it takes the taps of a line one by one, and so serves any window.
  template <int kTaps, int kStride, bool kWhole>
  HWY_NOINLINE void convolve_channels(const Run run, const SplitActivation& activation, Range range) const {
    constexpr int kInputs = (kRun - 1) * kStride + kTaps;
    const int64_t channels = channels_;
    const int64_t lanes = kWhole ? kWidth : range.size();
    const WindowAxis tall = tall_;
    const WindowAxis wide = wide_;
    const int64_t spacing = kTaps == 1 ? wide.stride : 1;
    const int64_t step = spacing * channels;
    const Range lines = tall.taps_inside(run.line);
    Range inside = places_inside(kInputs, 1, wide.source(run.first, 0), wide.input);
    const Floats low = hn::Set(kFloats, activation.low);
    const Floats high = hn::Set(kFloats, activation.high);

    for (int64_t channel = range.begin; channel < range.end; channel += kWidth) {
      Floats sums[kRun];
      const Floats bias = run.tail.bias ? load_some(run.tail.bias + channel, lanes) : hn::Zero(kFloats);
      JUMAR_UNROLLED for (Floats& sum : sums) sum = bias;
      for (int64_t line = lines.begin; line < lines.end; ++line) {
        for (int64_t tap = 0; tap < (kTaps == 1 ? wide.taps : 1); ++tap) {
          const int64_t place = wide.source(run.first, tap);
          if constexpr (kTaps == 1) inside = places_inside(kInputs, spacing, place, wide.input);
          const float* from = run.weights + (line * wide.taps + tap) * channels + channel;
          Floats weights[kTaps];
          JUMAR_UNROLLED for (int k = 0; k < kTaps; ++k, from += channels) weights[k] = load_some(from, lanes);
          const uint32_t present = (1U << inside.end) - (1U << inside.begin);
          int64_t at = (tall.source(run.line, line) * wide.input + place) * channels + channel;
          JUMAR_UNROLLED for (int i = 0; i < kInputs; ++i, at += step) {
            if (HWY_UNLIKELY(!(present >> i & 1))) continue;
            const Floats x = load_some(run.image + at, lanes);
            JUMAR_UNROLLED for (int output = 0; output < kRun; ++output) {
              const int k = i - output * kStride;
              if (k >= 0 && k < kTaps) sums[output] = hn::MulAdd(x, weights[k], sums[output]);
            }
          }
        }
      }
      int64_t at = channel;
      JUMAR_UNROLLED for (int output = 0; output < kRun; ++output, at += channels) {
        if (HWY_UNLIKELY(output >= run.count)) continue;
        Floats sum = sums[output];
        if (HWY_UNLIKELY(run.tail.residual)) sum = hn::Add(sum, load_some(run.tail.residual + at, lanes));
        store_some(clamped(sum, low, high), run.out + at, lanes);
      }
    }
  }

  Tail tail_;
  int64_t channels_;
  WindowAxis tall_;
  WindowAxis wide_;
  int64_t runs_per_line_ = 0;
  int64_t runs_ = 0;
  int64_t chunks_ = 0;
  void (Depthwise::*convolve_)(const Run&, const SplitActivation&) const = nullptr;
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
  return JUMAR_BEST_VERSION(work, kernel, threads);
}

}  // namespace jumar::hal::cpu
#endif
