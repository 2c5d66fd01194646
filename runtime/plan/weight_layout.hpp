#pragma once

#include "runtime/plan/place/place.hpp"

namespace jumar {

/// Stores a product's constant weights in tiles, where the device would otherwise convert them at each call. The
/// product becomes a Layer, if it is not one yet.
PlacedGraph lay_out_weights(PlacedGraph placed, const Planning& planning);

}  // namespace jumar
