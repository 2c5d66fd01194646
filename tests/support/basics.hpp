#pragma once

#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <functional>

#include <jumar/error.hpp>
#include <jumar/tensor.hpp>

// What tests of every layer need.

namespace jumar::testing {

inline Tensor wavy(const Dims& shape, double phase = 0) {
  const Tensor tensor(DType::F32, shape);
  for (float& value : tensor.values<float>()) value = static_cast<float>(std::sin(phase += 1.7));
  return tensor;
}

/// The error that `call` throws, as "code: message", or else "ok".
inline std::string failure_of(const std::function<void()>& call) {
  try {
    call();
    return "ok";
  } catch (const Error& error) {
    return std::string(name_of(error.code())) + ": " + error.what();
  }
}

/// A new folder that goes with the object.
class Folder {
 public:
  Folder() { REQUIRE(mkdtemp(root_.data()) != nullptr); }
  Folder(const Folder&) = delete;
  ~Folder() { std::filesystem::remove_all(root_); }

  const std::string& root() const { return root_; }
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
