#pragma once

#include <atomic>
#include <cstdint>
#include <thread>

#include "hal/executor/cache_line.hpp"

namespace jumar::hal {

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

/// The one cache line that a waiting thread watches. Each slot of a pool has one. Other threads write to it to hand the
/// slot's holder a `Letter`, to tell it that a job is queued, or to take the slot away.
///
///   Busy --open--> Idle --offer--> Writing --> Offered --wait--> Working --open, close--> Idle or Busy
///   Idle --call, seize, wait--> Busy            Offered --withdraw--> Busy
///
/// Ordering: the letter is written only in Writing and read only in Working. offer() releases it, and wait() acquires
/// it. Every other change of the state is a release or a read-modify-write, so whoever sees any state after Working has
/// also seen the results of that work. Becoming Idle and looking for an Idle mailbox are sequentially consistent. So
/// when one thread opens its mailbox and then looks for work, while another publishes work and then looks for an open
/// mailbox, at least one finds the other.
///
/// Tests replace `Atomic` to count accesses.
template <class Letter, template <class> class Atomic = std::atomic>
class alignas(kCacheLine) Mailbox {
 public:
  /// Counts the times that the slot was seized, so that a holder can tell that it has lost the slot.
  using Tenure = uint32_t;

  enum class Event : uint8_t {
    Mail,    // the holder must do letter(), and then call open() or close()
    Closed,  // the holder is busy again
    Seized,  // the slot is another thread's, and the former holder must not touch it
  };

  // For the slot's holder.

  /// `lent` says that the holder is a caller's thread, and not one of the pool's own.
  Tenure open(bool lent) {
    const Tenure tenure = state_.load(std::memory_order_relaxed).tenure;
    state_.store({tenure, 0, Phase::Idle, lent}, std::memory_order_seq_cst);
    return tenure;
  }

  void close() { state_.store(state_.load(std::memory_order_relaxed).busy(), std::memory_order_release); }

  /// Spins until something happens to an open mailbox, or `leaves` returns true. Its argument is true every 10 µs.
  template <class Predicate>
  Event wait(Tenure tenure, Predicate leaves) {
    bool tick = false;
    for (Spinner spinner;; tick = spinner.spin()) {
      const State seen = state_.load(std::memory_order_acquire);
      if (seen.tenure != tenure) return Event::Seized;
      if (seen.phase == Phase::Busy) return Event::Closed;
      if (seen.phase == Phase::Offered && exchange(seen, {tenure, seen.sender, Phase::Working})) return Event::Mail;
      if (seen.phase == Phase::Idle && leaves(tick) && exchange(seen, seen.busy())) return Event::Closed;
    }
  }

  const Letter& letter() const { return letter_; }

  // For other threads. The first three do nothing, and return false, unless the mailbox is idle.

  /// Makes the holder look for a job.
  bool call() {
    const State seen = state_.load();
    return seen.phase == Phase::Idle && exchange(seen, seen.busy());
  }

  /// Makes the calling thread the holder.
  bool seize() {
    const State seen = state_.load();
    return seen.phase == Phase::Idle && exchange(seen, {seen.tenure + 1});
  }

  /// `sender` is the number of the sender's own slot. `write` fills in the letter, or returns false if there is nothing
  /// to do after all. After an offer, the sender must call withdraw(), and await() if that fails.
  template <class Write>
  bool offer(int sender, bool to_lent_too, Write write) {
    const State seen = state_.load();
    if (seen.phase != Phase::Idle || (seen.lent && !to_lent_too)) return false;
    const auto from = static_cast<uint16_t>(sender);
    if (!exchange(seen, {seen.tenure, from, Phase::Writing})) return false;
    const bool written = write(letter_);
    state_.store(written ? State{seen.tenure, from, Phase::Offered} : seen.busy(), std::memory_order_release);
    return written;
  }

  /// Takes an offer back if the holder has not taken it, as when the system has given the holder's core to another
  /// process. The mailbox is left closed, since the holder may have missed a call meanwhile.
  bool withdraw(int sender) {
    const State seen = state_.load(std::memory_order_relaxed);
    return seen.phase == Phase::Offered && seen.sender == sender && exchange(seen, seen.busy());
  }

  /// Waits until the holder has done the sender's letter.
  void await(int sender) const {
    for (Spinner spinner;; spinner.spin()) {
      const State seen = state_.load(std::memory_order_acquire);
      if (seen.phase != Phase::Working || seen.sender != sender) return;
    }
  }

 private:
  enum class Phase : uint8_t { Busy, Idle, Writing, Offered, Working };

  struct alignas(uint64_t) State {
    Tenure tenure = 0;
    uint16_t sender = 0;
    Phase phase = Phase::Busy;
    bool lent = false;

    State busy() const { return {tenure}; }
  };
  static_assert(std::atomic<State>::is_always_lock_free);

  bool exchange(State expected, State desired) { return state_.compare_exchange_strong(expected, desired); }

  Atomic<State> state_{State{}};
  Letter letter_{};
};

}  // namespace jumar::hal
