#include "messages/base/lru_cache.hpp"

#include <catch2/catch_test_macros.hpp>
#include <memory>
#include <string>
#include <vector>

namespace jumar {
namespace {

using Cache = LruCache<int, std::string>;

Cache cache_of(int count) {
  Cache cache;
  for (int key = 0; key < count; ++key) cache.insert(key, std::to_string(key));
  return cache;
}

std::vector<int> keys_of(const Cache& cache) {
  std::vector<int> keys;
  for (const auto& [key, value] : cache) keys.push_back(key);
  return keys;
}

TEST_CASE("an LRU cache evicts what was used longest ago") {
  Cache cache = cache_of(4);
  CHECK(*cache.find(0) == "0");
  CHECK(cache.insert(1, "another") == "1");
  CHECK(keys_of(cache) == std::vector{1, 0, 3, 2});
  CHECK(cache.evict() == "2");
  CHECK(cache.find(2) == nullptr);
  cache.shrink_to(1);
  CHECK(keys_of(cache) == std::vector{1});
  cache.clear();
  CHECK(cache.evict() == std::nullopt);
}

TEST_CASE("an LRU cache spares the entries that the caller protects") {
  Cache cache = cache_of(5);
  const auto is_odd = [](int key, const std::string&) { return key % 2 == 1; };
  CHECK(cache.evict_if(is_odd) == "1");
  cache.erase_if(is_odd);
  CHECK(keys_of(cache) == std::vector{4, 2, 0});
  CHECK(cache.evict_if(is_odd) == std::nullopt);
  CHECK(cache.find(3) == nullptr);
}

}  // namespace
}  // namespace jumar
