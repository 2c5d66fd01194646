#include "hal/ascend/model/layouts.hpp"

#include <algorithm>

#include "messages/plan/tiled_weights.hpp"

// The rules for products are those of SetMmSupportFormat, in ops-nn's matmul/common/op_host/op_api/matmul_util.cpp.

namespace jumar::hal::ascend {
namespace {

/// A product of [rows, depth] by [depth, columns].
struct Product {
  DType dtype;
  int64_t rows;
  int64_t depth;
  int64_t columns;
  bool has_tiled_weights = false;
};

struct Conversions {
  bool data = false;
  bool weights = false;
  bool result = false;
};

bool is_aligned(int64_t size) { return size % kWeightTileEdge == 0; }

/// Whether the cube converts the operands itself as it loads them, which costs no kernel.
bool reads_plain_matrices(const Chip& chip, const Product& product) {
  if (chip.is_310()) return is_aligned(product.rows) && is_aligned(product.depth) && is_aligned(product.columns);
  if (bits_of(product.dtype) != 16 || product.depth == 1) return true;

  // IsNdToNzOnTheFly
  constexpr int64_t kLongestRow = 65535;
  constexpr int64_t kShortestUnalignedRow = 128;
  if (std::max(product.rows, product.columns) * product.depth <= kLongestRow) return true;

  // IsSplitKThenForbiddenNd2Nz
  constexpr int64_t kShortestSplitDepth = 15000;
  constexpr int64_t kBlockEdge = 128;
  const int64_t blocks = (product.rows / kBlockEdge) * (product.columns / kBlockEdge);
  if (product.depth >= kShortestSplitDepth && blocks < chip.timing.cube_cores / 2) return true;

  const auto can_load = [](int64_t row) { return row < kShortestUnalignedRow ? is_aligned(row) : row <= kLongestRow; };
  return can_load(product.depth) && can_load(product.columns);
}

Conversions conversions_of(const Chip& chip, const Product& product) {
  if (reads_plain_matrices(chip, product)) return {};
  if (!product.has_tiled_weights) return {.data = true, .weights = true, .result = !is_aligned(product.columns)};
  if (chip.is_310()) return {.data = true, .result = !is_aligned(product.depth) || !is_aligned(product.columns)};
  return {.data = is_aligned(product.columns)};
}

/// `tensors` end with the data, the weights and the result.
std::vector<const AclTensor*> converted_in_product(const Chip& chip, std::span<const AclTensor* const> tensors) {
  const AclTensor* data = tensors.end()[-3];
  const AclTensor* weights = tensors.end()[-2];
  const AclTensor* result = tensors.back();
  // A 910B's batched product has rules of its own, and is taken to read plain matrices.
  const bool is_batched = !weights->is_tiled() && weights->shape.size() > 2;
  if (is_batched && !chip.is_310()) return {};
  const std::span<const int64_t> shape = data->shape;
  const int64_t rows = is_batched ? shape.end()[-2] : element_count(shape.first(shape.size() - 1));
  const Conversions conversions =
      conversions_of(chip, {data->dtype, rows, shape.back(), weights->shape.back(), weights->is_tiled()});

  std::vector<const AclTensor*> converted;
  if (conversions.data) converted.push_back(data);
  if (conversions.weights) converted.push_back(weights);
  if (conversions.result) converted.push_back(result);
  return converted;
}

}  // namespace

std::vector<const AclTensor*> converted_tensors(const Chip& chip, const AclCall& call) {
  if (!chip.timing.converts_layouts) return {};
  std::vector<const AclTensor*> tensors = call.tensors();
  if (call.name == "aclnnMatmul" || call.name == "aclnnAddmm") return converted_in_product(chip, tensors);
  // Convolutions and pools convert each image and each plain filter, on every chip.
  std::erase_if(tensors, [](const AclTensor* tensor) { return tensor->format == Format::ND || tensor->is_tiled(); });
  return tensors;
}

bool wants_tiled_weights(const Chip& chip, const Kernel& layer) {
  const Type& weights = layer.inputs[1];
  const Dims shape = evaluate(weights.shape);
  const bool is_16_bit_float = is_float(weights.dtype) && bits_of(weights.dtype) == 16;
  if (!chip.timing.converts_layouts || !is_16_bit_float || element_count(shape) == 0) return false;
  if (const auto* conv = std::get_if<Conv>(&std::get<Layer>(layer.op).product)) {
    // The tiles of a filter in groups would be mostly zeros.
    return chip.is_310() && shape.size() == 4 && conv->groups == 1 && !conv->transposed;
  }
  // CANN takes no tiled matrix of one row or column. One row of data stands for any number that is not aligned.
  if (shape.size() != 2 || shape[0] == 1 || shape[1] == 1) return false;
  return conversions_of(chip, {.dtype = weights.dtype, .rows = 1, .depth = shape[0], .columns = shape[1]}).weights;
}

}  // namespace jumar::hal::ascend
