#pragma once

#include <string>

#include "console.hpp"

namespace jumar::cli {

/// Writes what plan_of gives as one self-contained HTML page.
void write_page(const std::string& path, Json plan);

}  // namespace jumar::cli
