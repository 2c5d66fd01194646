#pragma once

#include "messages/values/constant.hpp"

namespace jumar {

/// The recipe of a constant that ops::dequantize made. Work on constants folds as soon as it is built, so a later pass
/// reads here which integers the floats came from. The scale and the zero point broadcast against `levels`.
struct DequantizedWeights {
  ConstantPtr floats;
  ConstantPtr levels;  // in the order of `floats`
  ConstantPtr scale;
  Dims scale_shape;        // in the rank of `floats`
  ConstantPtr zero_point;  // null for 0; it has one element, or as many as `scale`

  Tensor operator()() const { return floats->take(); }
};

}  // namespace jumar
