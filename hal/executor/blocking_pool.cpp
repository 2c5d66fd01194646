#include "hal/executor/blocking_pool.hpp"

#include "messages/values/fail.hpp"

namespace jumar::hal {

BlockingPool::BlockingPool(const char* name, size_t max_threads, Job on_stranded)
    : starter_(name), max_threads_(max_threads), on_stranded_(std::move(on_stranded)) {
  threads_.reserve(max_threads);  // A thread that has started must find a place.
}

BlockingPool::BlockingPool(const char* name, size_t max_threads) : BlockingPool(name, max_threads, nullptr) {
  add_thread();
  if (threads_.empty()) {
    fail(ErrorCode::ResourceExhausted, "cannot start the thread '{}'; raise the limit on processes or memory", name);
  }
}

BlockingPool::~BlockingPool() {
  drain();
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
    posted_.notify_all();
  }
  for (std::thread& thread : threads_) thread.join();
}

void BlockingPool::post(Job job) {
  const std::lock_guard lock(mutex_);
  jobs_.push(std::move(job));
  const bool all_busy = running_ + jobs_.size() > threads_.size();
  if (all_busy && threads_.size() < max_threads_) add_thread();
  if (threads_.empty()) on_stranded_();
  posted_.notify_one();
}

bool BlockingPool::run_stranded() {
  std::unique_lock lock(mutex_);
  if (!threads_.empty() || !can_run_next()) return false;
  run_next(lock);
  // The pool may have got a thread meanwhile, which had to wait for this job.
  posted_.notify_one();
  return true;
}

uint64_t BlockingPool::drain() {
  std::unique_lock lock(mutex_);
  while (running_ > 0 || !jobs_.empty()) {
    if (threads_.empty() && can_run_next()) {
      run_next(lock);
      posted_.notify_one();
    } else {
      drained_.wait(lock);
    }
  }
  return finished_;
}

bool BlockingPool::owns_this_thread() {
  const std::lock_guard lock(mutex_);
  return std::ranges::count(threads_, std::this_thread::get_id(), &std::thread::get_id) > 0;
}

void BlockingPool::add_thread() {
  std::thread thread = starter_.try_start([this] { serve(); });
  if (thread.joinable()) threads_.push_back(std::move(thread));
}

void BlockingPool::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    posted_.wait(lock, [this] { return closing_ || can_run_next(); });
    if (!can_run_next()) return;
    run_next(lock);
  }
}

void BlockingPool::run_next(std::unique_lock<std::mutex>& lock) {
  Job job = jobs_.pop();
  ++running_;
  lock.unlock();
  job();
  job = nullptr;  // What the job holds is released outside the lock too.
  lock.lock();
  ++finished_;
  --running_;
  if (running_ == 0) drained_.notify_all();
}

}  // namespace jumar::hal
