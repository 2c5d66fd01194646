#include "hal/ascend/operators/samples.hpp"
#include "messages/plan/cache_page.hpp"
#include "messages/plan/tiled_weights.hpp"

// Samples of the calls in quantized.cpp, fused.cpp, experts.cpp and paged_attention.cpp, and of tiled weights.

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

/// `plain` with its weights in tiles, whose padding must be zeros.
Sample with_tiled_weights(Sample plain) {
  constexpr size_t kWeights = 1;
  const Tensor tiled = tile_weights(inputs_of(plain)[kWeights].tensor);
  plain.kernel.inputs[kWeights].shape = shape_of(tiled.shape());
  plain.fixed_inputs[kWeights] = tiled;
  return plain;
}

/// The weights span several tiles along each axis, so that a wrong order of tiles shows. CANN has other kernels for
/// matrices that fill their last tiles.
void add_tiled(std::vector<Sample>& samples, DType real) {
  for (const auto& [rows, depth, columns] : {std::array<int64_t, 3>{5, 20, 40}, {5, 32, 48}, {16, 32, 48}}) {
    const Type data{real, {rows, depth}};
    const Type weights{real, {depth, columns}};
    const Type result{real, {rows, columns}};
    samples.push_back(with_tiled_weights({{Layer{MatMul()}, {data, weights}, {result}}}));
    samples.push_back(with_tiled_weights({{Layer{MatMul(), true}, {data, weights, {real, {1, columns}}}, {result}}}));
  }
  const Layer conv{Conv{{{1, 1}, {1, 1}, {0, 0}}}};
  const Kernel kernel{conv, {{real, {1, 20, 4, 4}}, {real, {40, 20, 2, 3}}}, {{real, {1, 40, 3, 2}}}};
  samples.push_back(with_tiled_weights({.kernel = kernel, .low = -1, .high = 1}));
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
  samples.push_back({{GroupNormalize{2}, {{real, {2, 4, 40}}, {real, {4}}, {real, {4}}}, {{real, {2, 4, 40}}}}});
  for (const bool align_corners : {false, true}) {
    samples.push_back({{Bilinear{align_corners}, {{real, {1, 3, 4, 7}}}, {{real, {1, 3, 9, 5}}}}});
  }
  const Type heads{real, {5, 3, 32}};
  const Type angles{real, {5, 1, 32}};
  for (const bool interleaved : {false, true}) {
    samples.push_back({.kernel = {Rotary{interleaved}, {heads, angles, angles}, {heads}}, .low = -1, .high = 1});
  }
}

/// Of four experts, one is chosen by no token.
void add_experts(std::vector<Sample>& samples, DType real) {
  for (const DType stored : {real, I4, I8}) {
    Kernel kernel{ExpertMatMul(), {{real, {3, 1, 64}}, {I64, {3, 2}}, {stored, {4, 64, 16}}}, {{real, {3, 2, 16}}}};
    if (stored != real) kernel.inputs.insert(kernel.inputs.end(), 2, {real, {4, stored == I4 ? 2 : 1, 16}});
    const Tensor chosen = Tensor::of<int64_t>({3, 2}, {3, 0, 0, 2, 3, 2});
    samples.push_back({.kernel = kernel, .low = 0, .high = 0.5, .fixed_inputs = {{1, chosen}}});
  }
}

/// The first tokens of a conversation, so that the result does not depend on the layout of a page. It has one key head,
/// and the second page of the pool. With a window its keys are gathered, and without one they may be read in place.
Sample paged_attention(DType real, int32_t window) {
  constexpr int32_t kTokens = 3;
  constexpr int32_t kSize = 16;
  constexpr int32_t kSlots = kPageTokens;
  std::vector<int32_t> new_rows;
  std::vector<int32_t> seen_rows;
  for (const int32_t first_row : {2 * kSlots, 3 * kSlots}) {
    for (int32_t slot = 0; slot < kSlots; ++slot) {
      if (slot < kTokens) new_rows.push_back(first_row + slot);
      seen_rows.push_back(first_row + (slot < kTokens ? slot : 0));
    }
  }
  const Tensor hidden(Bool, {kTokens, kSlots});
  for (int32_t token = 0; token < kTokens; ++token) {
    for (int32_t slot = 0; slot < kSlots; ++slot) {
      const bool is_seen = slot <= token && (window == 0 || slot > token - window);
      hidden.data()[token * kSlots + slot] = is_seen ? std::byte{0} : std::byte{1};
    }
  }

  const Type queries{real, {kTokens, 2, kSize}};
  const Type keys{real, {kTokens, 1, kSize}};
  const PagedAttention op{{.stored = real, .scale = 0.25F, .window = window}, kSize};
  Sample sample{{op, {{U8, {2, CachedHead(real, kSize, kSize).bytes}}}, {queries}}};
  for (const Tensor& indices : {Tensor::of<int32_t>({kTokens, 2}, {0, 1, 0, 2, 0, 3}), Tensor::of<int32_t>({1}, {1}),
                                Tensor::of({2 * int64_t{kTokens}}, new_rows), Tensor::of({2 * kPageTokens}, seen_rows),
                                hidden, Tensor::of<int32_t>({kTokens, 1}, {2, 2, 2})}) {
    sample.fixed_inputs[sample.kernel.inputs.size()] = indices;
    sample.kernel.inputs.push_back({indices.dtype(), shape_of(indices.shape())});
  }
  sample.kernel.inputs.insert(sample.kernel.inputs.end(), {queries, keys, keys});
  return sample;
}

}  // namespace

void add_offload_samples(std::vector<Sample>& samples) {
  add_integer_products(samples);
  for (const DType real : {F16, BF16}) add_tiled(samples, real);
  for (const DType real : {F32, F16, BF16}) {
    add_quantized(samples, real);
    add_fused(samples, real);
    add_experts(samples, real);
    for (const int32_t window : {0, 2}) samples.push_back(paged_attention(real, window));
  }
}

}  // namespace jumar::hal::ascend
