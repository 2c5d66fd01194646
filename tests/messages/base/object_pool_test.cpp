#include "messages/base/object_pool.hpp"

#include <catch2/catch_test_macros.hpp>
#include <vector>

namespace jumar {
namespace {

TEST_CASE("a pool keeps objects as they were left, up to its capacity") {
  const auto owners = std::make_shared<int>();
  ObjectPool<std::shared_ptr<int>, 2> pool;
  for (int i = 0; i < 3; ++i) pool.give_back(std::make_unique<std::shared_ptr<int>>(owners));
  CHECK(owners.use_count() == 3);
  CHECK(*pool.take() == owners);
  pool.clear();
  CHECK(owners.use_count() == 1);
  CHECK(*pool.take() == nullptr);
}

TEST_CASE("a shared object's memory goes back to its pool") {
  using Allocator = PoolAllocator<int, 64>;
  const auto pool = std::make_shared<Allocator::Pool>();
  const auto address = reinterpret_cast<uintptr_t>(std::allocate_shared<int>(Allocator(pool), 1).get());
  // The heap would hand a freed block to this vector.
  const std::vector<std::byte> other(sizeof(Allocator::Storage));
  const auto again = std::allocate_shared<int>(Allocator(pool), 2);
  CHECK(reinterpret_cast<uintptr_t>(again.get()) == address);
  CHECK(*again == 2);
}

}  // namespace
}  // namespace jumar
