#pragma once

#include <atomic>
#include <boost/container/small_vector.hpp>
#include <mutex>

#include "actors/core/message.hpp"

namespace jumar::actors {

/// Lets a request's caller stop its kernels from any thread. Cancel alone would wait for a free thread, and every
/// thread may be inside one of those kernels. Thread-safe.
class StopToken {
 public:
  /// Stops the attached launches. Returns false, and does nothing, if the token was raised before.
  bool raise(fb::StopReason reason);

  /// The error that the request ends with, once the token is raised.
  std::optional<Error> error() const {
    if (!raised_.load(std::memory_order_acquire)) return std::nullopt;
    return error_for(reason_);
  }

  /// Raising the token stops `launch` until it is detached.
  void attach(hal::Launch& launch);
  void detach(hal::Launch& launch);

 private:
  std::mutex mutex_;
  std::atomic<bool> raised_ = false;
  fb::StopReason reason_ = fb::StopReason::Cancelled;
  boost::container::small_vector<hal::Launch*, 4> launches_;
};

}  // namespace jumar::actors
