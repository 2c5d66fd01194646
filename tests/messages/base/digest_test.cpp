#include "messages/base/digest.hpp"

#include <catch2/catch_test_macros.hpp>
#include <vector>

using namespace jumar;

TEST_CASE("a digest is XXH3's on every CPU") {
  std::vector<std::byte> bytes(100'003);
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>(i % 251);
  CHECK(to_hex(digest_bytes(bytes)) == "b02e921ecad88f0facf33ba3cf61e369");
  CHECK(to_hex(digest_bytes({})) == "99aa06d3014798d86001c324468d497f");
}
