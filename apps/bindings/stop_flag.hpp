#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include <jumar/request.hpp>

namespace jumar::bindings {

/// One switch that cancels many requests, as ONNX Runtime's `terminate` does. Any thread may use it.
class StopFlag {
 public:
  bool is_set() const { return is_set_; }
  /// Setting it cancels the watched requests. A blocking run polls is_set() through RunOptions::interrupted instead.
  void set(bool value);
  /// Cancels `request` as soon as the flag is set, which it may be already.
  void watch(const Request& request);
  /// Throws ErrorCode::Cancelled if the flag is set.
  void check() const;

 private:
  std::atomic<bool> is_set_ = false;
  std::mutex mutex_;
  std::vector<Request> watched_;
};

}  // namespace jumar::bindings
