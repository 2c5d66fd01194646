#include "messages/base/hasher.hpp"

#include <catch2/catch_test_macros.hpp>
#include <vector>

using namespace jumar;

TEST_CASE("a digest is XXH3's, however the bytes are cut") {
  std::vector<std::byte> bytes(100'003);
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>(i % 251);
  CHECK(to_hex(digest_bytes(bytes)) == "b02e921ecad88f0facf33ba3cf61e369");
  for (const size_t size : {0, 7, 240, 5000, 100'003}) {
    const std::span whole = std::span(bytes).first(size);
    Hasher hasher;
    hasher.add(whole.first(size / 3));
    hasher.add(whole.subspan(size / 3));
    CHECK(hasher.digest() == digest_bytes(whole));
  }
}
