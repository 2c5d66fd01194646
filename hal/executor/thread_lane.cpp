#include "hal/executor/thread_lane.hpp"

#include <pthread.h>

namespace jumar::hal {

void name_thread(const char* name) { pthread_setname_np(pthread_self(), name); }

ThreadLane::~ThreadLane() {
  drain();
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
    posted_.notify_all();
  }
  for (std::thread& thread : threads_) thread.join();
}

void ThreadLane::post(Job job) {
  const std::lock_guard lock(mutex_);
  jobs_.push(std::move(job));
  if (running_ + jobs_.size() > threads_.size() && threads_.size() < max_threads_) {
    threads_.emplace_back([this] { serve(); });
  }
  posted_.notify_one();
}

uint64_t ThreadLane::drain() {
  std::unique_lock lock(mutex_);
  drained_.wait(lock, [this] { return running_ == 0 && jobs_.empty(); });
  return finished_;
}

bool ThreadLane::owns_this_thread() {
  const std::lock_guard lock(mutex_);
  return std::ranges::count(threads_, std::this_thread::get_id(), &std::thread::get_id) > 0;
}

void ThreadLane::serve() {
  name_thread(name_);
  std::unique_lock lock(mutex_);
  while (true) {
    posted_.wait(lock, [this] { return closing_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    Job job = jobs_.pop();
    ++running_;
    lock.unlock();
    job();
    job = nullptr;
    lock.lock();
    ++finished_;
    if (--running_ == 0 && jobs_.empty()) drained_.notify_all();
  }
}

}  // namespace jumar::hal
