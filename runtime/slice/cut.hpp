#pragma once

#include "runtime/slice/tracer.hpp"

namespace jumar {

struct Cut {
  std::vector<Var> outputs;  // of the slice
  Routing routing;
};

/// Separates the nodes that `tracer` lowered from those that it deferred. Each connected group of deferred nodes
/// becomes a region.
/// `outputs` are the traced region's, and `inputs` is how many it takes.
Cut cut(const Tracer& tracer, const Tracer::Ids& outputs, int inputs);

}  // namespace jumar
