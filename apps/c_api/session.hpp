#pragma once

#include <jumar/session.hpp>

#include "table.hpp"

/// A Jumar session with one graph.
struct OrtSession {
  jumar::Session session;
  jumar::GraphHandle graph;
  std::vector<jumar::ValueInfo> inputs;        // those that every run must bring
  std::vector<jumar::ValueInfo> initializers;  // the inputs with defaults
  std::vector<jumar::ValueInfo> outputs;
  std::vector<std::string> output_names;
};
