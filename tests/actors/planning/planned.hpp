#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <nlohmann/json.hpp>

#include <jumar/engine.hpp>
#include <jumar/session.hpp>

namespace jumar::testing {

using Catch::Matchers::ContainsSubstring;

/// a -> b -> join and c -> d -> join, with matrix and vector work in each branch.
constexpr const char* kTwoBranches = R"(
  [a] va = MatMul(x, x)
  [b] vb = Sin(va)
  [c] vc = Cos(x)
  [d] vd = MatMul(vc, x)
  [join] y = Add(vb, vd))";

/// The first slice of `jumar explain`.
struct Planned {
  nlohmann::json json;

  /// The last task that works for an ONNX node.
  nlohmann::json task(const std::string& node) const {
    nlohmann::json found;
    for (const nlohmann::json& task : json["tasks"]) {
      for (const nlohmann::json& name : task["nodes"]) found = name == node ? task : found;
    }
    REQUIRE(found.is_object());
    return found;
  }
  std::string engine(const std::string& node) const { return task(node)["engine"]; }
  int stream(const std::string& node) const { return task(node)["stream"]; }
  int streams() const { return json["streams"]; }
};

/// Plans and runs graphs from a 16 x 16 matrix `x` to another, `y`, on a strict simulator.
struct Bench {
  explicit Bench(const std::string& device = "sim:910b2") {
    session.devices = {device};
    session.threads = 1;
    session.strict = true;
  }

  /// It also checks that the result is the one that the host gives with default options.
  Planned plan(const std::string& nodes = kTwoBranches) const {
    const Model model = Model::from_text(
        R"(<ir_version: 10, opset_import: ["": 21, "jumar": 1]> g (float[16, 16] x) => (float[16, 16] y) {)" + nodes +
        "}");
    const Tensor x(DType::F32, {16, 16});
    for (int i = 0; i < x.size(); ++i) x.values<float>()[i] = std::sin(1.7F * i) / 4;
    Session planned(session);
    const GraphHandle graph = planned.add("g", model);
    const Tensor result = graph.run({x})[0].tensor;
    const Tensor expected = Session({.threads = 1}).add("g", model).run({x})[0].tensor;
    int wrong = 0;
    for (int i = 0; i < x.size(); ++i) wrong += !(std::abs(result.number_at(i) - expected.number_at(i)) <= tolerance);
    CHECK(wrong == 0);
    return {nlohmann::json::parse(graph.explain({x}))["slices"][0]};
  }

  /// Registers an engine that takes every `primitive` ahead of the built-in ones.
  Engine& add_engine(const std::string& name, const std::string& primitive) {
    const auto refusal = [primitive](const Operation& op) {
      return op.primitive == primitive ? "" : "only " + primitive;
    };
    return session.extensions.engines.emplace_back(Engine{.name = name, .refusal = refusal});
  }

  SessionOptions session;
  CompileOptions& options = session.graph.compile;
  double tolerance = 1e-4;
};

}  // namespace jumar::testing
