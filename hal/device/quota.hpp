#pragma once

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
    const auto holder = std::make_shared<std::pair<Token, std::shared_ptr<T>>>(token_, std::move(object));
    if (token_.use_count() - 1 > limit_) {
      fail(ErrorCode::ResourceExhausted, "all {} {} of the device are in use", limit_, what_);
    }
    return {holder, address};
  }

 private:
  using Token = std::shared_ptr<const char>;

  int limit_;
  const char* what_;
  Token token_ = std::make_shared<char>();
};

}  // namespace jumar::hal
