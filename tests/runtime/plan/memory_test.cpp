#include <catch2/catch_test_macros.hpp>

#include "runtime/plan/memory/arena.hpp"
#include "runtime/plan/memory/memory_trace.hpp"
#include "tests/runtime/plan/compiling.hpp"
#include "tests/runtime/plan/dag.hpp"

namespace jumar::testing {
namespace {

CompiledSlice unfused(const std::string& graph, const std::vector<Value>& inputs) {
  Compiler host;
  host.options.fuse = false;
  return host.compile(graph, inputs);
}

int64_t arena_bytes(const CompiledSlice& slice) { return trace_memory(slice.plan, slice.report.hints).arena_bytes; }

TEST_CASE("reshapes and contiguous slices need no task, and results go straight to the outputs") {
  const CompiledSlice slice =
      unfused(R"(g (float[4, N] x) => (float[M] y) <int64[1] from = {1}, int64[1] to = {3}, int64[1] flat = {-1}> {
    rows = Slice(x, from, to)
    r = Sin(rows)
    y = Reshape(r, flat)
  })",
              {wavy({4, 5})});
  REQUIRE(tasks_of(slice) == "Sin@host");
  CHECK(slice.plan.commands[0].inputs[0].offset.evaluate(Dims{7}) == 7 * 4);
  CHECK(arena_bytes(slice) == 0);
}

TEST_CASE("a slice that is contiguous only at the hints stays a kernel") {
  const CompiledSlice slice = unfused(R"(g (float[N, 4] x) => (float[N, 2] y) <int64[1] from = {1}, int64[1] to = {3}> {
    columns = Slice(x, from, to, from)
    y = Sin(columns)
  })",
                                      {wavy({1, 4})});
  CHECK(tasks_of(slice) == "View@host Sin@host");
}

TEST_CASE("outputs that are inputs, constants or repeats are copied") {
  const CompiledSlice slice = unfused(R"(g (float[N] x) => (float[N] a, float[1] b, float[N] c, float[N] d) {
    a = Identity(x)
    b = Constant<value = float[1] {2}>()
    c = Sin(x)
    d = Sin(x)
  })",
                                      {wavy({4})});
  CHECK(tasks_of(slice) == "Sin@host Copy Copy Copy");
}

TEST_CASE("producers write straight into nested concatenations") {
  const CompiledSlice slice = unfused(R"(g (float[1, N] x) => (float[1, M] y) {
    a = Sin(x)
    b = Cos(x)
    inner = Concat<axis = 1>(a, b)
    y = Concat<axis = 1>(inner, x)
  })",
                                      {wavy({1, 4})});
  CHECK(tasks_of(slice) == "Sin@host Cos@host Copy");
  CHECK(arena_bytes(slice) == 0);
}

TEST_CASE("an operator runs in place unless its input is read later") {
  CHECK(arena_bytes(unfused("g (float[N] x) => (float[N] y) { a = Sin(x) b = Cos(a) y = Tan(b) }", {wavy({16})})) ==
        64);
  CHECK(arena_bytes(unfused("g (float[N] x) => (float[N] y) { a = Sin(x) b = Cos(a) y = Add(a, b) }", {wavy({16})})) ==
        128);
}

TEST_CASE("a graph too wide for exact packing still keeps live buffers apart and reuses dead ones") {
  constexpr int kWidth = 600;
  constexpr int kBuffers = 3000;
  Dag dag;
  for (int task = 0; task < kBuffers + kWidth; ++task) dag.add_on_stream(0);
  std::vector<Lifetime> lifetimes;
  for (int i = 0; i < kBuffers; ++i) lifetimes.push_back({1 + i % 3, {i}, {i + kWidth - 1}});

  std::vector<int64_t> ends;
  std::vector<int> busy_until(3 * kBuffers, -1);
  std::vector<int64_t> offsets(kBuffers);
  for (const ArenaEntry& entry : pack_arena(lifetimes, HappensBefore(dag.tasks), kBuffers + kWidth)) {
    int64_t offset = 0;
    for (const int lower : entry.above) offset = std::max(offset, ends.at(lower));
    ends.push_back(offset + (entry.lifetime < 0 ? 0 : lifetimes[entry.lifetime].bytes));
    if (entry.lifetime >= 0) offsets[entry.lifetime] = offset;
  }
  int overlaps = 0;
  for (int i = 0; i < kBuffers; ++i) {
    for (int64_t byte = offsets[i]; byte < offsets[i] + lifetimes[i].bytes; ++byte) {
      overlaps += std::exchange(busy_until[byte], i + kWidth - 1) >= i;
    }
  }
  CHECK(overlaps == 0);
  CHECK(std::ranges::max(ends) == 2 * kWidth);
}

}  // namespace
}  // namespace jumar::testing
