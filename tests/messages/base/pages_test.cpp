#include "messages/base/pages.hpp"

#include <sys/mman.h>

#include <catch2/catch_test_macros.hpp>
#include <cstring>
#include <random>

#include <jumar/tensor.hpp>

using namespace jumar;

namespace {

constexpr int64_t kBlock = 256 << 10;

Tensor filled(int64_t bytes, int value) {
  Tensor tensor(DType::U8, {bytes});
  std::memset(tensor.data(), value, bytes);
  return tensor;
}

bool is_mapped(std::byte* page) { return msync(page, 1, MS_ASYNC) == 0; }

}  // namespace

TEST_CASE("in a pool, a tensor takes the place of freed neighbours") {
  PagePool pool;
  const PagePool::Use use(pool);
  Tensor first = filled(kBlock, 1);
  Tensor second = filled(kBlock, 2);
  Tensor third = filled(kBlock, 3);
  const std::byte* start = first.data();
  first = third = {};
  second = {};
  CHECK(filled(3 * kBlock, 4).data() == start);
}

TEST_CASE("a pool returns what is free, and its tensors outlive it") {
  Tensor kept;
  std::byte* freed = nullptr;
  {
    PagePool pool;
    const PagePool::Use use(pool);
    kept = filled(kBlock, 1);
    freed = filled(kBlock, 2).data();
    CHECK(is_mapped(freed));
  }
  CHECK_FALSE(is_mapped(freed));
  CHECK(kept == filled(kBlock, 1));
  std::byte* page = kept.data();
  kept = {};
  CHECK_FALSE(is_mapped(page));
}

TEST_CASE("living tensors never overlap, whichever pool made or frees them") {
  std::mt19937 random(1);
  std::vector<Tensor> slots(16);
  for (int round = 0; round < 8; ++round) {
    PagePool pool;
    const PagePool::Use use(pool);
    for (int step = 0; step < 100; ++step) {
      const size_t slot = random() % slots.size();
      slots[slot] = filled(1 + random() % (4 * kBlock), static_cast<int>(slot));
    }
    for (size_t slot = 0; slot < slots.size(); ++slot) {
      if (slots[slot].size() > 0) CHECK(slots[slot] == filled(slots[slot].size(), static_cast<int>(slot)));
    }
  }
}
