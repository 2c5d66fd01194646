#include "messages/plan/tiled_weights.hpp"

#include <algorithm>
#include <cstring>

namespace jumar {
namespace {

constexpr int64_t kEdge = kWeightTileEdge;
constexpr int kTiledMatrixRank = 4;
constexpr int kTiledFilterRank = 6;

int64_t tiles_over(int64_t size) { return (size + kEdge - 1) / kEdge; }

void tile_matrix(const Tensor& plain, const Tensor& tiled) {
  const int64_t width = bits_of(plain.dtype()) / 8;
  const int64_t depth = plain.shape()[0];
  const int64_t columns = plain.shape()[1];
  const int64_t padded_depth = tiles_over(depth) * kEdge;
  for (int64_t row = 0; row < depth; ++row) {
    for (int64_t column = 0; column < columns; column += kEdge) {
      const int64_t to = column * padded_depth + row * kEdge;
      const int64_t from = row * columns + column;
      std::memcpy(tiled.data() + to * width, plain.data() + from * width, std::min(kEdge, columns - column) * width);
    }
  }
}

void tile_filter(const Tensor& plain, const Tensor& tiled) {
  const int64_t width = bits_of(plain.dtype()) / 8;
  const int64_t filters = plain.shape()[0];
  const int64_t channels = plain.shape()[1];
  const int64_t taps = plain.shape()[2] * plain.shape()[3];
  const int64_t padded_filters = tiles_over(filters) * kEdge;
  const std::byte* from = plain.data();
  for (int64_t filter = 0; filter < filters; ++filter) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t to = ((channel / kEdge * taps + tap) * padded_filters + filter) * kEdge + channel % kEdge;
        std::memcpy(tiled.data() + to * width, from, width);
        from += width;
      }
    }
  }
}

}  // namespace

Dims tiled_shape(const Dims& plain) {
  if (plain.size() == 2) return {tiles_over(plain[1]), tiles_over(plain[0]), kEdge, kEdge};
  return {tiles_over(plain[1]), plain[2], plain[3], tiles_over(plain[0]), kEdge, kEdge};
}

Tensor tile_weights(const Tensor& plain) {
  Tensor tiled = Tensor::zeros(plain.dtype(), tiled_shape(plain.shape()));
  if (plain.shape().size() == 2) {
    tile_matrix(plain, tiled);
  } else {
    tile_filter(plain, tiled);
  }
  return tiled;
}

bool are_tiled(const Layer& layer, const Type& weights) {
  const auto* conv = std::get_if<Conv>(&layer.product);
  if (conv == nullptr) return weights.rank() == kTiledMatrixRank;
  return conv->window.strides.size() == 2 && weights.rank() == kTiledFilterRank;
}

Shape untiled_shape(const Layer& layer, const Type& data, const Type& weights, const Type& result) {
  if (std::holds_alternative<MatMul>(layer.product)) return {data.shape.back(), result.shape.back()};
  return {result.shape[1], data.shape[1], weights.shape[1], weights.shape[2]};
}

}  // namespace jumar
