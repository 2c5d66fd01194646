#pragma once

#include "messages/plan/op.hpp"

// A Layer's weights may be stored in the tiles of 16 by 16 elements that an NPU's matrix unit reads, so that no call
// has to convert them. Tiled weights have two more axes than plain ones, and are padded with zeros.
//
//   A matmul's [K, N]              become [N / 16, K / 16, 16 of K, 16 of N].        CANN calls this FRACTAL_NZ.
//   A convolution's [M, C, H, W]   become [C / 16, H, W, M / 16, 16 of M, 16 of C].  CANN calls this FRACTAL_Z.
//
// The convolution has one group, and is not transposed.

namespace jumar {

constexpr int64_t kWeightTileEdge = 16;

/// `plain` is the shape of a matrix, or of a filter with two spatial axes.
Dims tiled_shape(const Dims& plain);
/// The elements of `plain` are at least a byte wide.
Tensor tile_weights(const Tensor& plain);

/// `weights` is the layer's second input.
bool are_tiled(const Layer& layer, const Type& weights);
/// The shape that a layer's tiled weights had before they were tiled.
Shape untiled_shape(const Layer& layer, const Type& data, const Type& weights, const Type& result);

}  // namespace jumar
