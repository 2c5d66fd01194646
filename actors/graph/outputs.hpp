#pragma once

#include "actors/graph/graph_context.hpp"

// The last work on a request that has succeeded: the copies that its outputs need before the caller may have them.

namespace jumar::actors {

/// Starts to copy each output that no plan wrote straight to the caller's buffer, and each variable that shares its
/// bytes with an output that the caller could write to. Returns false if nothing needs copying. Throws if an output
/// does not fit its buffer.
bool start_output_copies(const GraphContext& graph, GraphRequest& request);

/// Takes the result of those copies.
void outputs_copied(GraphRequest& request, Values outputs);

/// Makes the caller's buffers, which are filled by now, the request's outputs.
void return_buffers(GraphRequest& request);

}  // namespace jumar::actors
