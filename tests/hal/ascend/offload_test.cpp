#include <fmt/format.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <random>

#include "messages/values/numeric.hpp"
#include "tests/hal/ascend/card_fixture.hpp"

// Graphs that are rewritten for CANN's quantised and fused operators, against the host's results.

using namespace jumar;
using namespace jumar::testing;

namespace {

Tensor random_bytes(DType dtype, const Dims& shape) {
  std::minstd_rand random(static_cast<unsigned>(element_count(shape)));
  const Tensor tensor(dtype, shape);
  for (int64_t i = 0; i < tensor.size(); ++i)
    store_integer(dtype, tensor.data(), i, static_cast<int64_t>(random() % 256));
  return tensor;
}

/// The contents of an initialiser in ONNX's text format.
std::string list_of(const Tensor& tensor) {
  std::string text;
  for (int64_t i = 0; i < tensor.size(); ++i) text += fmt::format("{}{}", i == 0 ? "" : ",", tensor.number_at(i));
  return "{" + text + "}";
}

/// The graph must run wholly on the card, agree with the host, and call `aclnn` in its requests.
void expect_call(const std::string& aclnn, const std::string& graph, const std::vector<Value>& inputs) {
  const FreshCard card;
  card.expect_as_on_host(graph, inputs);
  const int before = standin::calls_of(aclnn);  // the first-use checks are done by now
  card.expect_as_on_host(graph, inputs);
  CHECK(standin::calls_of(aclnn) > before);
  CHECK(card.warnings().empty());
}

GraphOptions in_fp16() {
  GraphOptions options;
  options.compile.precision = "fp16";
  return options;
}

std::string kernels_on_910b2(const std::string& graph, const std::vector<Value>& inputs, GraphOptions options = {}) {
  Session session({.devices = {"sim:910b2"}});
  const auto plan = nlohmann::json::parse(session.add("g", opset_23_model_of(graph), options).explain(inputs));
  std::string names;
  for (const auto& task : plan["slices"][0]["tasks"]) {
    if (task["engine"] == "local") continue;
    // A generated kernel stands for the operators that a card without a compiler runs.
    for (const std::string& name : task.value("unfused", std::vector{task["op"].get<std::string>()})) {
      names += (names.empty() ? "" : " ") + name;
    }
  }
  return names;
}

TEST_CASE("a matmul of bytes is exact on the card, with any signs and zero points") {
  const DType a = GENERATE(DType::U8, DType::I8);
  const DType b = GENERATE(DType::U8, DType::I8);
  const std::string graph = fmt::format(
      "g ({0}[2, N, 40] a, {1}[40, 6] b, {0} za, {1}[6] zb) => (int32[2, N, 6] y) {{ y = MatMulInteger(a, b, za, zb) "
      "}}",
      name_of(a), name_of(b));
  expect_call("aclnnQuantMatmulV4", graph,
              {random_bytes(a, {2, 5, 40}), random_bytes(b, {40, 6}), random_bytes(a, {}), random_bytes(b, {6})});
}

TEST_CASE("a convolution of bytes is exact on the card") {
  const std::string window =
      GENERATE("pads = [1, 1, 1, 1]", "strides = [2, 3]", "pads = [0, 2, 1, 0], strides = [2, 1]",
               "dilations = [2, 2], pads = [2, 0, 0, 3]");
  const int groups = GENERATE(1, 4);
  const std::string graph = fmt::format(
      "g (uint8[2, 4, H, W] x) => (int32[2, 8, A, B] y) <int8[8, {}, 3, 2] w = {}, uint8 zx = {{77}}, int8 zw = "
      "{{-3}}> "
      "{{ y = ConvInteger<{}, group = {}>(x, w, zx, zw) }}",
      4 / groups, list_of(random_bytes(DType::I8, {8, 4 / groups, 3, 2})), window, groups);
  expect_call(groups == 1 ? "aclnnQuantMatmulV4" : "aclnnConvolution", graph, {random_bytes(DType::U8, {2, 4, 7, 8})});
}

TEST_CASE("a QDQ layer is a product with its bias, a cast and a quantiser") {
  // With powers of two there are many exact ties, which an odd zero point must not move.
  const int zero_point = GENERATE(100, 101);
  const std::string graph = fmt::format(
      R"(g (int8[1, 4, 6, 6] x) => (uint8[1, 3, 6, 6] y) <int8[3, 4, 1, 1] w = {{1,-2,3,4,0,6,-1,2,5,1,1,-3}},
          float sx = {{0.5}}, int8 zx = {{5}}, float[3] sw = {{0.25, 0.5, 1}}, float[3] bias = {{1, -2, 0.5}},
          float sy = {{2}}, uint8 zy = {{{}}}> {{
        a = DequantizeLinear(x, sx, zx)
        b = DequantizeLinear<axis = 0>(w, sw)
        c = Conv(a, b, bias)
        y = QuantizeLinear(c, sy, zy) }})",
      zero_point);
  const std::vector<Value> inputs = {random_bytes(DType::I8, {1, 4, 6, 6})};
  expect_call("aclnnQuantize", graph, inputs);
  CHECK(kernels_on_910b2(graph, inputs) == "View MatMul+Bias Cast Mul Round Quantize View");
}

TEST_CASE("a QDQ layer rounds values beside a tie as the host does") {
  // The sums are whole numbers and a step is six of them, so many lie within float32's rounding of a tie.
  const std::string graph = fmt::format(
      R"(g (int8[512, 8] x) => (int8[512, 8] y) <int8[8, 8] w = {}, float sx = {{0.1}}, float sw = {{0.7}},
          float sy = {{0.42}}, int8 zy = {{0}}> {{
        a = DequantizeLinear(x, sx)
        b = DequantizeLinear(w, sw)
        c = MatMul(a, b)
        y = QuantizeLinear(c, sy, zy) }})",
      list_of(Tensor::of<int8_t>({8, 8}, std::vector<int8_t>(64, 1))));
  expect_call("aclnnQuantMatmulV4", graph, {random_bytes(DType::I8, {512, 8})});
}

TEST_CASE("the scales of a dynamically quantised product are computed in the kernel that applies them") {
  const std::string graph = fmt::format(
      R"(g (float[4, 32] x) => (float[4, 16] y) <int8[32, 16] w = {}, float[16] sw = {}> {{
        q, scale, zero = DynamicQuantizeLinear(x)
        sums = MatMulInteger(q, w, zero)
        floats = Cast<to = 1>(sums)
        scales = Mul(scale, sw)
        y = Mul(floats, scales) }})",
      list_of(random_bytes(DType::I8, {32, 16})), list_of(random_bytes(DType::U8, {16})));
  const std::vector<Value> inputs = {wavy({4, 32})};
  Session session({.devices = {"sim:910b2"}});
  const GraphHandle handle = session.add("g", opset_23_model_of(graph));
  const auto tasks = nlohmann::json::parse(handle.explain(inputs))["slices"][0]["tasks"];
  CHECK(std::ranges::count_if(tasks, [](const auto& task) { return task["engine"] == "vector"; }) == 2);
  expect_same(handle.run(inputs), Session().add("g", opset_23_model_of(graph)).run(inputs));
}

TEST_CASE("QuantizeLinear rounds ties to even before it adds an odd zero point") {
  expect_call("aclnnQuantize",
              "g (float[6] x) => (uint8[6] y) <float s = {2}, uint8 z = {3}> { y = QuantizeLinear(x, s, z) }",
              {Tensor::of({6}, std::vector<float>{1, 3, 5, -1, 900, -900})});
}

TEST_CASE("dequantised weights of a 16-bit matmul stay packed") {
  const DType dtype = GENERATE(DType::U8, DType::I8);
  const bool in_blocks = GENERATE(false, true);
  const std::string graph = fmt::format(
      R"(g (float16[3, 64] x) => (float16[3, 8] y) <{0}[64, 8] w = {1}, float[{2}] wide = {3}, {0}[{2}] z = {4}> {{
        s = Cast<to = 10>(wide)
        b = DequantizeLinear<{5}>(w, s, z)
        y = MatMul(x, b) }})",
      name_of(dtype), list_of(random_bytes(dtype, {64, 8})), in_blocks ? "2, 8" : "8",
      in_blocks ? "{1e-3,2e-3,3e-3,4e-3,5e-3,6e-3,7e-3,8e-3,8e-3,7e-3,6e-3,5e-3,4e-3,3e-3,2e-3,1e-3}"
                : "{1e-3,2e-3,3e-3,4e-3,5e-3,6e-3,7e-3,8e-3}",
      list_of(random_bytes(dtype, {in_blocks ? 16 : 8})), in_blocks ? "axis = 0, block_size = 32" : "axis = 1");
  expect_call("aclnnWeightQuantBatchMatmulV2", graph, {wavy_halves({3, 64})});
}

TEST_CASE("MatMulNBits stays packed in a 16-bit model, and in a float32 one that allows it") {
  const int bits = GENERATE(2, 4, 8);
  const bool has_zero_points = GENERATE(false, true);
  const auto graph = [&](const std::string& type, int level) {
    return fmt::format(
        R"(g ({0}[2, N, 128] x) => ({0}[2, N, 8] y) <uint8[8, 4, {1}] w = {2}, float[32] wide = {3}, uint8[{4}] z = {5},
            float unit = {{{6}}}> {{
          small = Mul(wide, unit)
          s = CastLike(small, x)
          y = com.microsoft.MatMulNBits<K = 128, N = 8, bits = {7}, block_size = 32, accuracy_level = {8}>(x, w, s{9}) }})",
        type, 4 * bits, list_of(random_bytes(DType::U8, {128 * bits})), list_of(wavy({32})), 4 * bits,
        list_of(random_bytes(DType::U8, {4 * bits})), 0.25 / (1 << bits), bits, level, has_zero_points ? ", z" : "");
  };
  expect_call("aclnnWeightQuantBatchMatmulV2", graph("float16", 0), {wavy_halves({2, 3, 128})});
  CHECK(kernels_on_910b2(graph("float16", 4), {wavy_halves({2, 3, 128})}) == "PackedMatMul");
  const std::vector<Value> floats = {wavy({2, 3, 128})};
  CHECK(kernels_on_910b2(graph("float", 0), floats) == "MatMul");
  CHECK(kernels_on_910b2(graph("float", 4), floats) == "Cast PackedMatMul Cast");
  CHECK(kernels_on_910b2(graph("float", 0), floats, in_fp16()) == "Cast PackedMatMul Cast");
}

TEST_CASE("dynamic quantisation is exact by default, and is left out under a 16-bit precision") {
  const std::string graph = fmt::format(
      R"(g (float[1, N, 64] x) => (float[1, N, 8] y) <int8[64, 8] w = {}, int8 zw = {{0}}, float sw = {{0.001}}> {{
        q, s, z = DynamicQuantizeLinear(x)
        sums = MatMulInteger(q, w, z, zw)
        floats = Cast<to = 1>(sums)
        unit = Mul(s, sw)
        y = Mul(floats, unit) }})",
      list_of(random_bytes(DType::I8, {64, 8})));
  const std::vector<Value> inputs = {wavy({1, 5, 64})};
  expect_call("aclnnQuantMatmulV4", graph, inputs);
  CHECK(kernels_on_910b2(graph, inputs, in_fp16()) == "Cast PackedMatMul Cast");

  // The two differ by the rounding of the input to 8 bits.
  const Model model = opset_23_model_of(graph);
  const Tensor exact = Session().add("g", model).run(inputs)[0].tensor;
  const Tensor narrow = Session({.devices = {"sim:910b2"}}).add("g", model, in_fp16()).run(inputs)[0].tensor;
  for (int64_t i = 0; i < exact.size(); ++i) CHECK(std::abs(narrow.number_at(i) - exact.number_at(i)) < 0.02);
}

TEST_CASE("an activation of several primitives is one call") {
  const auto [body, aclnn] = GENERATE(table<std::string, std::string>({
      {"s = Sigmoid(x) y = Mul(s, x)", "aclnnSilu"},
      {"y = Mish(x)", "aclnnMish"},
      {"y = HardSigmoid<alpha = 0.16666667>(x)", "aclnnHardsigmoid"},
      {"y = HardSwish(x)", "aclnnHardswish"},
      {"y = LeakyRelu<alpha = 0.3>(x)", "aclnnLeakyRelu"},
  }));
  const bool half = GENERATE(false, true);
  const std::string graph = fmt::format("g ({0}[N] x) => ({0}[N] y) {{ {1} }}", half ? "float16" : "float", body);
  const std::vector<Value> inputs = {half ? wavy_halves({50}) : wavy({50})};
  expect_call(aclnn, graph, inputs);
  CHECK(kernels_on_910b2(graph, inputs).find(' ') == std::string::npos);
}

TEST_CASE("near misses, pinned nodes and `fuse: false` stay apart") {
  const std::vector<Value> inputs = {wavy({8}), wavy({8}, 1)};
  const auto graph = [](const std::string& body) {
    return "g (float[8] x, float[8] z) => (float[8] y) {" + body + "}";
  };
  CHECK(kernels_on_910b2(graph("s = Sigmoid(x) y = Mul(s, z)"), inputs) == "Sigmoid Mul");
  CHECK(kernels_on_910b2(graph("y = HardSigmoid(x)"), inputs) == "Mul Add Clip");
  const std::string silu = graph("s = Sigmoid(x) [gate] y = Mul(s, x)");
  GraphOptions unfused;
  unfused.compile.fuse = false;
  CHECK(kernels_on_910b2(silu, inputs, unfused) == "Sigmoid Mul");
  GraphOptions pinned;
  pinned.compile.nodes["gate"].engine = "host";
  CHECK(kernels_on_910b2(silu, inputs, pinned) == "Sigmoid Mul");
}

TEST_CASE("a sum and its normalisation are one call that gives both") {
  const bool center = GENERATE(false, true);
  const std::string graph = fmt::format(
      R"(g (float[N, 16] a, float[N, 16] b) => (float[N, 16] early, float[N, 16] y) <float[16] scale = {}> {{
        sum = Add(a, b)
        early = Neg(sum)
        y = {}(sum, scale) }})",
      list_of(wavy({16})), center ? "LayerNormalization" : "RMSNormalization");
  expect_call(center ? "aclnnAddLayerNorm" : "aclnnAddRmsNorm", graph, {wavy({3, 16}), wavy({3, 16}, 1)});
}

TEST_CASE("a 16-bit model's skip normalisation needs no casts") {
  const std::string graph = fmt::format(
      R"(g (float16[N, 16] a, float16[N, 16] b) => (y, sum) <float[16] wide = {}> {{
        scale = Cast<to = 10>(wide)
        y, "", "", sum = com.microsoft.SkipSimplifiedLayerNormalization(a, b, scale) }})",
      list_of(wavy({16})));
  const std::vector<Value> inputs = {wavy_halves({3, 16}), wavy_halves({3, 16})};
  expect_call("aclnnAddRmsNorm", graph, inputs);
  CHECK(kernels_on_910b2(graph, inputs) == "AddNormalize");
}

TEST_CASE("a gate and its projection are one product and a SwiGlu") {
  const std::string graph = fmt::format(
      R"(g (float[N, 6] x) => (float[N, 4] y) <float[6, 4] wg = {}, float[6, 4] wu = {}> {{
        gate = MatMul(x, wg)
        up = MatMul(x, wu)
        s = Sigmoid(gate)
        silu = Mul(gate, s)
        y = Mul(up, silu) }})",
      list_of(wavy({6, 4})), list_of(wavy({6, 4}, 1)));
  expect_call("aclnnSwiGlu", graph, {wavy({3, 6})});
  CHECK(kernels_on_910b2(graph, {wavy({3, 6})}) == "MatMul SwiGlu");

  const auto split = [](const std::string& halves) {
    return "g (float[N, 8] x) => (float[N, 4] y) { " + halves +
           " = Split<axis = 1, num_outputs = 2>(x) s = Sigmoid(gate) silu = Mul(gate, s) y = Mul(silu, up) }";
  };
  expect_call("aclnnSwiGlu", split("gate, up"), {wavy({3, 8})});
  expect_call("aclnnSilu", split("up, gate"), {wavy({3, 8})});
}

TEST_CASE("RotaryEmbedding is one call in each layout that CANN has, and plain calls in the others") {
  const int interleaved = GENERATE(0, 1);
  const Dims shape = GENERATE(Dims{2, 3, 5, 8}, Dims{1, 3, 5, 8}, Dims{2, 5, 24});
  const Dims table = {shape[0], 5, 4};
  const std::string graph = fmt::format(
      "g (float{0} x, float[B, 5, 4] cos, float[B, 5, 4] sin) => (float{0} y) "
      "{{ y = RotaryEmbedding<interleaved = {1}, num_heads = 3>(x, cos, sin) }}",
      shape.size() == 4 ? "[B, 3, 5, 8]" : "[B, 5, 24]", interleaved);
  const bool has_form = interleaved == 0 || shape != Dims{2, 3, 5, 8};
  expect_call(has_form ? "aclnnRotaryPositionEmbedding" : "aclnnNeg", graph,
              {wavy(shape), wavy(table, 1), wavy(table, 2)});
}

TEST_CASE("a bilinear Resize is one call, in the mappings that CANN has") {
  const auto graph = [](const std::string& mapping, const std::string& sizes, const std::string& dtype = "float") {
    return fmt::format(
        "g ({2}[N, 3, 5, 7] x) => (y) <int64[2] sizes = {{{1}}}> {{ y = Resize<mode = \"linear\", axes = [2, 3], "
        "coordinate_transformation_mode = \"{0}\">(x, \"\", \"\", sizes) }}",
        mapping, sizes, dtype);
  };
  const std::string sizes = GENERATE("10, 14", "13, 4");
  const std::vector<Value> image = {wavy({2, 3, 5, 7})};
  for (const char* mapping : {"half_pixel", "align_corners"}) {
    expect_call("aclnnUpsampleBilinear2d", graph(mapping, sizes), image);
    CHECK(kernels_on_910b2(graph(mapping, sizes, "float16"), {wavy_halves({2, 3, 5, 7})}) == "Bilinear");
  }
  expect_call("aclnnGatherV2", graph("asymmetric", sizes), image);
}

TEST_CASE("group normalisation is one call only at a lower precision, since CANN's loses a large mean's variance") {
  const std::string graph = fmt::format(
      "g (float[N, 4, H, W] x) => (y) <float[4] scale = {}, float[4] bias = {}> {{ y = {}(x, scale, bias) }}",
      list_of(wavy({4})), list_of(wavy({4}, 1)),
      GENERATE("GroupNormalization<num_groups = 2>", "InstanceNormalization"));
  const Tensor x = wavy({2, 4, 3, 5});
  CHECK(kernels_on_910b2(graph, {x}, in_fp16()) == "GroupNormalize");
  const FreshCard card;
  Session session(card.options());
  const GraphHandle fast = session.add("g", opset_23_model_of(graph), in_fp16());
  expect_same(fast.run({x}), Session({.threads = 1}).add("g", opset_23_model_of(graph)).run({x}));
  const int calls = standin::calls_of("aclnnGroupNorm");
  fast.run({x});
  CHECK(standin::calls_of("aclnnGroupNorm") > calls);

  for (float& value : x.values<float>()) value += 50;
  card.expect_as_on_host(graph, {x});
}

/// Four experts of 32 by 32, of which each token takes two.
std::string mixture_of(const std::string& dtype, const std::string& weights, const std::string& node) {
  return fmt::format("g ({0}[N, 32] x, {0}[N, 4] scores) => (y) <{1}> {{ y = com.microsoft.{2} }}", dtype, weights,
                     node);
}

TEST_CASE("a mixture of experts runs on the card") {
  const Tensor matrices = wavy({4, 32, 32});
  for (float& value : matrices.values<float>()) value /= 8;
  const std::string graph = mixture_of("float", "float[4, 32, 32] w = " + list_of(matrices),
                                       R"(MoE<k = 2, activation_type = "silu">(x, scores, w, "", w))");
  const int64_t tokens = GENERATE(1, 7);
  expect_call("aclnnGroupedMatmulV4", graph, {wavy({tokens, 32}), wavy({tokens, 4}, 1)});
}

TEST_CASE("quantised experts stay packed on the card in 16 bits, and on the host in float32") {
  const auto [bits, blocks] = GENERATE(std::pair(4, 1), std::pair(4, 2), std::pair(8, 1));
  const Tensor scales = wavy({4, 32, blocks});
  for (float& value : scales.values<float>()) value /= static_cast<float>(4 << bits);
  const std::string graph = mixture_of(
      "float",
      fmt::format("uint8[4, 32, {}] w = {}, float[4, 32{}] s = {}", 4 * bits,
                  list_of(random_bytes(DType::U8, {4, 32, 4 * bits})), blocks > 1 ? ", 2" : "", list_of(scales)),
      fmt::format(R"(QMoE<k = 2, expert_weight_bits = {}, activation_type = "silu">(x, scores, w, s, "", w, s))",
                  bits));
  const std::vector<Value> inputs = {wavy({5, 32}), wavy({5, 4}, 1)};
  const FreshCard card;
  CHECK(card.expect_fallback(graph, inputs).find("ExpertMatMul") != std::string::npos);

  const Tensor expected = Session({.threads = 1}).add("g", opset_23_model_of(graph)).run(inputs)[0].tensor;
  GraphOptions wholly = in_fp16();
  wholly.compile.host_fallback = false;
  for (const char* device : {"ascend", "sim:910b2"}) {
    const Tensor result =
        Session({.devices = {device}}).add("g", opset_23_model_of(graph), wholly).run(inputs)[0].tensor;
    double largest = 0;
    double worst = 0;
    for (int64_t i = 0; i < result.size(); ++i) {
      largest = std::max(largest, std::abs(expected.number_at(i)));
      worst = std::max(worst, std::abs(result.number_at(i) - expected.number_at(i)));
    }
    CHECK(worst < 0.01 * largest);
  }
}

TEST_CASE("the rotate_half spelling of a rotary embedding is found, and its near miss is not") {
  const auto graph = [](const std::string& negated, const std::string& kept) {
    return fmt::format(
        R"(g (float[1, 5, 3, 8] q, float[1, 1, 5, 8] cos, float[1, 1, 5, 8] sin) => (float[1, 3, 5, 8] y) {{
        x = Transpose<perm = [0, 2, 1, 3]>(q)
        first, second = Split<axis = 3, num_outputs = 2>(x)
        minus = Neg({})
        turned = Concat<axis = -1>(minus, {})
        a = Mul(x, cos)
        b = Mul(turned, sin)
        y = Add(a, b) }})",
        negated, kept);
  };
  const std::vector<Value> inputs = {wavy({1, 5, 3, 8}), wavy({1, 1, 5, 8}, 1), wavy({1, 1, 5, 8}, 2)};
  expect_call("aclnnRotaryPositionEmbedding", graph("second", "first"), inputs);
  CHECK(kernels_on_910b2(graph("second", "first"), inputs) == "View Rotary");
  CHECK(kernels_on_910b2(graph("first", "second"), inputs).find("Rotary") == std::string::npos);
}

}  // namespace
