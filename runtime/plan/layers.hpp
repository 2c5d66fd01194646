#pragma once

#include "runtime/plan/place/place.hpp"

namespace jumar {

/// Joins each product on an NPU's cube with the vector work after it: always with its bias, and with a residual and an
/// activation where running them in bands that fit the L2 cache has the lower modelled time. It then lays out
/// the products' weights, as lay_out_weights() does.
PlacedGraph form_layers(PlacedGraph placed, const Planning& planning);

}  // namespace jumar
