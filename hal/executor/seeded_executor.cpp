#include "hal/executor/seeded_executor.hpp"

#include "messages/values/fail.hpp"

namespace jumar::hal {

// SplitMix64, which gives the same sequence with every standard library.
uint64_t SeededExecutor::random(uint64_t bound) {
  uint64_t bits = state_ += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return (bits ^ (bits >> 31)) % bound;
}

void SeededExecutor::advance_to(Duration time) {
  now_ = std::max(now_, time);
  while (!timers_.empty() && timers_.next_due() <= now_) ready_.push_back(timers_.pop());
  while (!working_.empty() && working_.begin()->first <= now_) {
    ready_.push_back(std::move(working_.extract(working_.begin()).mapped()));
  }
}

bool SeededExecutor::step(Duration limit) {
  advance_to(now_);
  // Now and then a kernel ends while jobs still wait, as it does on real threads.
  if (ready_.empty() || (!punctual_ && !working_.empty() && random(8) == 0)) {
    Duration next = working_.empty() ? Duration::max() : working_.begin()->first;
    if (!timers_.empty()) next = std::min(next, timers_.next_due());
    if (next <= limit && next < Duration::max()) advance_to(next);
  }
  if (ready_.empty()) return false;
  std::swap(ready_[random(ready_.size())], ready_.back());
  const Job job = std::move(ready_.back());
  ready_.pop_back();
  job();
  return true;
}

bool SeededExecutor::settle(int64_t max_steps) {
  for (advance_to(now_); !ready_.empty() || !working_.empty(); step()) {
    if (max_steps-- == 0) return false;
  }
  return true;
}

void SeededExecutor::advance(Duration span) {
  const Duration end = now_ + span;
  while (step(end)) continue;
  now_ = std::max(now_, end);
}

void SeededExecutor::stall_slow_jobs(bool stalled) {
  stalled_ = stalled;
  if (stalled) return;
  for (Job& job : std::exchange(withheld_, {})) post(std::move(job));
}

void SeededExecutor::post_callback(Job job) {
  callbacks_.push(std::move(job));
  post([this] { callbacks_.pop()(); });
}

TimerId SeededExecutor::after(Duration delay, Job job) { return timers_.add(now_, delay, std::move(job)); }

bool SeededExecutor::cancel(TimerId timer) { return timers_.remove(timer) != nullptr; }

void SeededExecutor::lend(const Job& start, Latch& done) {
  start();
  while (!done.is_open()) {
    if (!step()) fail(ErrorCode::Internal, "deadlock: a caller waits, and no job or timer is left to answer it");
  }
}

}  // namespace jumar::hal
