#pragma once

#include <jumar/session.hpp>

#include "console.hpp"

// Work that an NPU's plan leaves to the host.

namespace jumar::cli {

/// Prints the fall-backs of an explained plan by reason, the costliest first. It prints nothing if there are none.
void print_fallbacks(const Json& plan);
/// Writes one line to standard error if fall-backs take much of the modelled time of the graph's plans.
void warn_of_heavy_fallbacks(const GraphHandle& graph, const SessionOptions& options);

}  // namespace jumar::cli
