#pragma once

#include <atomic>
#include <memory>

#include "messages/values/fail.hpp"

namespace jumar::hal {

/// Counts a device's streams or events against its limit. Thread-safe.
class Quota {
 public:
  Quota(int limit, const char* what) : limit_(limit), what_(what) {}

  /// `object`, counted until the last copy of the result dies. Throws ResourceExhausted past the limit.
  template <class T>
  std::shared_ptr<T> admit(std::shared_ptr<T> object) const {
    T* address = object.get();
    const auto holder = std::make_shared<Counted<T>>(in_use_, std::move(object));
    if (*in_use_ > limit_) {
      fail(ErrorCode::ResourceExhausted, "all {} {} of the device are in use", limit_, what_);
    }
    return {holder, address};
  }

 private:
  /// It may outlive the quota, so the two share the count.
  template <class T>
  struct Counted {
    Counted(std::shared_ptr<std::atomic<int>> count, std::shared_ptr<T> object)
        : count(std::move(count)), object(std::move(object)) {
      ++*this->count;
    }
    Counted(const Counted&) = delete;
    ~Counted() {
      object.reset();
      --*count;
    }

    std::shared_ptr<std::atomic<int>> count;
    std::shared_ptr<T> object;
  };

  int limit_;
  const char* what_;
  std::shared_ptr<std::atomic<int>> in_use_ = std::make_shared<std::atomic<int>>(0);
};

}  // namespace jumar::hal
