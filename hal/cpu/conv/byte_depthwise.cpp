#include <cstring>
#include <utility>

#include "hal/cpu/conv/conv.hpp"
#include "hal/cpu/matmul/product.hpp"
#include "hal/cpu/simd/prefetch.hpp"

#include "hal/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/conv/byte_depthwise.cpp"
#include <hwy/foreach_target.h>

#include "hal/cpu/epilogue/strip_tail-inl.hpp"
#include "hal/cpu/simd/dot_products-inl.hpp"

// A dot product sums the four bytes of a word. So for each line of output and strip of channels, four lines of input at
// a time are interleaved into a plane of words. One instruction then does four taps that lie above each other.

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {
namespace {

using Integers = hn::Vec<decltype(kIntegers)>;

constexpr int kLinesInPlane = 4;
/// A strip has as many channels as a vector has bytes.
constexpr int kStripVectors = 4;
constexpr int64_t kStripChannels = kStripVectors * kWidth;
/// Neighbouring outputs that share their weights.
constexpr int run_for(int vectors) { return HWY_REGISTERS >= 32 || vectors <= 2 ? 4 : 2; }

/// The lines of input for one plane.
struct Sources {
  const uint8_t* lines[kLinesInPlane];
  int64_t bytes;  // that each has; `zero` stands for any after those
  uint8_t zero;
  uint8_t flip;
};

/// Interleaves `count` vectors of each line, which lie `step` bytes apart, into neighbouring words.
HWY_NOINLINE void interleave(const Sources sources, int64_t count, int64_t step, int32_t* words) {
  const hn::Repartition<uint8_t, FloatTag> bytes;
  const hn::Repartition<uint16_t, FloatTag> pairs;
  // Interleaving works within blocks of 16 bytes. Dealing the words to the blocks first leaves its results in order.
  constexpr int kBlocks = kWidth / 4;
  HWY_ALIGN int32_t order[kWidth];
  JUMAR_UNROLLED for (int word = 0; word < kWidth; ++word) order[word] = word % 4 * kBlocks + word / 4;
  const auto dealt = hn::SetTableIndices(kIntegers, order);

  const auto flips = hn::Set(bytes, sources.flip);
  for (int64_t at = 0; count > 0; --count, at += step, words += kStripChannels) {
    const int64_t left = sources.bytes - at;
    const auto load = [&](int line) HWY_ATTR {
      const uint8_t* from = sources.lines[line] + at;
      const auto loaded = HWY_LIKELY(left >= kStripChannels)
                              ? hn::LoadU(bytes, from)
                              : hn::LoadNOr(hn::Set(bytes, sources.zero), bytes, from, left);
      return hn::BitCast(bytes, hn::TableLookupLanes(hn::BitCast(kIntegers, hn::Xor(loaded, flips)), dealt));
    };
    const auto store = [&](auto upper_lines, auto lower_lines, int32_t* to) HWY_ATTR {
      const auto upper = hn::BitCast(pairs, upper_lines);
      const auto lower = hn::BitCast(pairs, lower_lines);
      hn::StoreU(hn::BitCast(kIntegers, hn::InterleaveLower(pairs, upper, lower)), kIntegers, to);
      hn::StoreU(hn::BitCast(kIntegers, hn::InterleaveUpper(pairs, upper, lower)), kIntegers, to + kWidth);
    };
    const auto first = load(0);
    const auto second = load(1);
    const auto third = load(2);
    const auto fourth = load(3);
    store(hn::InterleaveLower(bytes, first, second), hn::InterleaveLower(bytes, third, fourth), words);
    store(hn::InterleaveUpper(bytes, first, second), hn::InterleaveUpper(bytes, third, fourth), words + 2 * kWidth);
  }
}

class ByteDepthwise final : public CpuKernel {
 public:
  ByteDepthwise(const DepthwiseConv& work, const Kernel& kernel, int threads, CpuKernelPtr in_floats)
      : in_floats_(std::move(in_floats)),
        tail_(work.tail),
        tall_(window_axes(kernel, work.kernel, work.window, 2)[0]),
        wide_(window_axes(kernel, work.kernel, work.window, 2)[1]),
        flip_(kernel.inputs[0].dtype == DType::I8 ? 0x80 : 0),
        channels_(kernel.outputs[0].shape.back().value()),
        whole_channels_(round_up(channels_, kWidth)),
        lines_(kernel.outputs[0].shape[0].value() * tall_.output),
        planes_(divide_up(tall_.taps, kLinesInPlane)),
        places_(round_up(wide_.output, run_for(1))),
        pitch_(std::min(channels_, kStripChannels)),
        plane_columns_((places_ - 1) * wide_.stride + (wide_.taps - 1) * wide_.dilation + 1),
        plane_words_(round_up(plane_columns_ * pitch_ + kStripChannels, kPanelColumns)),
        scratch_(threads) {
    const double each = 8.0 + static_cast<double>(tall_.taps * wide_.taps);
    chunks_ = std::min(lines_, chunks_for(each * kernel.outputs[0].elements().value(), threads));
    weights_ = scratch_.per_thread((1 + planes_ * wide_.taps) * whole_channels_ * sizeof(int32_t));
    planes_slot_ = scratch_.per_thread(planes_ * plane_words_ * sizeof(int32_t));
    padding_ = scratch_.per_thread(wide_.input * channels_);
    sums_ = scratch_.per_thread(places_ * kStripChannels * sizeof(int32_t));
  }

  /// One long line has neither rows to interleave, nor lines to share out among threads.
  bool is_suitable() const {
    constexpr int64_t kMostPlaneWords = 1 << 20;
    return tall_.taps > 1 && planes_ * plane_words_ <= kMostPlaneWords;
  }

  size_t scratch_bytes() const override { return std::max(scratch_.bytes(), in_floats_->scratch_bytes()); }
  std::string implementation() const override { return "depthwise by dot products"; }

  void run(const Call& call) const override {
    if (!weights_fit_bytes(weights_of(call))) return in_floats_->run(call);
    call.workers.parallel_for(
        chunks_, [&](int64_t chunk, int worker) { run_lines(call, worker, share_lines(lines_, chunks_, chunk)); });
  }

 private:
  Panels weights_of(const Call& call) const {
    return Panels::packed(call.inputs[1], panel_rows(Arithmetic::F32, tall_.taps * wide_.taps, 1));
  }

  bool weights_fit_bytes(const Panels& weights) const {
    Floats farthest = hn::Zero(kFloats);  // from the middle of a signed byte's range
    for (int64_t channel = 0; channel < channels_; channel += kWidth) {
      const Word* panel = weights.at(channel);
      Floats in_panel = hn::Zero(kFloats);
      for (int64_t tap = 0; tap < tall_.taps * wide_.taps; ++tap) {
        const Floats weight = hn::LoadU(kFloats, panel + tap * kPanelColumns);
        in_panel = hn::Max(in_panel, hn::Abs(hn::Add(weight, hn::Set(kFloats, 0.5F))));
      }
      farthest = hn::Max(farthest, in_panel);
    }
    return hn::ReduceMax(kFloats, farthest) < 128;
  }

  /// For each vector of channels, it writes the sums to start from, and then a word for each plane and tap along a
  /// line.
  void pack_weights(const Panels& weights, uint8_t zero, int32_t* to) const {
    for (int64_t channel = 0; channel < channels_; channel += kWidth) {
      const Word* panel = weights.at(channel);
      int32_t* const start = std::exchange(to, to + kWidth);
      Integers total = hn::Zero(kIntegers);
      for (int64_t top = 0; top < tall_.taps; top += kLinesInPlane) {
        for (int64_t tap = 0; tap < wide_.taps; ++tap, to += kWidth) {
          Integers word = hn::Zero(kIntegers);
          for (int64_t line = std::min(top + kLinesInPlane, tall_.taps) - 1; line >= top; --line) {
            const Floats weight = hn::LoadU(kFloats, panel + (line * wide_.taps + tap) * kPanelColumns);
            const Integers whole = hn::ConvertInRangeTo(kIntegers, weight);
            total = hn::Add(total, whole);
            word = hn::Or(hn::ShiftLeft<8>(word), hn::And(whole, hn::Set(kIntegers, 0xFF)));
          }
          hn::Store(word, kIntegers, to);
        }
      }
      hn::Store(hn::Mul(total, hn::Set(kIntegers, kByteBias<kHasByteExtension> - zero)), kIntegers, start);
    }
  }

  void run_lines(const Call& call, int worker, Range lines) const {
    const auto* input = static_cast<const uint8_t*>(call.inputs[0]);
    const int64_t line_bytes = wide_.input * channels_;
    const uint8_t zero = *static_cast<const uint8_t*>(call.inputs[2]);
    auto* weights = scratch_.at<int32_t>(call, weights_, worker);
    pack_weights(weights_of(call), zero ^ flip_, weights);

    // The planes' columns that lie in the padding are filled once.
    auto* planes = scratch_.at<int32_t>(call, planes_slot_, worker);
    auto* padding = scratch_.at<uint8_t>(call, padding_, worker);
    const Range inside = places_inside(plane_columns_, 1, -wide_.pad, wide_.input);
    std::memset(padding, zero, line_bytes);
    for (int32_t* plane = planes; plane < planes + planes_ * plane_words_; plane += plane_words_) {
      std::memset(plane, zero ^ flip_, inside.begin * pitch_ * sizeof(int32_t));
      std::memset(plane + inside.end * pitch_, zero ^ flip_, (plane_words_ - inside.end * pitch_) * sizeof(int32_t));
    }

    const IntegerTail tail = IntegerTail::of(tail_, call, channels_);
    const int64_t out_bytes = tail_.quantizer ? wide_.output * channels_ : 0;
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      call.poll();
      for (int64_t at = 0; at < out_bytes; at += kTileColumns) {
        prefetch_for_writing(static_cast<char*>(tail.out) + line * out_bytes + at);
      }
      const uint8_t* image = input + line / tall_.output * tall_.input * line_bytes;
      const int64_t place = line % tall_.output;
      for (int64_t first = 0; first < channels_; first += kStripChannels) {
        const int64_t skipped = (inside.begin - wide_.pad) * channels_ + first;
        for (int64_t plane = 0; plane < planes_ && inside.size() > 0; ++plane) {
          Sources sources{.bytes = line_bytes - skipped, .zero = zero, .flip = flip_};
          for (int index = 0; index < kLinesInPlane; ++index) {
            // The weights past the last tap are zeros, so any line serves for them.
            const int64_t y = tall_.source(place, std::min(plane * kLinesInPlane + index, tall_.taps - 1));
            sources.lines[index] = (tall_.holds(y) ? image + y * line_bytes : padding) + skipped;
          }
          // Where the channels are less than a strip, a vector holds several pixels.
          interleave(sources, divide_up(inside.size() * pitch_, kStripChannels), std::max(channels_, kStripChannels),
                     planes + plane * plane_words_ + inside.begin * pitch_);
        }
        const Range strip{first, std::min(first + kStripChannels, channels_)};
        with_vector_count<kStripVectors>(strip.size(), [&](auto vectors) {
          sum_strip<vectors>(planes, weights, tail, line, strip, scratch_.at<Word>(call, sums_, worker));
        });
      }
    }
  }

  template <int kVectors>
  HWY_NOINLINE void sum_strip(const int32_t* planes, const int32_t* weights, const IntegerTail& steps, int64_t line,
                              Range strip, Word* room) const {
    constexpr int kRun = run_for(kVectors);
    const int64_t outputs = wide_.output;
    const int64_t taps = wide_.taps;
    const int64_t place_step = wide_.stride * pitch_;
    const int64_t tap_step = wide_.dilation * pitch_;
    const int64_t plane_words = plane_words_;
    const int64_t plane_count = planes_;
    const int64_t vector_words = (1 + plane_count * taps) * kWidth;
    weights += strip.begin / kWidth * vector_words;
    const Range pixels{line * outputs, (line + 1) * outputs};
    with_strip_tail<kVectors>(steps, pixels, strip, room, [&](const auto tail) HWY_ATTR {
      Integers start[kVectors];
      JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
        start[v] = hn::Add(hn::Load(kIntegers, weights + v * vector_words), tail.offset(v));
      }
      for (int64_t place = 0; place < outputs; place += kRun) {
        Integers totals[kRun][kVectors];
        JUMAR_UNROLLED for (auto& row : totals) { JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) row[v] = start[v]; }
        const int32_t* weight = weights + kWidth;
        for (int64_t plane = 0; plane < plane_count; ++plane) {
          const int32_t* words = planes + plane * plane_words + place * place_step;
          for (int64_t tap = 0; tap < taps; ++tap, words += tap_step, weight += kWidth) {
            JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
              const Integers four_taps = hn::Load(kIntegers, weight + v * vector_words);
              JUMAR_UNROLLED for (int i = 0; i < kRun; ++i) {
                const Integers x = hn::LoadU(kIntegers, words + i * place_step + v * kWidth);
                totals[i][v] = add_byte_products<kHasByteExtension>(x, four_taps, totals[i][v]);
              }
            }
          }
        }
        JUMAR_UNROLLED for (int i = 0; i < kRun; ++i) {
          Floats sums[kVectors];
          JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) sums[v] = hn::BitCast(kFloats, totals[i][v]);
          if (HWY_LIKELY(place + i < outputs)) tail.take(place + i, sums);
        }
      }
    });
  }

  CpuKernelPtr in_floats_;
  Tail tail_;
  WindowAxis tall_;
  WindowAxis wide_;
  uint8_t flip_;  // makes the input unsigned
  int64_t channels_;
  int64_t whole_channels_;  // rounded up to vectors
  int64_t lines_;           // of output, in all images
  int64_t planes_;
  int64_t places_;  // along a line of output, rounded up to runs
  int64_t pitch_;   // of a plane's columns
  int64_t plane_columns_;
  int64_t plane_words_;
  int64_t chunks_ = 1;
  ScratchLayout scratch_;
  ScratchLayout::Slot weights_;
  ScratchLayout::Slot planes_slot_;
  ScratchLayout::Slot padding_;
  ScratchLayout::Slot sums_;
};

}  // namespace

CpuKernelPtr exported(const DepthwiseConv& work, const Kernel& kernel, int threads, CpuKernelPtr in_floats) {
  const auto prepared = std::make_shared<ByteDepthwise>(work, kernel, threads, std::move(in_floats));
  return prepared->is_suitable() ? prepared : nullptr;
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace jumar::hal::cpu {

CpuKernelPtr prepare_byte_depthwise(const DepthwiseConv& work, const Kernel& kernel, int threads,
                                    CpuKernelPtr in_floats) {
  if (kernel.inputs[0].dtype == DType::F32 || work.group_width > 1 || !instruction_set().byte_dots) return nullptr;
  return JUMAR_BEST_VERSION(work, kernel, threads, std::move(in_floats));
}

}  // namespace jumar::hal::cpu
#endif
