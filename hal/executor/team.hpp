#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <thread>
#include <utility>
#include <vector>

namespace jumar::hal {

constexpr size_t kCacheLine = 64;

/// One round of waiting without sleep.
class Spinner {
 public:
  /// Returns true about every 10 µs, having offered the core to a thread that may share it.
  bool spin() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
    if (++spins_ % 512 != 0) return false;
    std::this_thread::yield();
    return true;
  }

 private:
  unsigned spins_ = 0;
};

/// One thread's parallel_for, which others may join. Each worker starts on its own share of the chunks, so that a chunk
/// meets the same core's cache from one kernel to the next, and then takes from the others' shares.
class Team {
 public:
  using Function = void (*)(void* context, int64_t chunk, int worker);

  void resize(int workers) { shares_ = std::vector<Share>(workers); }

  void open(int64_t chunks, Function function, void* context) {
    const auto workers = static_cast<int64_t>(shares_.size());
    for (int64_t worker = 0; worker < workers; ++worker) {
      shares_[worker].next.store((chunks * worker + workers - 1) / workers, std::memory_order_relaxed);
      shares_[worker].end = (chunks * (worker + 1) + workers - 1) / workers;
    }
    function_ = function;
    context_ = context;
    state_.store(kOpen, std::memory_order_release);
  }

  /// The owner's part: works, waits for the helpers, and rethrows the first exception.
  void finish(int worker) {
    constexpr auto kNever = [] { return false; };
    drain(shares_[worker], worker, kNever);
    steal(worker, kNever);
    state_.fetch_and(~kOpen, std::memory_order_relaxed);
    for (Spinner spinner; state_.load(std::memory_order_acquire) != 0;) spinner.spin();
    if (!error_) return;
    failed_ = false;
    std::rethrow_exception(std::exchange(error_, nullptr));
  }

  bool is_open() const { return (state_.load(std::memory_order_relaxed) & kOpen) != 0; }

  /// Works until no chunk is left or `called_away` says so.
  template <class Predicate>
  void help(int worker, Predicate called_away) {
    // Each exchange starts from a guess, since loading the state first would move its cache line twice.
    for (unsigned state = kOpen; !state_.compare_exchange_weak(state, state + kHelper, std::memory_order_acquire);) {
      if ((state & kOpen) == 0) return;
    }
    const bool stays = drain(shares_[worker], worker, called_away);
    // Most often the owner has closed the team by now.
    unsigned state = kHelper;
    if (state_.compare_exchange_strong(state, 0, std::memory_order_release)) return;
    const unsigned kept = stays && (state & kOpen) != 0 && steal(worker, called_away) ? ~kOpen : ~0U;
    while (!state_.compare_exchange_weak(state, (state - kHelper) & kept, std::memory_order_release)) continue;
  }

 private:
  static constexpr unsigned kOpen = 1;
  static constexpr unsigned kHelper = 2;

  struct alignas(kCacheLine) Share {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  // Both return false where the worker was called away.

  template <class Predicate>
  bool drain(Share& share, int worker, Predicate called_away) {
    const Function function = function_;
    void* const context = context_;
    int64_t chunk = share.next.fetch_add(1, std::memory_order_relaxed);
    for (const int64_t end = share.end; chunk < end; chunk = share.next.fetch_add(1, std::memory_order_relaxed)) {
      try {
        function(context, chunk, worker);
      } catch (...) {
        if (!failed_.exchange(true)) error_ = std::current_exception();
      }
      if (called_away()) return false;
      if (chunk + 1 == end) break;
    }
    return true;
  }

  template <class Predicate>
  bool steal(int worker, Predicate called_away) {
    for (size_t turn = 1; turn < shares_.size(); ++turn) {
      Share& share = shares_[(worker + turn) % shares_.size()];
      if (share.next.load(std::memory_order_relaxed) < share.end && !drain(share, worker, called_away)) return false;
    }
    return true;
  }

  alignas(kCacheLine) std::atomic<unsigned> state_ = 0;  // kOpen, plus kHelper for each helper inside
  std::atomic<bool> failed_ = false;
  Function function_ = nullptr;
  void* context_ = nullptr;
  std::vector<Share> shares_;
  std::exception_ptr error_;
};

}  // namespace jumar::hal
