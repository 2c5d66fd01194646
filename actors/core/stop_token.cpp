#include "actors/core/stop_token.hpp"

#include <algorithm>

#include "hal/device/launch.hpp"

namespace jumar::actors {

bool StopToken::raise(fb::StopReason reason) {
  const std::lock_guard lock(mutex_);
  if (raised_) return false;
  reason_ = reason;
  raised_ = true;
  for (hal::Launch* launch : launches_) launch->cancel();
  return true;
}

void StopToken::attach(hal::Launch& launch) {
  const std::lock_guard lock(mutex_);
  launches_.push_back(&launch);
  if (raised_) launch.cancel();
}

void StopToken::detach(hal::Launch& launch) {
  const std::lock_guard lock(mutex_);
  launches_.erase(std::ranges::find(launches_, &launch));
}

}  // namespace jumar::actors
