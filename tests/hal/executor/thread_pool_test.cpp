#include <sched.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <filesystem>
#include <numeric>
#include <thread>

#include "hal/executor/after_job.hpp"
#include "hal/executor/executor.hpp"
#include "hal/executor/long_kernel.hpp"
#include "hal/executor/pool_counters.hpp"
#include "hal/executor/shared_pool.hpp"

using namespace jumar::hal;
using namespace std::chrono_literals;

namespace {

void raise_to(std::atomic<int>& most, int value) {
  for (int seen = most; seen < value && !most.compare_exchange_weak(seen, value);) continue;
}

void run_as_job(Executor& pool, const Job& body) {
  Latch done;
  pool.lend([&] { pool.post([&] { body(), done.open(); }); }, done);
}

}  // namespace

TEST_CASE("a chain of jobs stays on the thread that was lent") {
  const auto pool = make_thread_pool(4);
  std::vector<std::thread::id> threads;
  Latch done;
  Job hop = [&] {
    threads.push_back(std::this_thread::get_id());
    threads.size() == 100 ? done.open() : pool->post(hop);
  };
  pool->lend([&] { pool->post(hop); }, done);
  CHECK(threads == std::vector(100, std::this_thread::get_id()));
}

TEST_CASE("parallel_for runs each chunk once, and no worker index twice at a time") {
  for (const int threads : {1, 2, 5}) {
    const auto pool = make_thread_pool(threads);
    std::vector<std::atomic<int>> inside(threads);
    std::atomic<int> most = 0;
    int wrong = 0;
    auto sweep = [&] {
      for (int chunks = 0; chunks < 300; ++chunks) {
        std::vector<std::atomic<int>> visits(chunks);  // a lone chunk leaves the threads to the call inside it
        pool->workers().parallel_for(chunks, [&](int64_t chunk, int worker) {
          raise_to(most, ++inside.at(worker));
          pool->workers().parallel_for(3, [&](int64_t, int) { ++visits[chunk]; });
          --inside[worker];
        });
        wrong += std::ranges::any_of(visits, [](const std::atomic<int>& count) { return count != 3; });
      }
    };
    sweep();
    run_as_job(*pool, sweep);
    CHECK(wrong == 0);
    CHECK(most == 1);
  }
}

TEST_CASE("a sleeping pool joins a parallel_for, and its exception reaches the caller") {
  const auto pool = make_thread_pool(2);
  std::atomic<int> arrived = 0;
  auto meet = [&](int64_t, int worker) {
    for (++arrived; arrived < 2;) std::this_thread::yield();
    if (worker == 1) throw std::runtime_error("from the helper");
  };
  CHECK_THROWS_AS(pool->workers().parallel_for(2, meet), std::runtime_error);
  CHECK_NOTHROW(pool->workers().parallel_for(8, [](int64_t, int) {}));
}

TEST_CASE("lenders never make more threads busy than the pool's size") {
  const auto pool = make_thread_pool(2);
  std::atomic<int> busy = 0;
  std::atomic<int> most = 0;
  std::atomic<int> chunks = 0;
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 6; ++caller) {
    callers.emplace_back([&] {
      for (int request = 0; request < 200; ++request) {
        run_as_job(*pool, [&] {
          pool->workers().parallel_for(4, [&](int64_t, int) {
            raise_to(most, ++busy);
            if (++chunks % 64 == 0) std::this_thread::yield();
            --busy;
          });
        });
      }
    });
  }
  callers.clear();
  CHECK(chunks == 6 * 200 * 4);
  CHECK(most <= 2);
}

TEST_CASE("endless kernels on one thread give way to a new job") {
  const auto pool = make_thread_pool(1);
  bool stop = false;
  Latch done;
  Job kernels = [&] {
    pool->begin_work();
    while (!stop) {
      if (pool->should_yield()) return pool->yield({}, kernels);
    }
    done.open();
  };
  pool->after(1ms, [&] { pool->post([&] { stop = true; }); });
  pool->lend([&] { pool->post(kernels); }, done);
  CHECK(stop);
}

TEST_CASE("a deferred action runs before the next job or kernel") {
  const auto pool = make_thread_pool(1);
  std::string order;
  Latch done;
  const Job second = [&] {
    run_after_job([&] { order += "d"; });
    order += "c";
    pool->begin_work();
    run_after_job([&] { order += "e"; });
    order += "f";
    done.open();
  };
  const Job first = [&] {
    pool->post(second);
    run_after_job([&] { order += "b"; });
    order += "a";
  };
  pool->lend([&] { pool->post(first); }, done);
  run_after_job([&] { order += "g"; });
  CHECK(order == "abcdefg");
}

TEST_CASE("a timer fires while a kernel holds the only thread") {
  const auto pool = make_thread_pool(1);
  std::atomic<bool> stop = false;
  run_as_job(*pool, [&] {
    pool->after(1ms, [&] { stop = true; });
    while (!stop) std::this_thread::yield();
  });
  CHECK(stop);
}

TEST_CASE("a lent thread comes back while a long kernel runs, and takes none of its chunks") {
  for (const int threads : {1, 3}) {
    const auto pool = make_thread_pool(threads);
    const std::thread::id lender = std::this_thread::get_id();
    std::atomic<int> begun = 0;
    std::atomic<int> chunks_on_lender = 0;
    std::atomic<bool> stop = false;
    Latch ended;
    Job job = [&] {
      if (leave_lent_thread()) return pool->yield({}, job);
      {
        const LongKernel scope;
        pool->workers().parallel_for(threads, [&](int64_t, int) {
          ++begun;
          const bool is_lender = std::this_thread::get_id() == lender;
          if (is_lender) ++chunks_on_lender;
          while (!stop && !is_lender) std::this_thread::yield();
        });
      }
      ended.open();
    };
    // It lends its thread for a moment at a time, as a caller that watches for Ctrl-C does.
    for (int round = 0; begun < threads; ++round) {
      const auto moment = std::make_shared<Latch>();
      pool->after(1ms, [moment] { moment->open(); });
      pool->lend(
          [&] {
            if (round == 0) pool->post(job);
          },
          *moment);
    }
    stop = true;
    ended.wait();
    CHECK(chunks_on_lender == 0);
  }
}

TEST_CASE("a long kernel gets the thread whose slot its caller has just taken") {
  // On one CPU, that thread is often still on its way to sleep when the kernel asks for help.
  const auto calls = [](int& unhelped) {
    cpu_set_t one_cpu{};
    CPU_SET(sched_getcpu(), &one_cpu);
    sched_setaffinity(0, sizeof one_cpu, &one_cpu);
    const auto pool = make_thread_pool(2);
    for (int round = 0; round < 100 && unhelped == 0; ++round) {
      std::atomic<int> begun = 0;
      Latch done;
      Job job = [&] {
        if (leave_lent_thread()) return pool->yield({}, job);
        {
          const LongKernel scope;
          const auto deadline = std::chrono::steady_clock::now() + 20s;
          pool->workers().parallel_for(2, [&](int64_t, int) {
            for (++begun; begun < 2 && std::chrono::steady_clock::now() < deadline;) std::this_thread::yield();
          });
          if (std::chrono::steady_clock::now() >= deadline) ++unhelped;
        }
        done.open();
      };
      pool->lend([&] { pool->post(job); }, done);
    }
  };
  int unhelped = 0;
  std::thread(calls, std::ref(unhelped)).join();
  CHECK(unhelped == 0);
}

TEST_CASE("timers fire in order of time, unless cancelled") {
  const auto pool = make_thread_pool(1);
  std::vector<int> fired;
  Latch done;
  const TimerId never = pool->after(Duration::max(), [&] { fired.push_back(0); });
  const TimerId early = pool->after(1ms, [&] { fired.push_back(1); });
  pool->after(3ms, [&] { fired.push_back(3), done.open(); });
  done.wait();
  CHECK(pool->now() >= 3ms);
  CHECK(pool->cancel(never));
  CHECK_FALSE(pool->cancel(early));
  CHECK(fired == std::vector{1, 3});
}

TEST_CASE("a blocked slow job or callback holds up no other kind of job") {
  const auto pool = make_thread_pool(1);
  std::array<Latch, 3> gates;
  pool->post_callback([&] { gates[1].wait(), gates[2].open(); });
  pool->post_slow([&] { gates[0].wait(), gates[1].open(); });
  pool->post_slow([&] { pool->post([&] { gates[0].open(); }); });
  gates[2].wait();
  CHECK(gates[0].is_open());
}

TEST_CASE("destroying a pool runs the jobs that are left, and callbacks keep their order") {
  std::vector<int> order;
  std::atomic<int> hops = 0;
  Executor* raw = nullptr;
  Job hop = [&] {
    if (++hops < 50) hops % 2 == 0 ? raw->post(hop) : raw->post_slow(hop);
  };
  {
    const auto pool = make_thread_pool(2);
    raw = pool.get();
    for (int i = 0; i < 100; ++i) pool->post_callback([&order, i] { order.push_back(i); });
    pool->post(hop);
  }
  std::vector<int> expected(100);
  std::iota(expected.begin(), expected.end(), 0);
  CHECK(order == expected);
  CHECK(hops == 50);
}

TEST_CASE("a kernel starts and uses no more threads than it has chunks, in a pool of any size") {
  const auto thread_count = [] {
    return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task"));
  };
  for (const int threads : {2, 16, 192}) {
    CAPTURE(threads);
    const auto pool = make_thread_pool(threads);
    const auto before = thread_count();
    const int chunks = std::min(threads, 3);
    std::atomic<int> arrived = 0;
    // The chunks wait for each other, so each has a thread of its own.
    run_as_job(*pool, [&] {
      pool->workers().parallel_for(chunks, [&](int64_t, int) {
        for (++arrived; arrived < chunks;) std::this_thread::yield();
      });
    });
    CHECK(thread_count() - before <= chunks - 1);
    CHECK(wake_ups_of(*pool) == chunks - 1);
  }
}

TEST_CASE("a long kernel gets its helper back after a later kernel has borrowed it") {
  const auto pool = make_thread_pool(2);
  std::atomic<bool> later_done = false;
  std::atomic<bool> helped = false;
  run_as_job(*pool, [&] {
    const std::thread::id owner = std::this_thread::get_id();
    std::atomic<bool> posted = false;
    pool->workers().parallel_for(8, [&](int64_t, int) {
      if (std::this_thread::get_id() == owner) {
        while (!helped) std::this_thread::yield();
      } else if (!posted.exchange(true)) {
        pool->post([&] {
          pool->workers().parallel_for(2, [](int64_t, int) {});
          later_done = true;
        });
      } else {
        helped = true;
      }
    });
  });
  CHECK(later_done);
}

// The data in the next two tests is not atomic, so ThreadSanitizer reports any hand-off that does not order it.

TEST_CASE("each kernel sees all that the one before wrote, on whichever thread") {
  constexpr int kValues = 12;
  constexpr int kKernels = 40;
  for (const int threads : {2, 4}) {
    const auto pool = make_thread_pool(threads);
    std::atomic<int> wrong = 0;
    const auto request = [&] {
      std::vector<int> from(kValues);
      std::vector<int> to(kValues);
      for (int kernel = 0; kernel < kKernels; ++kernel) {
        const int chunks = std::array{2, 3, 4, 12}[kernel % 4];
        pool->workers().parallel_for(chunks, [&](int64_t chunk, int) {
          if (kernel % 3 == 0) std::this_thread::yield();
          for (auto i = static_cast<int>(chunk); i < kValues; i += chunks) to[i] = from[(i + 1) % kValues] + 1;
        });
        from.swap(to);
      }
      if (from != std::vector(kValues, kKernels)) ++wrong;
    };
    // One caller alone has its helpers invited. Several also seize slots, call helpers away and join late.
    for (const int count : {1, 3}) {
      std::vector<std::jthread> callers;
      for (int caller = 0; caller < count; ++caller) {
        callers.emplace_back([&] {
          for (int round = 0; round < 10; ++round) run_as_job(*pool, request);
        });
      }
    }
    CHECK(wrong == 0);
  }
}

TEST_CASE("a job sees what its poster wrote, through every kind of queue") {
  const std::shared_ptr<Executor> pool = make_thread_pool(3);
  const std::unique_ptr<Executor> share = share_pool(pool);
  for (Executor* executor : {pool.get(), share.get()}) {
    int hops = 0;
    Latch done;
    Job hop = [&] {
      if (++hops == 200) return done.open();
      const Job next = [&] { hop(); };
      switch (hops % 5) {
        case 0: return executor->post(next);
        case 1: return executor->yield({}, next);
        case 2: return executor->post_slow(next);
        case 3: return executor->post_callback(next);
        default: executor->after({}, next);
      }
    };
    executor->lend([&] { executor->post([&] { hop(); }); }, done);
    CHECK(hops == 200);
  }
}

TEST_CASE("a share of a pool ends with its own jobs and timers, and waits for no other share's") {
  const std::shared_ptr<Executor> pool = make_thread_pool(2);
  const std::unique_ptr<Executor> other = share_pool(pool);
  Latch gate;
  Latch passed;
  other->post_callback([&] { gate.wait(), passed.open(); });

  int hops = 0;
  const auto held_by_timer = std::make_shared<int>();
  Executor* raw = nullptr;
  Job hop = [&] {
    if (++hops < 30) raw->post_slow([&] { raw->post_callback([&] { raw->post(hop); }); });
  };
  {
    const std::unique_ptr<Executor> share = share_pool(pool);
    raw = share.get();
    share->after(1h, [held_by_timer] {});
    const TimerId timer = share->after(1h, [held_by_timer] {});
    CHECK(share->cancel(timer));
    CHECK_FALSE(share->cancel(timer));
    share->post(hop);
  }
  CHECK(hops == 30);
  CHECK(held_by_timer.use_count() == 1);
  gate.open();
  passed.wait();
}
