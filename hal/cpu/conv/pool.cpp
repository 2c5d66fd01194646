#include "hal/cpu/conv/planar.hpp"

#include "hal/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/conv/pool.cpp"
#include <hwy/foreach_target.h>

#include "hal/cpu/conv/planar-inl.hpp"
#include "hal/cpu/tile/operators-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {
namespace {

/// Runs of neighbouring elements to be pooled with each other, place by place.
template <class T>
struct Patch {
  const T* first;
  int64_t lines;
  int64_t line_step;
  int64_t places = 1;
  int64_t place_step = 0;
  float divisor = 1;
};

template <class T>
constexpr T kLowest = std::is_integral_v<T> ? std::numeric_limits<T>::min() : -std::numeric_limits<T>::infinity();
/// The result of pooling no elements.
template <class T, bool kMax>
constexpr T kIdentity = kMax ? kLowest<T> : 0;

template <bool kMax, class V>
HWY_INLINE V pooled(V total, V x) {
  return Operator<(kMax ? BinaryOp::Max : BinaryOp::Add)>()(x, total);
}

template <class T, bool kMax, int kVectors>
HWY_INLINE void pool_vectors(const Patch<T>& patch, int64_t first, int64_t lanes, T* out) {
  const hn::Repartition<T, FloatTag> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  hn::Vec<decltype(d)> results[kVectors];
  JUMAR_UNROLLED for (auto& result : results) result = hn::Set(d, kIdentity<T, kMax>);
  for (int64_t line = 0; line < patch.lines; ++line) {
    for (int64_t place = 0; place < patch.places; ++place) {
      const T* from = patch.first + line * patch.line_step + place * patch.place_step + first;
      JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v, from += kLanes) {
        results[v] = pooled<kMax>(results[v], lanes >= kLanes ? hn::LoadU(d, from) : hn::LoadN(d, from, lanes));
      }
    }
  }
  out += first;
  JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v, out += kLanes) {
    if constexpr (!kMax) {
      if (patch.divisor != 1) results[v] = hn::Div(results[v], hn::Set(d, patch.divisor));
    }
    if (lanes >= kLanes) {
      hn::StoreU(results[v], d, out);
    } else {
      hn::StoreN(results[v], d, out, lanes);
    }
  }
}

template <class T, bool kMax>
HWY_INLINE void pool_runs(const Patch<T> patch, int64_t length, T* out) {
  constexpr int kVectors = 4;
  constexpr int64_t kLanes = kWidth * sizeof(float) / sizeof(T);
  int64_t first = 0;
  for (; first + kVectors * kLanes <= length; first += kVectors * kLanes) {
    pool_vectors<T, kMax, kVectors>(patch, first, kLanes, out);
  }
  for (; first < length; first += kLanes) pool_vectors<T, kMax, 1>(patch, first, length - first, out);
}

/// One axis of a pool, at each place of its output.
struct PoolAxis : WindowAxis {
  PoolAxis(const Pool& pool, const Kernel& kernel, size_t first_axis, size_t index)
      : WindowAxis(window_axes(kernel, pool.kernel, pool.window, 2, first_axis)[index]) {
    WindowAxis counting = *this;
    if (pool.kind == Pool::Kind::MeanWithPads && index + pool.kernel.size() >= 2) {
      counting.input += pad + pool.pads_after[index + pool.kernel.size() - 2].value();
      counting.pad = 0;
    }
    for (int64_t place = 0; place < output; ++place) {
      inside.push_back(taps_inside(place));
      counted.push_back(static_cast<float>(std::max<int64_t>(counting.taps_inside(place).size(), 1)));
    }
  }

  std::vector<Range> inside;   // the taps that lie inside the input
  std::vector<float> counted;  // how many taps a mean divides by
};

/// Vectors lie over the channels.
template <class T, bool kMax>
class ChannelsLast final : public CpuKernel {
 public:
  ChannelsLast(const Pool& pool, const Kernel& kernel, int threads)
      : tall_(pool, kernel, 1, 0),
        wide_(pool, kernel, 1, 1),
        channels_(kernel.outputs[0].shape.back().value()),
        pixels_(kernel.outputs[0].elements().value() / channels_),
        chunks_(std::min(pixels_, chunks_for(4.0 * tall_.taps * wide_.taps * pixels_ * channels_, threads))) {}

  std::string implementation() const override { return "channels-last pool"; }

  void run(const Call& call) const override {
    call.workers.parallel_for(chunks_, [&](int64_t chunk, int) { run_range(call, share(pixels_, chunks_, chunk)); });
  }

 private:
  void run_range(const Call& call, Range pixels) const {
    for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
      const int64_t image = pixel / wide_.output / tall_.output;
      const int64_t line = pixel / wide_.output % tall_.output;
      const Range lines = tall_.inside[line];
      const int64_t line_start = (image * tall_.input + tall_.source(line, lines.begin)) * wide_.input;
      for (int64_t place = pixel % wide_.output; place < wide_.output && pixel < pixels.end;) {
        call.poll();
        const Range places = wide_.inside[place];
        const int64_t count = std::min(pixels_in_run(place), pixels.end - pixel);
        pool_runs<T, kMax>(
            {static_cast<const T*>(call.inputs[0]) + (line_start + wide_.source(place, places.begin)) * channels_,
             lines.size(), tall_.dilation * wide_.input * channels_, places.size(), wide_.dilation * channels_,
             tall_.counted[line] * wide_.counted[place]},
            count * channels_, static_cast<T*>(call.outputs[0]) + pixel * channels_);
        place += count;
        pixel += count;
      }
    }
  }

  /// With a stride of 1, the windows that lie wholly inside a line read neighbouring pixels, so they form one long run.
  int64_t pixels_in_run(int64_t place) const {
    constexpr int64_t kPixelsBetweenPolls = 64;
    if (wide_.stride != 1 || wide_.inside[place].size() != wide_.taps) return 1;
    const int64_t inside = wide_.input - wide_.source(place, wide_.taps - 1);
    return std::min({inside, wide_.output - place, kPixelsBetweenPolls});
  }

  PoolAxis tall_;
  PoolAxis wide_;
  int64_t channels_;
  int64_t pixels_;
  int64_t chunks_;
};

/// Vectors lie along the lines of one channel. Lines are pooled into a padded buffer, and then each along itself.
template <bool kMax>
class Planar final : public CpuKernel {
 public:
  Planar(const Pool& pool, const Kernel& kernel, int threads)
      : tall_(pool, kernel, 2, 0),
        wide_(pool, kernel, 2, 1),
        lines_(kernel.outputs[0].elements().value() / wide_.output),
        pitch_(padded_line_length(wide_)),
        chunks_(std::min(lines_, chunks_for(4.0 * (tall_.taps + wide_.taps) * lines_ * pitch_, threads))),
        scratch_(threads),
        buffer_(scratch_.per_thread(std::min(lines_, kBandLines) * pitch_ * sizeof(float))) {}

  size_t scratch_bytes() const override { return scratch_.bytes(); }
  std::string implementation() const override { return "planar pool"; }

  void run(const Call& call) const override {
    call.workers.parallel_for(chunks_, [&](int64_t chunk, int worker) {
      run_range(call, scratch_.at<float>(call, buffer_, worker), share(lines_, chunks_, chunk));
    });
  }

 private:
  /// A load that straddles two stores waits for them, so several lines are written before any is read.
  static constexpr int64_t kBandLines = 8;

  void run_range(const Call& call, float* buffer, Range lines) const {
    std::fill_n(buffer, std::min(lines.size(), kBandLines) * pitch_, kIdentity<float, kMax>);
    int64_t plane = lines.begin / tall_.output;
    int64_t place = lines.begin % tall_.output;
    for (int64_t first = lines.begin; first < lines.end; first += kBandLines) {
      const int64_t count = std::min(kBandLines, lines.end - first);
      float counted[kBandLines];
      for (int64_t i = 0; i < count; ++i) {
        call.poll();
        const Range taps = tall_.inside[place];
        const int64_t line = plane * tall_.input + tall_.source(place, taps.begin);
        pool_runs<float, kMax>(
            {static_cast<const float*>(call.inputs[0]) + line * wide_.input, taps.size(), tall_.dilation * wide_.input},
            wide_.input, buffer + i * pitch_ + wide_.pad);
        counted[i] = tall_.counted[place];
        if (++place < tall_.output) continue;
        place = 0;
        ++plane;
      }
      for (int64_t i = 0; i < count; ++i) {
        pool_along(buffer + i * pitch_, counted[i], static_cast<float*>(call.outputs[0]) + (first + i) * wide_.output);
      }
    }
  }

  HWY_INLINE void pool_along(const float* padded, float counted_lines, float* out) const {
    const WindowAxis wide = wide_;
    for (int64_t place = 0; place < wide.output; place += kWidth) {
      Floats total = hn::Set(kFloats, kIdentity<float, kMax>);
      const float* from = padded + place * wide.stride;
      for (int64_t tap = 0; tap < wide.taps; ++tap, from += wide.dilation) {
        total = pooled<kMax>(total, load_spaced(from, wide.stride));
      }
      const int64_t left = wide.output - place;
      if (!kMax)
        total = hn::Div(total, hn::Mul(load_some(&wide_.counted[place], left), hn::Set(kFloats, counted_lines)));
      store_some(total, out + place, left);
    }
  }

  PoolAxis tall_;
  PoolAxis wide_;
  int64_t lines_;
  int64_t pitch_;
  int64_t chunks_;
  ScratchLayout scratch_;
  ScratchLayout::Slot buffer_;
};

}  // namespace

CpuKernelPtr exported(const Pool& pool, const Kernel& kernel, int threads, bool planar) {
  const bool is_max = pool.kind == Pool::Kind::Max;
  if (planar && is_max) return std::make_shared<Planar<true>>(pool, kernel, threads);
  if (planar) return std::make_shared<Planar<false>>(pool, kernel, threads);
  if (!is_max) return std::make_shared<ChannelsLast<float, false>>(pool, kernel, threads);
  switch (kernel.inputs[0].dtype) {
    case DType::U8: return std::make_shared<ChannelsLast<uint8_t, true>>(pool, kernel, threads);
    case DType::I8: return std::make_shared<ChannelsLast<int8_t, true>>(pool, kernel, threads);
    default: return std::make_shared<ChannelsLast<float, true>>(pool, kernel, threads);
  }
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jumar::hal::cpu {

CpuKernelPtr prepare_work(const ChannelsLastPool& work, const Kernel& kernel, int threads) {
  return JUMAR_BEST_VERSION(work.pool, kernel, threads, false);
}

CpuKernelPtr prepare_planar_pool(const Pool& pool, const Kernel& kernel, int threads) {
  if (kernel.inputs[0].dtype != DType::F32 || pool.kernel.size() > 2) return nullptr;
  if (!has_short_reach(window_axes(kernel, pool.kernel, pool.window, 2, 2)[1])) return nullptr;
  return JUMAR_BEST_VERSION(pool, kernel, threads, true);
}

}  // namespace jumar::hal::cpu
#endif
