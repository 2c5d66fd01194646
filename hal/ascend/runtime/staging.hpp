#pragma once

#include "hal/ascend/runtime/context.hpp"

namespace jumar::hal::ascend {

/// Pinned memory through which one stream copies to and from ordinary host memory. CANN leaves the result undefined if
/// an asynchronous copy names memory that is not pinned. The context must be current.
class StagingBuffer {
 public:
  static constexpr size_t kBytes = size_t{8} << 20;

  /// Room for `bytes`, or null if there is none until the stream has been synchronised.
  std::byte* take(Context& context, size_t bytes) {
    if (bytes > kBytes - used_) return nullptr;
    if (!memory_) memory_ = context.allocate_pinned(kBytes);
    std::byte* place = static_cast<std::byte*>(memory_.get()) + used_;
    used_ += (bytes + kCopyAlignment - 1) / kCopyAlignment * kCopyAlignment;
    return place;
  }

  /// The stream has been synchronised.
  void reset() { used_ = 0; }

 private:
  Handle memory_;
  size_t used_ = 0;
};

}  // namespace jumar::hal::ascend
