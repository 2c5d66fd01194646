#pragma once

#include "runtime/slice/slice.hpp"

namespace jumar {

/// `graph` with its key.
Region region_of(std::shared_ptr<const frontend::SourceGraph> graph);

}  // namespace jumar
