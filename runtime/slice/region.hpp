#pragma once

#include "runtime/slice/slice.hpp"

namespace jumar {

/// Makes a region of `graph`, keyed by a digest of its content.
Region region_of(std::shared_ptr<const frontend::SourceGraph> graph);

}  // namespace jumar
