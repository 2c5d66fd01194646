#pragma once

#include <jumar/session.hpp>

#include "arguments.hpp"

namespace jumar::cli {

/// Reads the inputs that have files. Generates the rest from the seed, and says so on standard error.
Inputs gather_inputs(const GraphHandle& graph, const Arguments& arguments);

}  // namespace jumar::cli
