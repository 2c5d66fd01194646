#pragma once

#include <algorithm>

#include "hal/cpu/kernel.hpp"
#include "hal/cpu/range.hpp"
#include "hal/cpu/thread_areas.hpp"
#include "messages/plan/tuned.hpp"

// One function for each kind of TunedKernel, and what their implementations share.

namespace jumar::hal::cpu {

CpuKernelPtr prepare_work(const PackWeights& work, const Kernel& kernel, int threads);
CpuKernelPtr prepare_work(const PackedConv& work, const Kernel& kernel, int threads);
CpuKernelPtr prepare_work(const DepthwiseConv& work, const Kernel& kernel, int threads);
CpuKernelPtr prepare_work(const BlockedMatMul& work, const Kernel& kernel, int threads);
CpuKernelPtr prepare_work(const ChannelsLastPool& work, const Kernel& kernel, int threads);
CpuKernelPtr prepare_work(const StridedMatMul& work, const Kernel& kernel, int threads);
CpuKernelPtr prepare_work(const StridedAttention& work, const Kernel& kernel, int threads);
/// A bare MatMul or Conv. Null where oneDNN has only a reference kernel.
CpuKernelPtr prepare_onednn(const Kernel& kernel, int threads);
/// A bare Pool. Null unless it is F32, over one or two axes.
CpuKernelPtr prepare_planar_pool(const Pool& pool, const Kernel& kernel, int threads);

/// 32 bits of a matrix operand: one F32, two BF16 or four 8-bit integers. It is loaded and stored only as bits.
using Word = float;

/// How many chunks suit this many multiplications: one where a hand-off would cost more than it saves, and several for
/// each thread where the work is so long that a delayed thread would hold the others up.
inline int64_t chunks_for(double multiplications, int threads) {
  constexpr double kWorthAThread = 200e3;
  constexpr double kLongChunk = 20e6;
  if (threads == 1 || multiplications < threads * kWorthAThread) {
    return static_cast<int64_t>(std::clamp<double>(multiplications / kWorthAThread, 1, threads));
  }
  return threads * static_cast<int64_t>(std::clamp<double>(multiplications / (threads * kLongChunk), 1, 8));
}

/// Lays out a kernel's scratch: first an equal area for each thread, then what all share.
class ScratchLayout {
 public:
  struct Slot {
    size_t offset = 0;
    bool per_thread = false;
  };

  explicit ScratchLayout(int threads) : threads_(threads) {}

  Slot shared(size_t bytes) { return {take(shared_bytes_, bytes), false}; }
  Slot per_thread(size_t bytes) { return {take(thread_bytes_, bytes), true}; }
  size_t bytes() const { return threads_ * stride() + shared_bytes_; }

  template <class T>
  T* at(const Call& call, Slot slot, int worker = 0) const {
    const size_t area = (slot.per_thread ? worker : threads_) * stride();
    return reinterpret_cast<T*>(call.scratch + area + slot.offset);
  }

 private:
  size_t stride() const { return thread_area_stride(thread_bytes_, threads_); }

  static size_t take(size_t& used, size_t bytes) {
    const size_t offset = used;
    used += round_up(bytes, 64);
    return offset;
  }

  int threads_;
  size_t shared_bytes_ = 0;
  size_t thread_bytes_ = 0;
};

/// The operands of a Tail on float sums, each null if absent. `residual` is laid out as the output is.
struct TailOperands {
  const float* bias = nullptr;
  const float* residual = nullptr;
  const Activation* activation = nullptr;

  /// They are the last of `inputs`.
  static TailOperands of(const Tail& tail, std::span<void* const> inputs) {
    size_t next = inputs.size() - tail.bias - tail.residual;
    auto take = [&](bool present) { return present ? static_cast<const float*>(inputs[next++]) : nullptr; };
    return {take(tail.bias), take(tail.residual), tail.activation == Activation{} ? nullptr : &tail.activation};
  }

  /// For the block that starts `offset` elements into the output, in `column`.
  TailOperands at(int64_t offset, int64_t column) const {
    return {bias ? bias + column : nullptr, residual ? residual + offset : nullptr, activation};
  }
};

/// A Tail on integer sums, and the matrix that it writes.
struct IntegerTail {
  const Tail* steps = nullptr;
  const int32_t* offset = nullptr;
  const float* scale = nullptr;
  TailOperands floats;  // its residual may be bytes
  void* out = nullptr;
  int64_t stride = 0;
  bool only_requantizes = false;  // the commonest tail; its quantiser does not divide

  static IntegerTail of(const Tail& tail, const Call& call, int64_t stride) {
    const size_t floats = call.inputs.size() - tail.bias - tail.residual;
    return {&tail,
            tail.offset ? static_cast<const int32_t*>(call.inputs[floats - tail.scale - 1]) : nullptr,
            tail.scale ? static_cast<const float*>(call.inputs[floats - 1]) : nullptr,
            TailOperands::of(tail, call.inputs),
            call.outputs[0],
            stride,
            tail.scale && tail.quantizer && tail.quantizer->step == 1 && !tail.round_trip && !tail.residual &&
                tail.activation == Activation{}};
  }
};

/// One spatial axis of a bound window.
struct WindowAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;

  int64_t source(int64_t place, int64_t tap) const { return place * stride + tap * dilation - pad; }
  bool holds(int64_t index) const { return index >= 0 && index < input; }
  Range taps_inside(int64_t place) const { return places_inside(taps, dilation, source(place, 0), input); }
};

/// The axes of a window over the kernel's first operands, from their axis `first`. Trivial ones in front make up
/// `count`.
std::vector<WindowAxis> window_axes(const Kernel& kernel, const Dims& taps, const Window& window, size_t count,
                                    size_t first = 1);

}  // namespace jumar::hal::cpu
