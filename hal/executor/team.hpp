#pragma once

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>
#include <utility>
#include <vector>

namespace jumar::hal {

constexpr size_t kCacheLine = 64;

/// Waits without sleeping.
class Spinner {
 public:
  /// Returns true about every 10 µs, after it has offered the core to any thread that shares it.
  bool spin() {
    constexpr unsigned kSpinsBetweenYields = 512;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
    if (++spins_ % kSpinsBetweenYields != 0) return false;
    std::this_thread::yield();
    return true;
  }

 private:
  unsigned spins_ = 0;
};

/// One thread's parallel_for, which other threads may join as helpers. The chunks are dealt into one share for each
/// thread that they can keep busy. A worker starts on its own share, so that a chunk meets the same core's cache from
/// one kernel to the next, and then takes chunks from the other shares.
///
/// Ordering: open() publishes the work with a release of `state_`, which a helper acquires as it joins. A helper
/// publishes its results and any exception with a release as it leaves, which finish() acquires. The counters of the
/// shares only hand out numbers, so they are relaxed.
class Team {
 public:
  using Function = void (*)(void* context, int64_t chunk, int worker);

  void resize(int workers) { shares_ = std::vector<Share>(workers); }

  void open(int64_t chunks, Function function, void* context) {
    const int64_t count = std::min(chunks, std::ssize(shares_));
    for (int64_t index = 0; index < count; ++index) {
      shares_[index].next.store((chunks * index + count - 1) / count, std::memory_order_relaxed);
      shares_[index].end = (chunks * (index + 1) + count - 1) / count;
    }
    share_count_.store(static_cast<unsigned>(count), std::memory_order_relaxed);
    function_ = function;
    context_ = context;
    state_.store(kOpen, std::memory_order_release);
  }

  /// The owner's part: it works, waits for the helpers, and rethrows the first exception.
  void finish(int worker) {
    constexpr auto kNever = [] { return false; };
    run_share(share_at(worker), worker, kNever);
    run_other_shares(worker, kNever);
    state_.fetch_and(~kOpen, std::memory_order_relaxed);
    for (Spinner spinner; state_.load(std::memory_order_acquire) != 0;) spinner.spin();
    if (!error_) return;
    failed_ = false;
    std::rethrow_exception(std::exchange(error_, nullptr));
  }

  /// It reads one cache line.
  bool wants_help() const { return has_room(state_.load(std::memory_order_relaxed)); }

  /// Works until no chunk is left or `called_away` says so.
  template <class Predicate>
  void help(int worker, Predicate called_away) {
    // Each exchange starts from a guess, since loading the state first would move its cache line twice.
    unsigned state = kOpen;
    while (!state_.compare_exchange_weak(state, state + kHelper, std::memory_order_acquire)) {
      if (!has_room(state)) return;
    }
    const bool stays = run_share(share_at(worker), worker, called_away);

    // Most often the owner has closed the team by now, and this is the only helper.
    state = kHelper;
    if (state_.compare_exchange_strong(state, 0, std::memory_order_release)) return;
    const bool found_no_more = stays && (state & kOpen) != 0 && run_other_shares(worker, called_away);
    const unsigned kept_bits = found_no_more ? ~kOpen : ~0U;
    while (!state_.compare_exchange_weak(state, (state - kHelper) & kept_bits, std::memory_order_release)) continue;
  }

 private:
  static constexpr unsigned kOpen = 1;
  static constexpr unsigned kHelper = 2;

  struct alignas(kCacheLine) Share {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  unsigned share_count() const { return share_count_.load(std::memory_order_relaxed); }
  Share& share_at(unsigned index) { return shares_[index % share_count()]; }
  bool has_room(unsigned state) const { return (state & kOpen) != 0 && state / kHelper + 1 < share_count(); }

  /// Returns false if the worker was called away.
  template <class Predicate>
  bool run_share(Share& share, int worker, Predicate called_away) {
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

  /// Returns false if the worker was called away.
  template <class Predicate>
  bool run_other_shares(int worker, Predicate called_away) {
    const unsigned count = share_count();
    for (unsigned turn = 1; turn < count; ++turn) {
      Share& share = shares_[(worker + turn) % count];
      const bool has_chunks = share.next.load(std::memory_order_relaxed) < share.end;
      if (has_chunks && !run_share(share, worker, called_away)) return false;
    }
    return true;
  }

  alignas(kCacheLine) std::atomic<unsigned> state_ = 0;  // kOpen, plus kHelper for each helper inside
  std::atomic<unsigned> share_count_ = 0;
  std::atomic<bool> failed_ = false;
  Function function_ = nullptr;
  void* context_ = nullptr;
  std::vector<Share> shares_;
  std::exception_ptr error_;
};

}  // namespace jumar::hal
