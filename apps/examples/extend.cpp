// A custom operator, a custom engine and a stream pass.

#include <algorithm>
#include <cmath>
#include <iostream>

#include <jumar/engine.hpp>
#include <jumar/session.hpp>

constexpr auto kModel = R"(
  <ir_version: 10, opset_import: ["": 21, "com.example": 1]>
  example (float[N] x) => (float[N] y) {
    [root] r = com.example.CubeRoot(x)
    [wave] s = Sin(x)
    [sum]  y = Add(r, s)
  })";

jumar::CustomOperator cube_root() {
  return {
      .domain = "com.example",
      .op_type = "CubeRoot",
      .infer = [](std::span<const jumar::TensorType> inputs,
                  const jumar::Attributes&) { return std::vector{inputs[0]}; },
      .run =
          [](std::span<const jumar::Tensor> inputs, const jumar::Attributes&, std::span<jumar::Tensor> outputs) {
            std::ranges::transform(inputs[0].values<float>(), outputs[0].values<float>().begin(), cbrtf);
          },
  };
}

// Rank 0 puts it before the built-in engines.
jumar::Engine trigonometry_engine() {
  return {
      .name = "trigonometry",
      .rank = 0,
      .refusal =
          [](const jumar::Operation& operation) { return operation.primitive == "Sin" ? "" : "it takes only Sin"; },
  };
}

jumar::StreamPass isolate_trigonometry() {
  const auto run = [](jumar::StreamEditor& schedule) {
    for (int task = 0; task < schedule.size(); ++task) {
      if (schedule.engine(task) == "trigonometry") schedule.set_stream(task, schedule.new_stream());
    }
  };
  return {.name = "isolate-trigonometry", .run = run};
}

int main() {
  jumar::SessionOptions options;
  options.devices = {"sim:910b2"};
  options.extensions = {.engines = {trigonometry_engine()}, .stream_passes = {isolate_trigonometry()}};
  options.graph.compile.host_shape_arithmetic = false;  // or so few elements would stay on the host
  jumar::Session session(options);

  const jumar::GraphHandle graph =
      session.add("example", jumar::Model::from_text(kModel, {.operators = {cube_root()}}));
  const jumar::Outputs outputs = graph.run({{"x", jumar::Tensor::of<float>({2}, {8, 27})}});
  for (const float value : outputs[0].tensor.values<float>()) std::cout << value << '\n';

  const jumar::GraphSummary summary = graph.summary();
  for (const std::vector<std::string>& nodes : summary.variants[0].stream_nodes) {
    std::cout << "stream:";
    for (const std::string& node : nodes) std::cout << ' ' << node;
    std::cout << '\n';
  }
}
