#include "hal/executor/executor.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "hal/executor/after_job.hpp"
#include "hal/executor/cgroup.hpp"
#include "hal/executor/topology.hpp"

namespace jumar::hal {

void Latch::open() {
  if (state_.exchange(State::Open) != State::Awaited) return;
  // The woken thread may take this one's core. In the middle of answering a batch, it would do so for each member.
  run_after_job([this] {
    const std::lock_guard lock(mutex_);
    signalled_ = true;
    opened_.notify_one();
  });
}

void Latch::wait() {
  std::unique_lock lock(mutex_);
  State closed = State::Closed;
  if (state_.compare_exchange_strong(closed, State::Awaited)) opened_.wait(lock, [this] { return signalled_; });
}

int available_cores() {
  // The two threads of one core share its multipliers, and a spinning one slows the other down.
  const double cores = count_cores(allowed_cpus());
  return std::max(1, static_cast<int>(std::ceil(std::min(cores, read_cgroup_limits().cores))));
}

size_t available_memory() {
  const double installed = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  return static_cast<size_t>(std::min(installed, read_cgroup_limits().bytes));
}

}  // namespace jumar::hal
