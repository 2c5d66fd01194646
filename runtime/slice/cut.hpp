#pragma once

#include "runtime/slice/tracer.hpp"

namespace jumar {

struct Cut {
  std::vector<Var> outputs;  // of the slice
  Routing routing;
};

/// Parts what `tracer` lowered from what it set aside, which becomes one region per connected group.
/// `outputs` are the traced region's, and `inputs` is how many it takes.
Cut cut(const Tracer& tracer, const Tracer::Ids& outputs, int inputs);

}  // namespace jumar
