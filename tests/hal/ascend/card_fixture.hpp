#pragma once

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <filesystem>
#include <mutex>
#include <nlohmann/json.hpp>

#include <jumar/session.hpp>

#include "hal/cpu/kernel.hpp"
#include "tests/actors/session/fixtures.hpp"
#include "tests/hal/ascend/standin/machine.hpp"
#include "tests/support/hand_plan.hpp"

namespace jumar::testing {

inline Tensor wavy_halves(const Dims& shape) {
  const Tensor wide = wavy(shape);
  return hal::cpu::run_once({Cast(), {floats(shape_of(shape))}, {{DType::F16, shape_of(shape)}}}, {{Value(wide)}})[0]
      .tensor;
}

/// As model_of, at the first opset that has RMSNormalization and RotaryEmbedding.
inline Model opset_23_model_of(const std::string& graph) {
  return Model::from_text(R"(<ir_version: 11, opset_import: ["": 23, "com.microsoft": 1]> )" + graph);
}

/// Integers must be equal, and floats equal within the rounding of their type.
inline void expect_same(const std::vector<Value>& results, const std::vector<Value>& expected) {
  REQUIRE(results.size() == expected.size());
  for (size_t output = 0; output < results.size(); ++output) {
    const Tensor& got = results[output].tensor;
    const Tensor& wanted = expected[output].tensor;
    REQUIRE(got.describe() == wanted.describe());
    const double tolerance = bits_of(got.dtype()) == 16 ? 1e-2 : 1e-4;
    for (int64_t i = 0; i < got.size(); ++i) {
      const double a = got.number_at(i);
      const double b = wanted.number_at(i);
      const bool close = a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= tolerance * (1 + std::abs(b));
      if (is_float(got.dtype()) ? close : got.integer_at(i) == wanted.integer_at(i)) continue;
      FAIL("element " << i << " of output " << output << " is " << a << ", not " << b);
    }
  }
}

/// While it lives, the stand-in is a sound card of which Jumar has checked nothing yet.
class FreshCard {
 public:
  explicit FreshCard(const std::string& soc = "Ascend910B2") : outer_home_(std::getenv("XDG_CACHE_HOME")) {
    static const std::filesystem::path root = outer_home_;
    static int cards = 0;
    cache_home_ = root / std::to_string(++cards);
    setenv("XDG_CACHE_HOME", cache_home_.c_str(), 1);
    standin::set_soc(soc);
  }
  FreshCard(const FreshCard&) = delete;
  ~FreshCard() {
    setenv("XDG_CACHE_HOME", outer_home_.c_str(), 1);
    standin::set_soc("Ascend910B2");
    standin::repair();
  }

  const std::filesystem::path& cache_home() const { return cache_home_; }
  const std::vector<std::string>& warnings() const { return warnings_; }

  SessionOptions options() const {
    SessionOptions options{.devices = {"ascend"}};
    options.log = [this](LogLevel level, std::string_view line) {
      const std::lock_guard lock(mutex_);
      if (level == LogLevel::Warning) warnings_.emplace_back(line);
    };
    return options;
  }

  /// The card must run all of the graph. Three requests cover an eager launch, a capture and a replay.
  void expect_as_on_host(const std::string& graph, const std::vector<Value>& inputs) const {
    INFO(graph);
    GraphOptions on_card;
    on_card.compile.host_fallback = false;
    Session session(options());
    const GraphHandle handle = session.add("g", opset_23_model_of(graph), on_card);
    const std::vector<Value> expected = run_on_host(graph, inputs);
    for (int round = 0; round < 3; ++round) expect_same(handle.run(inputs), expected);
  }

  /// The result must be right. Returns the reasons for which nodes fell back to the host.
  std::string expect_fallback(const std::string& graph, const std::vector<Value>& inputs) const {
    Session session(options());
    const GraphHandle handle = session.add("g", opset_23_model_of(graph));
    expect_same(handle.run(inputs), run_on_host(graph, inputs));
    return nlohmann::json::parse(handle.explain(inputs))["slices"][0]["fallbacks"].dump();
  }

 private:
  static std::vector<Value> run_on_host(const std::string& graph, const std::vector<Value>& inputs) {
    return Session({.threads = 1}).add("g", opset_23_model_of(graph)).run(inputs);
  }

  std::string outer_home_;
  std::filesystem::path cache_home_;
  mutable std::mutex mutex_;
  mutable std::vector<std::string> warnings_;
};

}  // namespace jumar::testing
