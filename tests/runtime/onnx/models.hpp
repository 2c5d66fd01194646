#pragma once

#include <catch2/catch_test_macros.hpp>
#include <functional>

#include "runtime/onnx/load/model_state.hpp"
#include "tests/support/basics.hpp"

namespace jumar::testing {

inline std::string with_header(const std::string& graph, int opset = 21) {
  return "<ir_version: 10, opset_import: [\"\": " + std::to_string(opset) + ", \"local\": 1]>\n" + graph;
}

inline Model load(const std::string& graph, const LoadOptions& options = {}) {
  return Model::from_text(with_header(graph), options);
}

/// Checks that `action` throws an Error with this code, whose message holds each of `phrases`.
inline void expect_error(const std::function<void()>& action, ErrorCode code, const std::vector<std::string>& phrases) {
  try {
    action();
  } catch (const Error& error) {
    const std::string message = error.what();
    CAPTURE(message);
    CHECK(name_of(error.code()) == name_of(code));
    for (const std::string& phrase : phrases) CHECK(message.find(phrase) != std::string::npos);
    return;
  }
  FAIL("nothing was thrown; expected " << phrases.at(0));
}

inline ConstantPtr constant_named(const Model& model, const std::string& name) {
  for (const frontend::SourceValue& value : model.state().graph->values) {
    if (value.name == name) return value.constant;
  }
  return nullptr;
}

inline std::span<const std::byte> bytes_of(const std::string& text) { return std::as_bytes(std::span(text)); }

}  // namespace jumar::testing
