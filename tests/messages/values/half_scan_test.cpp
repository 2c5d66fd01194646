#include "messages/values/half_scan.hpp"

#include <bit>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <vector>

#include "messages/values/numeric.hpp"

using namespace jumar;
using enum DType;

namespace {

template <class T>
DType scanned(DType dtype, const std::vector<T>& values) {
  HalfScan scan(dtype);
  const std::span all(values);
  scan.add(std::as_bytes(all.first(all.size() / 2)));
  scan.add(std::as_bytes(all.subspan(all.size() / 2)));
  return scan.half_type();
}

}  // namespace

TEST_CASE("every finite F16 is found to be one, and none of its neighbours in F32") {
  std::vector<float> halves;
  int strays = 0;
  for (uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
    const float value = decode_float(F16, bits);
    if (!std::isfinite(value)) continue;
    halves.push_back(value);
    strays += scanned(F32, std::vector{std::bit_cast<float>(std::bit_cast<uint32_t>(value) + 1)}) != Undefined;
  }
  CHECK(scanned(F32, halves) == F16);
  CHECK(strays == 0);
  for (const float outside : {65536.0F, 0x1p-25F, 0x1.8p-24F, 1 + 0x1p-11F, INFINITY, NAN}) {
    halves.back() = outside;
    CHECK(scanned(F32, halves) == Undefined);
  }
}

TEST_CASE("other floats and types are told apart") {
  CHECK(scanned(F32, std::vector{0x1p100F, -0x1.FEp-100F, INFINITY}) == BF16);
  CHECK(scanned(F32, std::vector{0x1p100F, 0x1.01p0F}) == Undefined);
  CHECK(scanned(F16, std::vector<uint16_t>{1, 0x7BFF}) == F16);
  CHECK(scanned(F16, std::vector<uint16_t>{1, 0xFC00}) == Undefined);
  CHECK(scanned(BF16, std::vector<uint16_t>{1, 0xFFFF}) == BF16);
  CHECK(scanned(I32, std::vector{0, 0}) == Undefined);
}
