#pragma once

#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <filesystem>
#include <fstream>
#include <functional>

#include "runtime/onnx/model_state.hpp"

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

/// A new folder that goes with the object.
class Folder {
 public:
  Folder() { REQUIRE(mkdtemp(root_.data()) != nullptr); }
  Folder(const Folder&) = delete;
  ~Folder() { std::filesystem::remove_all(root_); }

  /// Makes the folders that lead to it.
  std::string path(const std::string& name) const {
    const std::filesystem::path path = root_ + "/" + name;
    std::filesystem::create_directories(path.parent_path());
    return path;
  }

  std::string write(const std::string& name, const std::string& contents) const {
    std::ofstream(path(name), std::ios::binary) << contents;
    return path(name);
  }

 private:
  std::string root_ = std::filesystem::temp_directory_path() / "jumar-XXXXXX";
};

}  // namespace jumar::testing
