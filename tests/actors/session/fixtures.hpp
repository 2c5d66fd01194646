#pragma once

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <condition_variable>
#include <jumar/session.hpp>
#include <mutex>

#include "tests/support/basics.hpp"

namespace jumar::testing {

using Floats = std::vector<float>;

inline Model model_of(const std::string& graph, const LoadOptions& options = {}) {
  return Model::from_text(R"(<ir_version: 10, opset_import: ["": 21, "test": 1, "jumar": 1]> )" + graph, options);
}

/// One of the scenarios' models.
inline Model model_named(const std::string& name) {
  return Model::from_file(JUMAR_TESTS_DIR "/scenarios/models/" + name + ".onnxtxt");
}

inline Tensor row(const Floats& values) { return Tensor::of({static_cast<int64_t>(values.size())}, values); }
inline Tensor scalar(int64_t value) { return Tensor::of<int64_t>({}, {value}); }

inline Floats floats_in(const Value& value) {
  const std::span<const float> values = value.tensor.values<const float>();
  return {values.begin(), values.end()};
}
inline Floats first(const Outputs& outputs) { return floats_in(outputs.at(0)); }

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

}  // namespace jumar::testing
