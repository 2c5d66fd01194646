#pragma once

#include "hal/cpu/tuned.hpp"

namespace jumar::hal::cpu {

/// Threads share out a convolution's pixels if each gets this many, and else its channels. Neighbouring layers should
/// agree, so that each thread finds its inputs in its own cache.
constexpr int64_t kLeastPixelsPerThread = 24;

/// Part `index` of a depthwise convolution's lines. The first parts are the longer ones, since they start first.
inline Range share_lines(int64_t lines, int64_t parts, int64_t index) {
  return {divide_up(lines * index, parts), divide_up(lines * (index + 1), parts)};
}

/// Winograd's algorithm for `work`, or null where that would not be faster. It reads the same packed weights as
/// `direct`, and hands over to it if their trailers say so.
CpuKernelPtr prepare_winograd(const PackedConv& work, const Kernel& kernel, int threads, CpuKernelPtr direct);

/// A depthwise convolution of bytes by the CPU's dot products, or null where it has none. It reads the same weights as
/// `in_floats`, and hands over to that if one of them does not fit a signed byte.
CpuKernelPtr prepare_byte_depthwise(const DepthwiseConv& work, const Kernel& kernel, int threads,
                                    CpuKernelPtr in_floats);

}  // namespace jumar::hal::cpu
