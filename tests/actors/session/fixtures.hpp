#pragma once

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <condition_variable>
#include <filesystem>
#include <fstream>
#include <jumar/session.hpp>
#include <mutex>

namespace jumar::testing {

using Floats = std::vector<float>;

inline Model model_of(const std::string& graph, const LoadOptions& options = {}) {
  return Model::from_text(R"(<ir_version: 10, opset_import: ["": 21, "test": 1]> )" + graph, options);
}

/// One of the scenarios' models.
inline Model model_named(const std::string& name) {
  std::ifstream file(JUMAR_TESTS_DIR "/scenarios/models/" + name + ".onnxtxt");
  return Model::from_text(std::string(std::istreambuf_iterator<char>(file), {}));
}

inline Tensor row(const Floats& values) { return Tensor::of({static_cast<int64_t>(values.size())}, values); }
inline Tensor scalar(int64_t value) { return Tensor::of<int64_t>({}, {value}); }

inline Floats floats_in(const Value& value) {
  const std::span<const float> values = value.tensor.values<const float>();
  return {values.begin(), values.end()};
}
inline Floats first(const Outputs& outputs) { return floats_in(outputs.at(0)); }

/// What `call` throws, as "code: message"; "ok" if nothing.
inline std::string failure_of(const std::function<void()>& call) {
  try {
    call();
    return "ok";
  } catch (const Error& error) {
    return std::string(name_of(error.code())) + ": " + error.what();
  }
}
inline std::string code_of(const std::function<void()>& call) {
  const std::string failure = failure_of(call);
  return failure.substr(0, failure.find(':'));
}
inline bool contains(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

/// Lets threads wait until a count is reached.
class Tally {
 public:
  void add() {
    const std::lock_guard lock(mutex_);
    ++count_;
    changed_.notify_all();
  }
  /// False if that takes so long that something must be stuck.
  bool reaches(int count) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, std::chrono::seconds(60), [&] { return count_ >= count; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  int count_ = 0;
};

/// `test.Meet`, which copies its input after calling `visit`.
inline LoadOptions with_meet(std::function<void()> visit) {
  CustomOperator meet{.domain = "test", .op_type = "Meet", .version = "1"};
  meet.infer = [](std::span<const TensorType> inputs, const Attributes&) { return std::vector{inputs[0]}; };
  meet.run = [visit = std::move(visit)](std::span<const Tensor> inputs, const Attributes&, std::span<Tensor> outputs) {
    visit();
    std::copy_n(inputs[0].data(), inputs[0].byte_size(), outputs[0].data());
  };
  return {.operators = {meet}};
}

struct TemporaryFolder {
  TemporaryFolder() { REQUIRE(mkdtemp(path.data()) != nullptr); }
  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder() { std::filesystem::remove_all(path); }

  std::string path = std::filesystem::temp_directory_path() / "jumar-test-XXXXXX";
};

}  // namespace jumar::testing
