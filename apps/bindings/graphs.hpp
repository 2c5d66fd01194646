#pragma once

#include <span>
#include <string>
#include <string_view>

#include <jumar/session.hpp>

namespace jumar::bindings {

/// Compiles and loads the graph if its model already tells what every request will look like. A failure is left for
/// the first request to report.
void load_if_fixed(const GraphHandle& graph);

/// The position of `name` in `outputs`. The error for an unknown name lists the right ones.
size_t output_index(std::span<const std::string> outputs, std::string_view name);

}  // namespace jumar::bindings
