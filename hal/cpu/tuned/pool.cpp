#include "hal/cpu/tuned/kernels.hpp"

#include "hal/cpu/tile/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/tuned/pool.cpp"
#include <hwy/foreach_target.h>

#include "hal/cpu/tuned/tail-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {
namespace {

/// The part of one window that lies inside the input.
struct Patch {
  const float* first;
  int64_t lines;
  int64_t line_step;
  int64_t places;
  int64_t place_step;
  float divisor;
};

template <bool kMax, int kVectors>
HWY_INLINE void pool_vectors(const Patch& patch, int64_t channel, int64_t lanes, float* out) {
  Floats results[kVectors];
  JUMAR_UNROLLED for (Floats& result : results) result =
      hn::Set(kFloats, kMax ? -std::numeric_limits<float>::infinity() : 0);
  for (int64_t line = 0; line < patch.lines; ++line) {
    for (int64_t place = 0; place < patch.places; ++place) {
      const float* from = patch.first + line * patch.line_step + place * patch.place_step + channel;
      JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
        const Floats x = load_some(from + v * kWidth, lanes);
        results[v] =
            kMax ? hn::IfThenElse(hn::Or(hn::Gt(x, results[v]), hn::IsNaN(x)), x, results[v]) : hn::Add(results[v], x);
      }
    }
  }
  JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
    store_some(kMax ? results[v] : hn::Div(results[v], hn::Set(kFloats, patch.divisor)), out + channel + v * kWidth,
               lanes);
  }
}

template <bool kMax>
void pool_pixel(const Patch patch, int64_t channels, float* out) {
  constexpr int kVectors = 4;
  int64_t channel = 0;
  for (; channel + kVectors * kWidth <= channels; channel += kVectors * kWidth)
    pool_vectors<kMax, kVectors>(patch, channel, kWidth, out);
  for (; channel < channels; channel += kWidth) pool_vectors<kMax, 1>(patch, channel, channels - channel, out);
}

class Pooling final : public CpuKernel {
 public:
  Pooling(const Pool& pool, const Kernel& kernel, int threads)
      : kind_(pool.kind),
        axes_(window_axes(kernel, pool.kernel, pool.window, 2)),
        padded_(axes_),
        channels_(kernel.outputs[0].shape.back().value()),
        pixels_(kernel.outputs[0].elements().value() / channels_),
        chunks_(std::min(pixels_, chunks_for(4.0 * axes_[0].taps * axes_[1].taps * pixels_ * channels_, threads))) {
    for (size_t axis = 2 - pool.kernel.size(), given = 0; axis < 2; ++axis, ++given) {
      padded_[axis].input += padded_[axis].pad + pool.pads_after[given].value();
      padded_[axis].pad = 0;
    }
  }

  std::string implementation() const override { return "channels-last pool"; }

  void run(const Call& call) const override {
    call.workers.parallel_for(chunks_, [&](int64_t chunk, int) { run_range(call, share(pixels_, chunks_, chunk)); });
  }

 private:
  void run_range(const Call& call, Range pixels) const {
    const WindowAxis& tall = axes_[0];
    const WindowAxis& wide = axes_[1];
    for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
      const int64_t image = pixel / wide.output / tall.output;
      const int64_t line = pixel / wide.output % tall.output;
      const Range lines = tall.taps_inside(line);
      const int64_t counted_lines = (kind_ == Pool::Kind::MeanWithPads ? padded_[0].taps_inside(line) : lines).size();
      for (int64_t place = pixel % wide.output; place < wide.output && pixel < pixels.end; ++place, ++pixel) {
        const bool whole = wide.holds(wide.source(place, 0)) && wide.holds(wide.source(place, wide.taps - 1));
        const Range places = whole ? Range{0, wide.taps} : wide.taps_inside(place);
        const int64_t counted =
            (kind_ == Pool::Kind::MeanWithPads && !whole ? padded_[1].taps_inside(place) : places).size();
        const int64_t first =
            (image * tall.input + tall.source(line, lines.begin)) * wide.input + wide.source(place, places.begin);
        const Patch patch{static_cast<const float*>(call.inputs[0]) + first * channels_,
                          lines.size(),
                          tall.dilation * wide.input * channels_,
                          places.size(),
                          wide.dilation * channels_,
                          static_cast<float>(counted_lines * counted)};
        float* out = static_cast<float*>(call.outputs[0]) + pixel * channels_;
        (kind_ == Pool::Kind::Max ? pool_pixel<true> : pool_pixel<false>)(patch, channels_, out);
      }
    }
  }

  Pool::Kind kind_;
  std::vector<WindowAxis> axes_;
  std::vector<WindowAxis> padded_;  // the same over an input that includes its pads
  int64_t channels_;
  int64_t pixels_;
  int64_t chunks_;
};

}  // namespace

CpuKernelPtr exported(const Pool& pool, const Kernel& kernel, int threads) {
  return std::make_shared<Pooling>(pool, kernel, threads);
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jumar::hal::cpu {

CpuKernelPtr prepare_work(const ChannelsLastPool& work, const Kernel& kernel, int threads) {
  return JUMAR_BEST_VERSION(work.pool, kernel, threads);
}

}  // namespace jumar::hal::cpu
#endif
