#include <algorithm>

#include "hal/ascend/operators/lowering.hpp"
#include "messages/plan/tiled_weights.hpp"

// CANN's products take a bias, but no residual or activation. So a large layer runs in bands of rows or images, and
// each band's sums are still in the L2 cache when the calls after the product read them.

namespace jumar::hal::ascend {
namespace {

constexpr int kData = 0;
constexpr int kWeights = 1;
constexpr int kBias = 2;
/// A 310P converts the layout of a matmul's operands unless its rows are a multiple of this.
constexpr int64_t kRowStep = 16;

bool is_matmul(const Layer& layer) { return std::holds_alternative<MatMul>(layer.product); }

AclTensor weights_of(Lowering& to, const Layer& layer) {
  const Kernel& kernel = to.kernel();
  const Type& type = kernel.inputs[kWeights];
  if (!are_tiled(layer, type)) return to.in(kWeights);
  to.require(is_float(type.dtype) && bits_of(type.dtype) == 16, "it with tiled weights of this type");
  // CheckConv2dWithWeightFZ, in ops-nn's conv/convolution_forward/op_host/op_api/aclnn_convolution.cpp
  to.require(is_matmul(layer) || to.is_310(), "it with a tiled filter on this chip");
  const Dims plain = evaluate(untiled_shape(layer, kernel.inputs[kData], type, kernel.outputs[0]));
  AclTensor weights = dense(kWeights, type.dtype, plain, is_matmul(layer) ? Format::FractalNZ : Format::FractalZ);
  weights.storage = evaluate(type.shape);
  return weights;
}

void lower_product(Lowering& to, const Layer& layer) {
  const AclTensor weights = weights_of(to, layer);
  const AclTensor bias = layer.bias ? dense(kBias, to.out().dtype, {element_count(to.in(kBias).shape)}) : AclTensor();
  if (!is_matmul(layer)) return lower_convolution(to, std::get<Conv>(layer.product), weights, bias);
  if (!is_float(to.out().dtype)) return lower_integer_matmul(to, bias);
  to.require(weights.shape[0] > 0, "it over no elements");
  const AclTensor data = as_matrix(to.in(kData));
  const AclTensor result = as_matrix(to.out());
  if (!layer.bias) return to.call("Matmul", data, weights, result, kKeepType);
  const AclScalar one{DType::F32, 1};
  to.call("Addmm", bias, data, weights, one, one, result, kKeepType);
}

/// `type` with `rows` in place of a matrix's leading axes, or of an image's batch.
Type band_of(Type type, const Layer& layer, int64_t rows) {
  if (is_matmul(layer)) type.shape = {0, type.shape.back()};
  type.shape[0] = rows;
  return type;
}

class Bands {
 public:
  Bands(Lowering& to, const Layer& layer)
      : to_(to),
        layer_(layer),
        data_row_(band_of(to.kernel().inputs[kData], layer, 1).bytes().value()),
        result_row_(band_of(result(), layer, 1).bytes().value()) {}

  void lower() {
    const std::span<const Size> shape = result().shape;
    const int64_t rows = product(shape.first(is_matmul(layer_) ? shape.size() - 1 : 1)).value();
    const int64_t band = rows_per_band(rows);
    const Place sums{to_.temporary(DType::U8, {band * result_row_}).operand};
    std::vector<Place> temporaries;
    int64_t first = 0;
    do {  // an empty layer has one band too, which may be refused
      const int64_t count = std::min(band, rows - first);
      const AclProgram product = product_of(count);
      if (first == 0) temporaries = to_.temporaries_for(product);  // no later band is larger
      std::vector<Place> operands = {{kData, first * data_row_}, {kWeights}};
      if (layer_.bias) operands.push_back({kBias});
      operands.push_back(sums);
      to_.include(product, operands, temporaries);
      lower_tail(sums, first, count);
      first += band;
    } while (first < rows);
  }

 private:
  const Type& result() const { return to_.kernel().outputs[0]; }

  /// The bands are as few as the layer's limit allows, and about equal.
  int64_t rows_per_band(int64_t rows) const {
    int64_t bands = 1;
    if (layer_.band_bytes > 0) {
      // The product holds a row of data and its sums. The calls after it hold the sums and a row of the result.
      const int64_t bytes_per_row = std::max<int64_t>(result_row_ + std::max(data_row_, result_row_), 1);
      const int64_t most_rows = std::max<int64_t>(layer_.band_bytes / bytes_per_row, 1);
      bands = std::max<int64_t>((rows + most_rows - 1) / most_rows, 1);
    }
    const int64_t band = (rows + bands - 1) / bands;
    if (!is_matmul(layer_) || band <= kRowStep) return band;
    return std::min(rows, (band + kRowStep - 1) / kRowStep * kRowStep);
  }

  AclProgram product_of(int64_t rows) const {
    Kernel part{Layer{layer_.product, layer_.bias}, to_.kernel().inputs, {band_of(result(), layer_, rows)}};
    part.inputs.resize(layer_.bias ? kBias + 1 : kBias);
    part.inputs[kData] = band_of(part.inputs[kData], layer_, rows);
    return to_.lower_part(part);
  }

  void lower_tail(Place sums, int64_t first, int64_t rows) {
    const Type band = band_of(result(), layer_, rows);
    const int output = to_.out().operand;
    const Place finished{output, first * result_row_};
    if (layer_.residual) {
      const Place residual{output - 1, finished.offset};
      to_.include(to_.lower_part({Binary{BinaryOp::Add}, {band, band}, {band}}),
                  {sums, residual, layer_.activation ? sums : finished}, {});
    }
    if (layer_.activation) {
      const AclProgram activation = to_.lower_part({Unary{*layer_.activation}, {band}, {band}});
      if (first == 0) activation_temporaries_ = to_.temporaries_for(activation);
      to_.include(activation, {sums, finished}, activation_temporaries_);
    }
  }

  Lowering& to_;
  const Layer& layer_;
  int64_t data_row_;    // bytes
  int64_t result_row_;  // bytes
  std::vector<Place> activation_temporaries_;
};

}  // namespace

void lower(Lowering& to, const MatMul& /*matmul*/) {
  if (!is_float(to.in(0).dtype)) return lower_integer_matmul(to);
  to.require(to.out().shape.size() <= kMaxMatmulRank && !is_empty(to.in(0)), "it past rank 6 or over no elements");
  to.call("Matmul", to.in(0), to.in(1), to.out(), kKeepType);
}

void lower(Lowering& to, const Layer& layer) {
  if (layer.residual || layer.activation) {
    Bands(to, layer).lower();
  } else {
    lower_product(to, layer);
  }
}

}  // namespace jumar::hal::ascend
