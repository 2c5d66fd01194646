#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include <jumar/session.hpp>

#include "hal/ascend/operators/acl_program.hpp"
#include "runtime/compile.hpp"
#include "tests/actors/session/fixtures.hpp"
#include "tests/hal/ascend/standin/machine.hpp"
#include "tests/support/hand_plan.hpp"

// Kernels that become many aclnn calls, against the host's results.

using namespace jumar;
using namespace jumar::testing;
using Catch::Matchers::ContainsSubstring;

namespace {

void expect_close(const std::vector<Value>& results, const std::vector<Value>& expected) {
  REQUIRE(results.size() == expected.size());
  for (size_t output = 0; output < results.size(); ++output) {
    const Tensor& result = results[output].tensor;
    REQUIRE(result.shape() == expected[output].tensor.shape());
    int wrong = 0;
    for (int64_t i = 0; i < result.size(); ++i) {
      wrong += !(std::abs(result.number_at(i) - expected[output].tensor.number_at(i)) < 1e-4);
    }
    CHECK(wrong == 0);
  }
}

/// `shapes` are those of the data, the weights, the bias and the result.
void check_layer(Layer layer, const std::array<Dims, 4>& shapes, size_t calls_per_product) {
  std::vector<Value> inputs = {wavy(shapes[0]), wavy(shapes[1])};
  if (layer.bias) inputs.emplace_back(wavy(shapes[2]));
  if (layer.residual) inputs.emplace_back(wavy(shapes[3]));
  HandPlan hand(Side::Device);
  std::vector<int> operands;
  for (const Value& input : inputs) operands.push_back(hand.input(floats(shape_of(input.tensor.shape()))));
  hand.output(hand.kernel("layer", layer, operands, {floats(shape_of(shapes[3]))})[0]);

  const size_t tail = (layer.residual ? 1 : 0) + (layer.activation ? 1 : 0);
  const size_t bands = tail > 0 && layer.band_bytes > 0 ? 3 : 1;
  CHECK(hal::ascend::lower_to_aclnn(hand.plan.kernels[0]).calls.size() == bands * (calls_per_product + tail));
  const auto pool = hal::make_thread_pool(1);
  expect_close(run_on(hal::open_device({.name = "ascend"}, *pool), hand, inputs),
               run_on(hal::open_device({.name = "sim:910b2", .expand = expand_for_host}, *pool), hand, inputs));
}

GraphOptions without_fallback() {
  GraphOptions options;
  options.compile.host_fallback = false;
  return options;
}

/// Three requests of each size, so that one is captured and one replayed.
void check_on_devices(const std::string& graph, const std::vector<std::vector<Value>>& requests) {
  Session host({.threads = 1});
  const GraphHandle reference = host.add("g", model_of(graph));
  for (const char* device : {"ascend", "sim:910b2"}) {
    Session session({.devices = {device}});
    const GraphHandle handle = session.add("g", model_of(graph), without_fallback());
    for (const std::vector<Value>& inputs : requests) {
      for (int round = 0; round < 3; ++round) expect_close(handle.run(inputs), reference.run(inputs));
    }
  }
}

}  // namespace

TEST_CASE("a layer gives the same result whole and in bands, the last of which is short") {
  const bool bias = GENERATE(false, true);
  const bool residual = GENERATE(false, true);
  const auto activation = GENERATE(as<std::optional<UnaryOp>>(), std::nullopt, UnaryOp::Relu, UnaryOp::Gelu);
  const int64_t banded = GENERATE(0, 1);
  CAPTURE(bias, residual, banded);
  check_layer({MatMul(), bias, residual, activation, banded * 4 * 2 * 7 * 4},
              {{{2, 5, 3}, {3, 7}, {1, 1, 7}, {2, 5, 7}}}, 1);
  const Conv uneven{{{1, 1}, {1, 1}, {1, 0}}};
  check_layer({uneven, bias, residual, activation, banded * 2 * 2 * 45 * 4},
              {{{5, 2, 3, 4}, {5, 2, 2, 2}, {1, 5, 1, 1}, {5, 5, 3, 3}}}, 2);
}

TEST_CASE("recurrent operators run on the device, at every length") {
  std::vector<std::vector<Value>> requests;
  for (const int64_t steps : {3, 4, 1}) requests.push_back({wavy({steps, 2, 3}), wavy({2, 20, 3}), wavy({2, 20, 5})});
  check_on_devices(R"(g (float[T, 2, 3] x, float[2, 20, 3] w, float[2, 20, 5] r) => (y, h, c) {
    y, h, c = LSTM<hidden_size = 5, direction = "bidirectional">(x, w, r) })",
                   requests);
}

TEST_CASE("a loop on the device has its trip's number, its constants and loops of its own") {
  check_on_devices(R"(g (float[3, 2] x) => (y, rows) <int64 n = {3}, bool yes = {1}, float[2] k = {2, 3}> {
    y, rows = Loop(n, yes, x) <body = b (int64 i, bool c, float[3, 2] v) => (bool d, float[3, 2] w, float[2] row) {
      d = Identity(c)
      row = Gather(v, i)
      s = Scan(v) <num_scan_inputs = 1, body = s (float[2] a) => (float[2] b) { m = Mul(a, k) b = Softmax(m) }>
      w = Add(s, row) }> })",
                   {{wavy({3, 2})}});
}

TEST_CASE("an index out of range in any trip on the device fails the request") {
  Session session({.devices = {"ascend"}});
  const GraphHandle graph = session.add("g", model_of(R"(g (float[2] x, int64[3] at) => (y) {
    y = Scan(at) <num_scan_inputs = 1, body = b (int64 i) => (float e) { e = Gather(x, i) }> })"),
                                        without_fallback());
  CHECK(graph.run({wavy({2}), Tensor::of<int64_t>({3}, {0, 1, -1})})[0].tensor.size() == 3);
  CHECK_THROWS_WITH(graph.run({wavy({2}), Tensor::of<int64_t>({3}, {0, 2, 1})}), ContainsSubstring("range"));
}
