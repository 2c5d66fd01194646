#pragma once

#include <span>
#include <string>
#include <utility>

#include <jumar/session.hpp>

#include "arguments.hpp"

namespace jumar::cli {

/// Splits "NAME=VALUE" at its first equals sign. `form` is shown if it has none.
std::pair<std::string, std::string> split_assignment(const std::string& text, const char* form);

/// Sets options as an options file would, from "KEY=VALUE" pairs.
void apply_settings(std::span<const std::string> settings, SessionOptions& options);
SessionOptions session_options(const SessionFlags& flags, SessionOptions defaults = {});
LoadOptions load_options(const SessionFlags& flags);

/// A session writes its trace as it ends, when it can only warn of a failure. This throws if any session did.
void check_trace_written();

/// A session that holds one model.
struct OpenModel {
  OpenModel(const std::string& id, const Model& model, SessionOptions options);
  OpenModel(const Arguments& arguments, SessionOptions options);

  Session session;
  GraphHandle graph;
};

}  // namespace jumar::cli
