#include "messages/values/numeric.hpp"

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <limits>

using namespace jumar;

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double rounded(DType dtype, double value, Cast mode = {}) {
  return decode_float(dtype, encode_float(dtype, value, mode));
}

}  // namespace

TEST_CASE("every code of a narrow float survives a round trip") {
  for (const DType dtype : {DType::F16, DType::BF16, DType::F8E4M3FN, DType::F8E4M3FNUZ, DType::F8E5M2,
                            DType::F8E5M2FNUZ, DType::F4E2M1, DType::F8E8M0}) {
    int changed = 0;
    for (int code = 0; code < 1 << bits_of(dtype); ++code) {
      const float value = decode_float(dtype, code);
      changed += !std::isnan(value) && encode_float(dtype, value, {.saturate = false}) != code;
    }
    INFO(name_of(dtype));
    CHECK(changed == 0);
  }
}

TEST_CASE("narrow floats round to even, and overflow as ONNX's Cast says") {
  CHECK(rounded(DType::F16, 2049) == 2048);
  CHECK(rounded(DType::F16, 2051) == 2052);
  CHECK(rounded(DType::F16, 65520) == kInfinity);
  CHECK(rounded(DType::F8E4M3FN, 1000) == 448);
  CHECK(std::isnan(rounded(DType::F8E4M3FN, 1000, {.saturate = false})));
  CHECK(rounded(DType::F8E5M2, -1e6) == -57344);
  CHECK(rounded(DType::F8E5M2, -1e6, {.saturate = false}) == -kInfinity);
  CHECK(encode_float(DType::F8E4M3FNUZ, -0.0) == 0);
  CHECK(rounded(DType::F4E2M1, 2.5) == 2);
  CHECK(rounded(DType::F4E2M1, kInfinity) == 6);
  CHECK(rounded(DType::F8E8M0, 1.1) == 2);
  CHECK(rounded(DType::F8E8M0, 1.4, {.e8m0_rounding = Rounding::Nearest}) == 1);
}

TEST_CASE("packed integers wrap, and keep their neighbours") {
  const Tensor tensor = Tensor::zeros(DType::I4, {3});
  store_integer(DType::I4, tensor.data(), 0, 7);
  store_integer(DType::I4, tensor.data(), 1, 9);
  store_integer(DType::I4, tensor.data(), 2, -1);
  CHECK(tensor.byte_size() == 2);
  CHECK(Dims{tensor.integer_at(0), tensor.integer_at(1), tensor.integer_at(2)} == Dims{7, -7, -1});
}
