#pragma once

#include <jumar/session.hpp>

#include "console.hpp"

namespace jumar::cli {

/// The JSON of GraphHandle::explain for `inputs`, with "model", "device" and each task's "op_types" added.
Json plan_of(const GraphHandle& graph, const Inputs& inputs, const SessionOptions& options, bool run = true);
/// Prints a table of tasks for each slice.
void print_plan(const Json& plan);

}  // namespace jumar::cli
