#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "inputs.hpp"
#include "outputs.hpp"
#include "page.hpp"
#include "plan.hpp"
#include "settings.hpp"

namespace jumar::cli {
namespace {

// The two branches can overlap on different engines, and NonZero makes the later shapes depend on data.
constexpr std::string_view kModel = R"(
  <ir_version: 10, opset_import: ["": 21]>
  demo (float[256, 256] readings, float[256, 256] weights) => (int64[N] rows, float[N] scores)
  <int64[1] last = {1}, int64[1] first = {0}, float threshold = {1.25}> {
    [project]  projected = MatMul(readings, weights)
    [size]     size = Abs(readings)
    [gate]     gate = Sigmoid(size)
    [level]    level = ReduceMean(gate, last)
    [rectify]  features = Relu(projected)
    [weigh]    weighted = Mul(features, level)
    [score]    score = ReduceMean<keepdims = 0>(weighted, last)
    [compare]  high = Greater(score, threshold)
    [find]     found = NonZero(high)
    [flatten]  rows = Squeeze(found, first)
    [pick]     picked = Gather(score, rows)
    [rank]     scores = Softmax(picked)
  })";

}  // namespace

int demo(const Arguments& arguments) {
  SessionOptions defaults;
  defaults.devices = {"sim:910b2"};
  defaults.graph.compile.streams = "per-engine";
  const SessionOptions options = session_options(arguments.session, defaults);
  const OpenModel open("demo", Model::from_text(kModel), options);
  const Inputs inputs = gather_inputs(open.graph, arguments);
  const Outputs outputs = open.graph.run(inputs);
  Json plan = plan_of(open.graph, inputs, options);
  if (!arguments.html_file.empty()) write_page(arguments.html_file, plan);

  if (arguments.json) {
    plan["outputs"] = summarise_outputs(open.graph.outputs(), outputs);
    print_json(plan);
    return 0;
  }
  print(fmt::format("This model scores 256 rows of readings and keeps those above a threshold. It ran on {}.\n",
                    fmt::join(options.devices, ", ")));
  print_outputs(open.graph.outputs(), outputs);
  print("");
  print_plan(plan);
  print("\nFor a model of your own: jumar run MODEL.onnx");
  return 0;
}

}  // namespace jumar::cli
