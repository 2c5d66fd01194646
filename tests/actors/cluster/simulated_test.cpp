#include <fmt/format.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <jumar/graph_builder.hpp>
#include <jumar/simulation.hpp>

#include "tests/support/traced.hpp"

using namespace jumar;
using namespace jumar::testing;
using Catch::Matchers::ContainsSubstring;

namespace {

constexpr int64_t kWidth = 256;
constexpr uint64_t kLayerBytes = kWidth * kWidth * sizeof(float);

Model layers(int count) {
  GraphBuilder builder("layers");
  std::string value = builder.input("x", DType::F32, {"N", kWidth});
  for (int layer = 0; layer < count; ++layer) {
    value = builder.add("MatMul", {value, builder.constant(wavy({kWidth, kWidth}, layer))});
    value = builder.add("Tanh", {value});
  }
  builder.output(value);
  return builder.build();
}

std::vector<std::string> names(int count) {
  std::vector<std::string> result;
  for (int node = 0; node < count; ++node) result.push_back(fmt::format("n{}", node));
  return result;
}

Tensor run_alone(const Model& model, const Tensor& input) {
  Simulation alone(0);
  return alone.session().add("g", model).run({input})[0].tensor;
}

Model summed_product() {
  return Model::from_text(R"(<ir_version: 10, opset_import: ["": 21, "jumar": 1]>
    g (float[1, 1] x, float[1, 2] w) => (float[1, 2] y, float[2, 1] all) {
      part = MatMul(x, w)
      sum = jumar.AllReduce<ranks = 2>(part)
      all = jumar.AllGather<ranks = 2>(x)
      y = Neg(sum) })");
}

}  // namespace

TEST_CASE("a weight travels to a node once, whichever graph needs it") {
  Simulation simulation(1, {.nodes = names(2)});
  simulation.session().add("short", layers(2)).load();
  const uint64_t first = simulation.traffic().bytes;
  CHECK((first > 4 * kLayerBytes && first < 4.1 * kLayerBytes));
  simulation.session().add("long", layers(3)).load();
  CHECK(simulation.traffic().bytes - first < 2.1 * kLayerBytes);
  simulation.finish();
}

TEST_CASE("a model runs on two devices that each hold 60% of it") {
  const Model model = layers(10);
  const Tensor input = wavy({2, kWidth});
  const Tensor expected = run_alone(model, input);
  for (const SessionOptions& where : {SessionOptions{.devices = {"sim", "sim"}}, SessionOptions{.nodes = names(2)}}) {
    SessionOptions options = where;
    options.device_memory = 6 * kLayerBytes;
    Simulation simulation(2, options);
    CHECK(simulation.session().add("g", model).run({input})[0].tensor == expected);
    CHECK_THROWS_WITH(simulation.session().add("huge", layers(13)).run({input}),
                      ContainsSubstring("cannot be cut to fit 2 devices"));
    simulation.finish();
  }
}

TEST_CASE("activations go from node to node, not by way of the client") {
  Simulation simulation(3, {.nodes = names(3), .distribute = "pipeline"});
  const GraphHandle graph = simulation.session().add("g", layers(6));
  const Tensor input = wavy({16, kWidth});
  CHECK(graph.run({input})[0].tensor == run_alone(layers(6), input));
  const uint64_t before = simulation.traffic().bytes;
  graph.run({input});
  const uint64_t bytes = simulation.traffic().bytes - before;
  CHECK((bytes > 4 * input.byte_size() && bytes < 4.5 * input.byte_size()));
  simulation.finish();
}

TEST_CASE("collectives work between nodes, and fail together") {
  for (uint64_t seed = 0; seed < 10; ++seed) {
    Simulation simulation(seed, {.nodes = names(2)});
    const GraphHandle graph = simulation.session().add("g", summed_product());
    const auto submit = [&](int rank) {
      const float x = rank + 1.0F;
      return graph.submit({Tensor::of<float>({1, 1}, {x}), Tensor::of<float>({1, 2}, {10 * x, 100})}, {.device = rank});
    };
    for (const Request& request : {submit(0), submit(1)}) {
      CHECK(request.get()[0].tensor == Tensor::of<float>({1, 2}, {-50, -300}));
      CHECK(request.get()[1].tensor == Tensor::of<float>({2, 1}, {1, 2}));
    }
    simulation.inject({.kind = Fault::Kind::NodeFreezes, .node = "n1"});
    for (const Request& request : {submit(0), submit(1)})
      CHECK_THROWS_WITH(request.get(), ContainsSubstring("n1 was lost"));
    simulation.finish();
  }
}

TEST_CASE("the inputs of requests that have timed out are not sent") {
  Simulation simulation(5, {.nodes = names(1)});
  const GraphHandle graph = simulation.session().add("g", layers(1));
  graph.load();
  simulation.inject({.kind = Fault::Kind::NodeCutOff, .node = "n0"});
  const uint64_t before = simulation.traffic().bytes;
  const Tensor input = Tensor::zeros(DType::F32, {8192, kWidth});
  for (int i = 0; i < 5; ++i) {
    CHECK_THROWS_WITH(graph.run({input}, {.timeout = std::chrono::milliseconds(10)}), ContainsSubstring("deadline"));
  }
  simulation.clear_faults();
  const Tensor small = wavy({1, kWidth});
  CHECK(graph.run({small})[0].tensor == run_alone(layers(1), small));
  CHECK(simulation.traffic().bytes - before < input.byte_size());
  simulation.finish();
}

TEST_CASE("a ZipMap output of 10,000 rows comes back from a node") {
  constexpr int64_t kRows = 10'000;
  const Model model = Model::from_text(R"(<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>
    g (float[N, 2] x) => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 7]>(x) })");
  Simulation simulation(6, {.nodes = names(1)});
  const Tensor input = wavy({kRows, 2});
  const Value rows = simulation.session().add("g", model).run({input})[0];
  REQUIRE(rows.items.size() == kRows);
  CHECK(rows.items.back().items.at(0).tensor == Tensor::of<int64_t>({2}, {4, 7}));
  CHECK(rows.items.back().items.at(1).tensor.number_at(1) == input.number_at(2 * kRows - 1));
  simulation.finish();
}

TEST_CASE("64 nodes share the work, at two frames a request") {
  const auto measure = [](int nodes) {
    Simulation simulation(4, {.nodes = names(nodes)});
    const GraphHandle graph = simulation.session().add("g", Model::from_text(R"(<ir_version: 10, opset_import: ["": 21]>
      g (float[1] x) => (float y) <int64[2] shape = {128, 128}> {
        a = Expand(x, shape)
        b = MatMul(a, a)
        y = ReduceSum<keepdims = 0>(b) })"));
    graph.load();
    simulation.make_punctual();
    const auto run_all = [&](int count) {
      std::vector<Request> requests;
      for (int i = 0; i < count; ++i) requests.push_back(graph.submit({Tensor::of<float>({1}, {1})}));
      for (const Request& request : requests) REQUIRE(request.get()[0].tensor.number_at(0) == 128 * 128 * 128);
    };
    run_all(nodes);
    const int count = 16 * nodes;
    const auto start = simulation.now();
    const uint64_t frames = simulation.traffic().frames;
    run_all(count);
    const double rate = count / std::chrono::duration<double>(simulation.now() - start).count();
    const double frames_each = static_cast<double>(simulation.traffic().frames - frames) / count;
    fmt::print("{} nodes: {:.0f} requests per modelled second, {:.2f} messages between nodes per request\n", nodes,
               rate, frames_each);
    CHECK(frames_each < 2.1);
    simulation.finish();
    return rate;
  };
  CHECK(measure(64) > 50 * measure(1));
}
