#include <malloc.h>

#include <atomic>
#include <deque>
#include <random>
#include <thread>

#include "fixtures.hpp"

namespace jumar::testing {
namespace {

using namespace std::chrono_literals;

size_t thread_count() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), std::filesystem::directory_iterator());
}

int64_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

bool is_expected(const Error& error) {
  return error.code() == ErrorCode::Cancelled || error.code() == ErrorCode::NotFound ||
         error.code() == ErrorCode::DeadlineExceeded || error.code() == ErrorCode::ResourceExhausted;
}

TEST_CASE("with 16 threads adding, running, cancelling and removing until the session ends, each request ends once") {
  constexpr int kThreads = 16;
  const std::array models{model_named("double"), model_named("sliced")};
  for (int round = 0; round < 4; ++round) {
    std::array<std::deque<std::atomic<int>>, kThreads> endings;
    std::atomic<int> wrong = 0;
    std::atomic<bool> over = false;
    Tally right;
    Session session({.threads = 1 + round % 2});
    const auto churn = [&](int thread) {
      std::mt19937 random(round * kThreads + thread);
      std::optional<GraphHandle> graph;
      for (int after_end = 0; after_end < 20; after_end += over ? 1 : 0) {
        const size_t which = random() % 4;
        const auto action = random() % 32;
        try {
          if (action < 4 || !graph) {
            graph = session.add(std::to_string(which), models[which % 2]);
          } else if (action == 4) {
            session.remove(std::to_string(which));
          } else if (action < 12) {
            wrong += first(graph->run({row({1, 2})})) == Floats{2, 4} ? 0 : 1;
          } else {
            const auto ended = [&, count = &endings[thread].emplace_back(0)](const Result& result) {
              ++*count;
              wrong += (result.error ? is_expected(*result.error) : first(result.outputs) == Floats{6}) ? 0 : 1;
              if (!result.error) right.add();
            };
            const auto timeout = action < 16 ? std::optional(50us) : std::nullopt;
            const Request request = graph->submit({row({3})}, ended, {.timeout = timeout});
            if (action >= 26) request.cancel();
          }
        } catch (const Error& error) {
          wrong += is_expected(error) ? 0 : 1;
        }
      }
    };
    {
      std::vector<std::jthread> threads;
      for (int thread = 0; thread < kThreads; ++thread) threads.emplace_back(churn, thread);
      CHECK(right.reaches(1000));
      session.finalize();
      over = true;
    }
    CHECK(wrong == 0);
    for (const auto& counts : endings) CHECK(std::count(counts.begin(), counts.end(), 1) == std::ssize(counts));
  }
}

TEST_CASE("a thousand sessions, each destroyed with a request in flight, leak no thread and no memory") {
  const Model model = model_named("double");
  int ended = 0;
  const auto live = [&](int sessions) {
    for (int i = 0; i < sessions; ++i) {
      Session session({.threads = 2});
      const GraphHandle graph = session.add("g", model);
      if (i % 4 == 0) graph.run({row({1})});
      graph.submit({row({1})}, [&](const Result&) { ++ended; }, {.timeout = 10s});
    }
  };
  const size_t threads = thread_count();
  live(100);
  const int64_t bytes = heap_bytes();
  live(1000);
  CHECK(ended == 1100);
  CHECK(heap_bytes() - bytes < 32 * 1000);  // less than the smallest block per session
  // The kernel lists a joined thread for a moment longer.
  for (int tries = 0; thread_count() > threads && tries < 1000; ++tries) std::this_thread::sleep_for(1ms);
  CHECK(thread_count() <= threads);
}

struct Soak {
  int64_t accepted = 0;
  int64_t refused = 0;
  int64_t growth = 0;  // of the heap, after the first fifth
};

/// Offers bursts of twice what the queues hold: three graphs, 40 sizes, some requests cancelled and some with
/// deadlines.
Soak soak(int64_t requests) {
  constexpr int kQueue = 64;
  Session session({.threads = 2, .graph = {.max_queued = kQueue}});
  const std::array graphs{
      session.add("whole", model_named("double")), session.add("sliced", model_named("sliced")),
      session.add("merged", model_named("double"), GraphOptions{.max_queued = kQueue, .max_batch = 8})};
  std::atomic<int64_t> ended = 0;
  std::atomic<int64_t> refused = 0;
  std::atomic<int64_t> wrong = 0;
  std::mt19937 random(1);
  std::optional<int64_t> early_bytes;
  int64_t offered = 0;
  while (offered - refused < requests) {
    std::vector<Request> burst;
    for (int i = 0; i < 2 * kQueue * graphs.size(); ++i, ++offered) {
      const size_t size = 1 + random() % 40;
      const auto count = [&, size](const Result& result) {
        wrong += (result.error ? is_expected(*result.error) : first(result.outputs) == Floats(size, 2)) ? 0 : 1;
        refused += result.error && result.error->code() == ErrorCode::ResourceExhausted ? 1 : 0;
        ++ended;
      };
      const auto timeout = i % 10 == 0 ? std::optional(300us) : std::nullopt;
      burst.push_back(graphs[i % graphs.size()].submit({row(Floats(size, 1))}, count, {.timeout = timeout}));
      if (i % 10 == 1) burst.back().cancel();
    }
    for (const Request& request : burst) request.wait();
    burst.clear();
    if (!early_bytes && offered - refused > requests / 5) {
      session.trim();
      early_bytes = heap_bytes();
    }
  }
  CHECK(ended == offered);
  CHECK(wrong == 0);
  session.trim();
  return {offered - refused, refused, heap_bytes() - *early_bytes};
}

TEST_CASE("mixed requests past the queues' capacity end with none lost and flat memory") {
  CHECK(soak(20'000).growth < 256 << 10);
}

TEST_CASE("a million mixed requests", "[.long]") {
  const Soak result = soak(1'000'000);
  WARN(result.accepted << " accepted, " << result.refused << " refused; the heap grew by " << result.growth
                       << " bytes");
  CHECK(result.growth < 256 << 10);
}

}  // namespace
}  // namespace jumar::testing
