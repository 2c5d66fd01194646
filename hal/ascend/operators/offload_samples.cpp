#include "hal/ascend/operators/samples.hpp"

// Samples of the calls in quantized.cpp and fused.cpp.

namespace jumar::hal::ascend {
namespace {

using enum DType;

void add_integer_products(std::vector<Sample>& samples) {
  const Type left{I8, {5, 20}};
  const Type right{I8, {20, 24}};
  const Type sums{I32, {5, 24}};
  samples.push_back({{MatMul(), {left, right}, {sums}}});
  samples.push_back({{Layer{MatMul(), true}, {left, right, {I32, {1, 24}}}, {sums}}});
}

void add_quantized(std::vector<Sample>& samples, DType real) {
  for (const DType levels : {I4, I8}) {
    for (const int64_t blocks : {1, 2}) {
      const Type table{real, {blocks, 8}};
      const Kernel kernel{PackedMatMul(), {{real, {3, 64}}, {levels, {64, 8}}, table, table}, {{real, {3, 8}}}};
      samples.push_back({.kernel = kernel, .low = 0, .high = 0.5});
    }
  }
  // These values and scales keep every quotient between 2 / 3 and 3 / 2, and so away from a tie.
  for (const DType bytes : {I8, U8}) {
    const Kernel kernel{Quantize(), {{real, {5, 20}}, {real, {1, 20}}, {bytes, {1, 20}}}, {{bytes, {5, 20}}}};
    samples.push_back({.kernel = kernel, .low = 1, .high = 1.4});
  }
}

void add_fused(std::vector<Sample>& samples, DType real) {
  using enum Activate::Function;
  const Type rows{real, {5, 32}};
  const Type row{real, {32}};
  for (const Activate activate : {Activate{Silu}, Activate{Mish}, Activate{HardSigmoid}, Activate{HardSwish},
                                  Activate{LeakyRelu, 0.25F}, Activate{Clip, 0, -1, 1.5F}}) {
    samples.push_back({.kernel = {activate, {rows}, {rows}}, .low = -4, .high = 4});
  }
  samples.push_back({{SwiGlu(), {{real, {5, 64}}}, {rows}}});
  samples.push_back({{AddNormalize{{.center = false}}, {rows, rows, row}, {rows, rows}}});
  samples.push_back({{AddNormalize{{.center = true}}, {rows, rows, row, row}, {rows, rows}}});
  const Type heads{real, {5, 3, 32}};
  const Type angles{real, {5, 1, 32}};
  for (const bool interleaved : {false, true}) {
    samples.push_back({.kernel = {Rotary{interleaved}, {heads, angles, angles}, {heads}}, .low = -1, .high = 1});
  }
}

}  // namespace

void add_offload_samples(std::vector<Sample>& samples) {
  add_integer_products(samples);
  for (const DType real : {F32, F16, BF16}) {
    add_quantized(samples, real);
    add_fused(samples, real);
  }
}

}  // namespace jumar::hal::ascend
