#include "messages/values/content.hpp"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <vector>

using namespace jumar;

namespace {

/// Visits parts backwards, and cuts them where no piece ends.
void spread_unevenly(size_t bytes, const std::function<void(size_t, size_t)>& visit) {
  constexpr size_t kPart = 100'001;
  for (size_t end = bytes; end > 0;) {
    const size_t count = std::min(kPart, end);
    end -= count;
    visit(end, count);
  }
}

Content read_floats(const std::vector<float>& floats, std::byte* memory = nullptr) {
  const std::span bytes = std::as_bytes(std::span(floats));
  const auto read = [&](size_t first, std::span<std::byte> to) {
    std::ranges::copy(bytes.subspan(first, to.size()), to.begin());
  };
  return read_content(DType::F32, bytes.size(), read, memory, spread_unevenly);
}

}  // namespace

TEST_CASE("a weight has one digest, whether it is in memory, read into it, or only read") {
  std::vector<float> floats(GENERATE(0, 1, 32'768, 32'769, 200'000));
  for (size_t i = 0; i < floats.size(); ++i) floats[i] = static_cast<float>(i);
  const Digest digest = content_of(DType::F32, std::as_bytes(std::span(floats))).digest;
  CHECK(read_floats(floats).digest == digest);

  std::vector<float> copy(floats.size());
  CHECK(read_floats(floats, std::as_writable_bytes(std::span(copy)).data()).digest == digest);
  CHECK(copy == floats);
}

TEST_CASE("every piece of a weight counts in its digest and its 16-bit type") {
  std::vector<float> floats(200'000, 1);
  const Content ones = read_floats(floats);
  CHECK(ones.half_type == DType::BF16);

  const size_t changed = GENERATE(0, 32'768, 100'000, 199'999);
  floats[changed] = 1 + 0x1p-10F;
  CHECK(read_floats(floats).digest != ones.digest);
  CHECK(read_floats(floats).half_type == DType::F16);

  floats[(changed + 70'000) % floats.size()] = 0x1p100F;
  CHECK(read_floats(floats).half_type == DType::Undefined);
}
