#pragma once

#include "runtime/plan/place/place.hpp"

namespace jumar {

/// Runs the `offload` pass, which may make work for `engines` where the user's options allow it.
Graph offload_to_device(Graph graph, const std::vector<int>& engines, const Planning& planning);

}  // namespace jumar
