#include "hal/executor/threads.hpp"

#include <pthread.h>

namespace jumar::hal {

std::thread ThreadStarter::try_start(std::function<void()> body) {
  constexpr std::chrono::seconds kRetryAfter{1};
  const auto now = std::chrono::steady_clock::now();
  if (now < retry_at_) return {};
  try {
    return std::thread([name = name_, body = std::move(body)] {
      pthread_setname_np(pthread_self(), name);
      body();
    });
  } catch (const std::exception&) {
    retry_at_ = now + kRetryAfter;
    return {};
  }
}

}  // namespace jumar::hal
