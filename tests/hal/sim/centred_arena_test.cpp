#include "hal/device/centred_arena.hpp"

#include <catch2/catch_test_macros.hpp>
#include <random>

#include "hal/device/layout.hpp"

namespace jumar::hal {
namespace {

constexpr int64_t kKiB = 1024;

/// Command i writes buffer i, of `sizes[i]` bytes, and reads the buffers `reads[i]`. The plan shares no memory.
Plan chain(const std::vector<int64_t>& sizes, const std::vector<std::vector<int>>& reads) {
  Plan plan;
  plan.streams = 1;
  for (int index = 0; index < std::ssize(sizes); ++index) {
    plan.buffers.push_back({.bytes = sizes[index]});
    if (index > 0) plan.buffers.back().above = {index - 1};
    Command& command = plan.commands.emplace_back();
    for (const int buffer : reads[index]) command.inputs.push_back({buffer});
    command.outputs.push_back({index});
  }
  return plan;
}

size_t offset_of(const Layout& layout, int buffer) { return layout.operands(buffer).back().offset; }

TEST_CASE("buffers of a centred arena share memory only in turn") {
  for (unsigned seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    constexpr int kBuffers = 30;
    std::vector<int64_t> sizes;
    std::vector<std::vector<int>> reads(kBuffers);
    std::vector<int> last_use;
    for (int index = 0; index < kBuffers; ++index) {
      sizes.push_back(random() % 4 == 0 ? random() % 300 : (1 + random() % 5) * 30'001);
      last_use.push_back(index);
      for (int count = 0; index > 0 && count < 2; ++count) {
        reads[index].push_back(index - 1 - static_cast<int>(random() % std::min(index, 6)));
        last_use[reads[index].back()] = index;
      }
    }
    const Plan plan = chain(sizes, reads);
    const Layout layout(plan, {}, {}, 2);
    REQUIRE(layout.arena_bytes(Side::Host) < Layout(plan, {}).arena_bytes(Side::Host));
    int faults = 0;
    for (int first = 0; first < kBuffers; ++first) {
      const size_t begin = offset_of(layout, first);
      const size_t end = begin + sizes[first];
      if (begin % kAlignment != 0 || end > layout.arena_bytes(Side::Host)) ++faults;
      for (int second = first + 1; second <= last_use[first]; ++second) {
        const size_t other = offset_of(layout, second);
        if (std::max(begin, other) < std::min<size_t>(end, other + sizes[second])) ++faults;
      }
    }
    CHECK(faults == 0);
  }
}

TEST_CASE("buffers that use the same memory in turn have the same middle") {
  const Layout layout(chain({400 * kKiB, 200 * kKiB, 100 * kKiB}, {{}, {0}, {1}}), {}, {}, 2);
  CHECK(offset_of(layout, 2) + 50 * kKiB == offset_of(layout, 0) + 200 * kKiB);
}

TEST_CASE("an arena is not centred for several streams, or at a high cost in memory") {
  Plan plan = chain({8192 * kKiB, 200 * kKiB}, {{}, {0}});
  CHECK(centre_arena(plan, {}, 8000 * kKiB).has_value());
  CHECK(!centre_arena(plan, {}, 1000 * kKiB).has_value());
  plan.streams = 2;
  CHECK(!centre_arena(plan, {}, 8000 * kKiB).has_value());
}

}  // namespace
}  // namespace jumar::hal
