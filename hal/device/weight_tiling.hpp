#pragma once

#include "hal/device/profile.hpp"

namespace jumar::hal {

/// A DeviceModel that also derives from this can get layers whose constant weights are tiled, as
/// messages/plan/tiled_weights.hpp describes.
class WeightTiling {
 public:
  virtual ~WeightTiling() = default;

  /// `layer` is a bound Layer with plain weights. The answer must not depend on the number of rows or images, so that
  /// all plans of a model share one copy of the weights.
  virtual bool wants_tiled_weights(const Kernel& layer) const = 0;
};

/// Null for the host, and for a back end that takes only plain weights.
inline const WeightTiling* weight_tiling_of(const Profile& profile) {
  return dynamic_cast<const WeightTiling*>(profile.model.get());
}

}  // namespace jumar::hal
