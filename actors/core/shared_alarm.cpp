#include "actors/core/shared_alarm.hpp"

#include <utility>

namespace jumar::actors {
namespace {

constexpr std::chrono::milliseconds kTickPeriod{25};

}  // namespace

SharedAlarm::Sleeper::Sleeper(SharedAlarm& alarm, hal::Job ring) : alarm_(alarm), ring_(std::move(ring)) {
  const std::lock_guard lock(alarm_.mutex_);
  if (!alarm_.is_timer_set_) alarm_.set_timer();
  alarm_.sleepers_.push_back(this);
}

SharedAlarm::Sleeper::~Sleeper() {
  const std::lock_guard lock(alarm_.mutex_);
  std::erase(alarm_.sleepers_, this);
}

void SharedAlarm::set_timer() {
  executor_.after(kTickPeriod, [weak = weak_from_this()] {
    if (const std::shared_ptr<SharedAlarm> alarm = weak.lock()) alarm->tick();
  });
  is_timer_set_ = true;
}

void SharedAlarm::tick() {
  const std::lock_guard lock(mutex_);
  is_timer_set_ = false;
  for (Sleeper* sleeper : sleepers_) {
    if (std::exchange(sleeper->has_seen_tick_, true)) sleeper->ring_();
  }
  // An idle session sets no timer.
  if (!sleepers_.empty()) set_timer();
}

}  // namespace jumar::actors
