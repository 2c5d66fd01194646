#pragma once

#include "console.hpp"

namespace jumar::cli {

/// Prints the JSON of GraphHandle::explain as a table of tasks for each slice.
void print_plan(const Json& plan);

}  // namespace jumar::cli
