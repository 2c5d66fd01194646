#include "hal/cpu/conv/planar.hpp"

#include "hal/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/conv/planar_depthwise.cpp"
#include <hwy/foreach_target.h>

#include "hal/cpu/conv/planar-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {
namespace {

/// A depthwise convolution of channels-first images. Each band of lines is first copied between zeros, so that no tap
/// needs a test for the border.
class PlanarDepthwise final : public CpuKernel {
 public:
  PlanarDepthwise(const WindowAxis& tall, const WindowAxis& wide, const Kernel& kernel, int threads)
      : tall_(tall),
        wide_(wide),
        channels_(kernel.outputs[0].shape[1].value()),
        lines_(kernel.outputs[0].elements().value() / wide.output),
        pitch_(padded_line_length(wide)),
        chunks_(std::min(lines_, chunks_for(3.0 * tall.taps * wide.taps * lines_ * wide.output, threads))),
        band_size_(lines_read_by(std::min(kBandLines, tall.output)) * pitch_),
        scratch_(threads),
        band_(scratch_.per_thread(band_size_ * sizeof(float))) {
    for (int64_t line = 0; line < tall.taps; ++line) {
      for (int64_t place = 0; place < wide.taps; ++place) {
        tap_offsets_.push_back(line * tall.dilation * pitch_ + place * wide.dilation);
      }
    }
  }

  size_t scratch_bytes() const override { return scratch_.bytes(); }
  std::string implementation() const override { return "planar depthwise"; }

  void run(const Call& call) const override {
    call.workers.parallel_for(chunks_, [&](int64_t chunk, int worker) {
      run_range(call, scratch_.at<float>(call, band_, worker), share(lines_, chunks_, chunk));
    });
  }

 private:
  static constexpr int64_t kBandLines = 16;
  /// These lines of the output share each load of a weight, and hide the latency of each other's sums.
  static constexpr int kLinesAtOnce = 8;

  int64_t lines_read_by(int64_t output_lines) const {
    return (output_lines - 1) * tall_.stride + (tall_.taps - 1) * tall_.dilation + 1;
  }

  void run_range(const Call& call, float* band, Range lines) const {
    std::fill_n(band, band_size_, 0.0F);
    for (int64_t line = lines.begin; line < lines.end;) {
      const int64_t plane = line / tall_.output;
      const int64_t first = line % tall_.output;
      const int64_t count = std::min({kBandLines, tall_.output - first, lines.end - line});
      const float* image = static_cast<const float*>(call.inputs[0]) + plane * tall_.input * wide_.input;
      fill_band(image, tall_.source(first, 0), lines_read_by(count), band);

      const float* weights = static_cast<const float*>(call.inputs[1]) + plane % channels_ * std::ssize(tap_offsets_);
      float* out = static_cast<float*>(call.outputs[0]) + line * wide_.output;
      const int64_t line_step = tall_.stride * pitch_;
      int64_t done = 0;
      for (; done + kLinesAtOnce <= count; done += kLinesAtOnce) {
        convolve<kLinesAtOnce>(call, band + done * line_step, weights, out + done * wide_.output);
      }
      for (; done < count; ++done) convolve<1>(call, band + done * line_step, weights, out + done * wide_.output);
      line += count;
    }
  }

  void fill_band(const float* image, int64_t first_line, int64_t count, float* band) const {
    const int64_t length = wide_.input;
    for (int64_t i = 0; i < count; ++i) {
      float* to = band + i * pitch_ + wide_.pad;
      if (!tall_.holds(first_line + i)) {
        std::fill_n(to, length, 0.0F);
        continue;
      }
      const float* from = image + (first_line + i) * length;
      for (int64_t place = 0; place < length; place += kWidth) {
        store_some(load_some(from + place, length - place), to + place, length - place);
      }
    }
  }

  template <int kLines>
  void convolve(const Call& call, const float* band, const float* weights, float* out) const {
    const int64_t line_step = tall_.stride * pitch_;
    const int64_t stride = wide_.stride;
    const int64_t length = wide_.output;
    const std::span<const int64_t> offsets = tap_offsets_;
    for (int64_t place = 0; place < length; place += kWidth) {
      call.poll();
      Floats sums[kLines];
      JUMAR_UNROLLED for (Floats& sum : sums) sum = hn::Zero(kFloats);
      for (size_t tap = 0; tap < offsets.size(); ++tap) {
        const Floats weight = hn::Set(kFloats, weights[tap]);
        const float* from = band + place * stride + offsets[tap];
        JUMAR_UNROLLED for (int i = 0; i < kLines; ++i) {
          sums[i] = hn::MulAdd(weight, load_spaced(from + i * line_step, stride), sums[i]);
        }
      }
      JUMAR_UNROLLED for (int i = 0; i < kLines; ++i) store_some(sums[i], out + i * length + place, length - place);
    }
  }

  WindowAxis tall_;
  WindowAxis wide_;
  int64_t channels_;
  int64_t lines_;  // of the output, in all its planes
  int64_t pitch_;
  int64_t chunks_;
  int64_t band_size_;
  std::vector<int64_t> tap_offsets_;  // in a band
  ScratchLayout scratch_;
  ScratchLayout::Slot band_;
};

}  // namespace

CpuKernelPtr exported(const WindowAxis& tall, const WindowAxis& wide, const Kernel& kernel, int threads) {
  return std::make_shared<PlanarDepthwise>(tall, wide, kernel, threads);
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jumar::hal::cpu {

CpuKernelPtr prepare_planar_depthwise(const Conv& conv, const Kernel& kernel, int threads) {
  const Type& weights = kernel.inputs[1];
  const bool is_depthwise = !conv.transposed && weights.shape[0] == conv.groups && weights.shape[1] == 1;
  if (!is_depthwise || weights.dtype != DType::F32 || weights.rank() > 4) return nullptr;
  const Dims taps = evaluate({weights.shape.begin() + 2, weights.shape.end()});
  const std::vector<WindowAxis> axes = window_axes(kernel, taps, conv.window, 2, 2);
  const WindowAxis& tall = axes[0];
  const WindowAxis& wide = axes[1];
  // A band holds every line between its first and its last tap.
  constexpr int64_t kMaxLinesApart = 64;
  if (!has_short_reach(tall) || !has_short_reach(wide)) return nullptr;
  if (tall.stride > kMaxLinesApart || (tall.taps - 1) * tall.dilation > kMaxLinesApart) return nullptr;
  return JUMAR_BEST_VERSION(tall, wide, kernel, threads);
}

}  // namespace jumar::hal::cpu
#endif
