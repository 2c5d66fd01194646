#pragma once

#include <yaml-cpp/node/node.h>

#include <jumar/options.hpp>

namespace jumar::actors {

void read_options(const YAML::Node& node, SessionOptions& options);
void read_options(const YAML::Node& node, GraphOptions& options);

}  // namespace jumar::actors
