#include <atomic>
#include <catch2/generators/catch_generators.hpp>
#include <numeric>

#include "hal/cpu/simd/instruction_sets.hpp"
#include "tests/actors/planning/planned.hpp"
#include "tests/actors/session/fixtures.hpp"

namespace jumar::testing {
namespace {

TEST_CASE("the cheapest engine that accepts a node takes it") {
  Bench npu;
  const Planned plain = npu.plan();
  CHECK(plain.engine("a") == "cube");
  CHECK(plain.engine("b") == "vector");
  CHECK(plain.json["fallbacks"].empty());
  npu.add_engine("sines", "Sin");
  CHECK(npu.plan().engine("b") == "sines");
  CHECK(npu.plan().engine("c") == "vector");
  npu.session.extensions.engines[0].rank = 4;
  CHECK(npu.plan().engine("b") == "vector");
}

TEST_CASE("exclusion passes a node on, and a pin overrides it") {
  Bench npu;
  npu.options.exclude_engines = {"vector"};
  npu.options.nodes["c"].engine = "vector";
  npu.options.nodes["d"].engine = "host";
  const Planned plan = npu.plan();
  CHECK(plan.engine("b") == "host");
  CHECK(plan.engine("c") == "vector");
  CHECK(plan.engine("d") == "host");
}

TEST_CASE("a pin holds for the parts of a node that its engine takes") {
  Bench npu;
  npu.options.nodes["gemm"].engine = "cube";
  CHECK(npu.plan("[gemm] y = Gemm(x, x, x)").engine("gemm") == "vector");
  CHECK_THROWS_WITH(npu.plan("[gemm] y = Sin(x)"), ContainsSubstring("pinned to cube"));
}

TEST_CASE("a loop's body is placed too") {
  Bench host("sim");
  const auto body_engines = [&] {
    std::string engines;
    const Planned plan = host.plan(
        R"([scan] y = Scan(x) <num_scan_inputs = 1, body = b (float[16] row) => (float[16] out) { out = Sin(row) }>)");
    const nlohmann::json loop = plan.task("scan");
    for (const nlohmann::json& task : loop["body"]) engines += task["engine"].get<std::string>() + " ";
    return engines;
  };
  CHECK_THAT(body_engines(), ContainsSubstring("host"));
  host.add_engine("sines", "Sin");
  CHECK_THAT(body_engines(), ContainsSubstring("sines"));
}

TEST_CASE("a loop runs on an NPU if its trips are known and the NPU takes all its body") {
  Bench npu;
  const auto scan = [&](const std::string& step) {
    return npu.plan("[scan] y = Scan(x) <num_scan_inputs = 1, body = b (float[16] row) => (float[16] out) {" + step +
                    "}>");
  };
  const char* product = "p = MatMul(row, x) out = Sin(p)";
  CHECK_THAT(scan(product).task("scan")["fallback"], ContainsSubstring("the host is faster"));
  npu.options.host_fallback = false;
  const nlohmann::json loop = scan(product).task("scan");
  CHECK(loop["engine"] == "cube");
  CHECK(loop["body"][0]["engine"] == "cube");
  CHECK(loop["body"][1]["engine"] == "vector");
  CHECK_THROWS_WITH(scan("[draw] noise = RandomUniformLike(row) out = Add(row, noise)"),
                    ContainsSubstring("in its body") && ContainsSubstring("draw"));
  CHECK_THROWS_WITH(npu.plan(R"(s = ReduceMax<keepdims = 0>(x) n = Cast<to = 7>(s)
      y = Loop(n, "", x) <body = b (int64 i, bool c, float[16, 16] v) => (bool d, float[16, 16] w) {
        d = Identity(c) w = Sin(v) }>)"),
                    ContainsSubstring("its trips depend on data"));
}

TEST_CASE("a loop that is too long for the NPU says so") {
  const Model model = model_of(R"(g (float[n, 1] x) => (y) {
      [scan] y = Scan(x) <num_scan_inputs = 1, body = b (float[1] row) => (float[1] out) { out = Cos(row) }> })");
  const Tensor too_long = Tensor::zeros(DType::F32, {20'000, 1});
  Bench npu;
  const Planned plan{nlohmann::json::parse(Session(npu.session).add("g", model).explain({too_long}))["slices"][0]};
  CHECK_THAT(plan.task("scan")["fallback"], ContainsSubstring("16,384"));

  npu.options.host_fallback = false;
  Session session(npu.session);
  const GraphHandle graph = session.add("g", model);
  CHECK(graph.run({Tensor::zeros(DType::F32, {2, 1})})[0].tensor.number_at(1) == 1);
  CHECK_THROWS_WITH(graph.run({too_long}), ContainsSubstring("16,384"));
}

TEST_CASE("the cube takes a product's bias, unless an option keeps them apart") {
  Bench npu;
  const char* nodes =
      R"(k = Constant<value_floats = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 8.0, 7.0, 6.0, 5.0, 4.0, 3.0, 2.0]>()
      [product] p = MatMul(x, x) [bias] y = Add(p, k))";
  CHECK(npu.plan(nodes).task("bias")["op"] == "MatMul+Bias");
  SECTION("fuse") { npu.options.fuse = false; }
  SECTION("label") { npu.options.nodes["bias"].label = "apart"; }
  SECTION("pin") { npu.options.nodes["bias"].engine = "vector"; }
  CHECK(npu.plan(nodes).task("bias")["op"] == "Add");
}

TEST_CASE("an engine runs what it claims with kernels of its own") {
  Bench bench(GENERATE("sim", "sim:910b2"));
  Engine& engine = bench.add_engine("sums", "ReduceSum");
  engine.on_host = true;
  int runs = 0;
  engine.run = [&](const Operation& op) {
    if (std::get<Dims>(op.attributes.at("axes")) != Dims{1}) throw std::runtime_error("only rows");
    for (int row = 0; row < 16; ++row) {
      const auto terms = op.inputs[0].values<float>().subspan(16 * static_cast<size_t>(row), 16);
      op.outputs[0].values<float>()[row] = std::accumulate(terms.begin(), terms.end(), 0.0F);
    }
    ++runs;
  };
  const auto sum_along = [&](const std::string& axis) {
    return bench.plan("a = Constant<value_ints = [" + axis + "]>() [sum] s = ReduceSum(x, a) y = Mul(x, s)");
  };
  CHECK(sum_along("1").engine("sum") == "sums");
  CHECK(runs > 0);
  CHECK_THROWS_WITH(sum_along("0"), ContainsSubstring("engine 'sums'") && ContainsSubstring("only rows"));
  engine.on_host = false;
  CHECK_THROWS_WITH(sum_along("1"), ContainsSubstring("on_host"));
}

TEST_CASE("a plan with an engine's own kernel is read from the cache") {
  Bench host("sim");
  const Folder folder;
  host.session.cache_dir = folder.root();
  Engine& engine = host.add_engine("sevens", "Sin");
  engine.on_host = true;
  engine.run = [](const Operation& op) { op.outputs[0].values<float>()[0] = 7; };
  const Model model = model_of("g (float[1] x) => (y) { y = Sin(x) }");
  for (const int hits : {0, 1}) {
    Session session(host.session);
    const GraphHandle graph = session.add("g", model);
    CHECK(graph.run({Tensor::zeros(DType::F32, {1})})[0].tensor.number_at(0) == 7);
    CHECK(graph.counters().cache_hits == hits);
  }
}

TEST_CASE("under bf16, a node that is pinned to fp32 keeps its precision") {
  const std::string device = GENERATE("sim", "sim:910b2");
  Bench bench(device);
  const Model model = Model::from_text(R"(<ir_version: 10, opset_import: ["": 21]>
      g (float[64, 64] x) => (pinned, free) <int64[2] shape = {64, 64}> {
        ones = ConstantOfShape<value = float[1] {1}>(shape)
        twos = ConstantOfShape<value = float[1] {2}>(shape)
        [exact] pinned = MatMul(x, ones)
        free = MatMul(x, twos) })");
  bench.options.precision = "bf16";
  bench.options.nodes["exact"].fp32 = true;
  constexpr float kNotBf16 = 1 + 0x1p-10F;
  const Tensor x = Tensor::of({64, 64}, std::vector(size_t{64} * 64, kNotBf16));
  const std::vector<Value> results = Session(bench.session).add("g", model).run({x});
  CHECK(results[0].tensor.number_at(0) == 64 * kNotBf16);
  // A host without BF16 instructions stays in F32, which is faster there.
  const bool rounds = device != "sim" || hal::cpu::instruction_set().bf16_dots;
  CHECK(results[1].tensor.number_at(0) == (rounds ? 128 : 128 * kNotBf16));
}

TEST_CASE("the placer caches answers between graphs") {
  std::atomic<int> asked = 0;
  Bench npu;
  npu.add_engine("counting", "").refusal = [&](const Operation&) { return std::to_string(++asked); };
  Session session(npu.session);
  for (const std::string id : {"first", "second"}) {
    const std::string graph = id + " (float[4] x) => (float[4] y) { a = Sin(x) y = Sin(a) }";
    session.add(id, Model::from_text(R"(<ir_version: 10, opset_import: ["": 21]> )" + graph)).compile();
    CHECK(asked == 1);
  }
}

TEST_CASE("a composite engine's members share a name and a stream") {
  Bench npu;
  npu.options.streams = "per-engine";
  npu.add_engine("sines", "Sin");
  npu.add_engine("cosines", "Cos");
  const char* nodes = "[s] a = Sin(x) [c] y = Cos(a)";
  CHECK(npu.plan(nodes).streams() == 2);
  for (Engine& engine : npu.session.extensions.engines) engine.composite = "trigonometry";
  const Planned plan = npu.plan(nodes);
  CHECK(plan.streams() == 1);
  CHECK(plan.engine("c") == "cosines");
  CHECK(plan.task("c")["composite"] == "trigonometry");
  npu.options.exclude_engines = {"trigonometry"};
  CHECK(npu.plan(nodes).engine("s") == "vector");
}

TEST_CASE("a fall-back is reported with its reason, or forbidden") {
  Bench npu("sim:310p3");
  const Planned plan = npu.plan();
  CHECK(plan.engine("a") == "host");
  CHECK_THAT(plan.task("a")["fallback"], ContainsSubstring("--precision fp16"));
  CHECK(plan.json["fallbacks"].size() == 2);

  npu.options.host_fallback = false;
  CHECK_THROWS_WITH(npu.plan(), ContainsSubstring("node 'a'") && ContainsSubstring("node 'd'") &&
                                    ContainsSubstring("cube: ") && ContainsSubstring("vector: ") &&
                                    ContainsSubstring("aicpu: ") && ContainsSubstring("host: "));
  npu.options.precision = "fp16";
  npu.tolerance = 1e-2;
  CHECK(npu.plan().engine("a") == "cube");
}

TEST_CASE("small work between host nodes is not worth its copies") {
  Bench npu("sim:310p3");
  const Planned plan = npu.plan("a = MatMul(x, x) [between] b = Sin(a) c = MatMul(b, b) [last] y = Sin(c)");
  CHECK(plan.engine("between") == "host");
  CHECK_THAT(plan.task("between")["fallback"], ContainsSubstring("copies"));
  CHECK(plan.engine("last") == "vector");
}

TEST_CASE("AI CPU work stays beside inputs that are on the host") {
  Bench npu;
  const char* nodes = "[wide] a = Cast<to = 11>(x) [sin] b = Sin(a) y = Cast<to = 1>(b)";
  CHECK(npu.plan(nodes).engine("sin") == "aicpu");
  npu.options.nodes["wide"].engine = "host";
  CHECK(npu.plan(nodes).engine("sin") == "host");
}

TEST_CASE("arithmetic on a few elements from the host stays there") {
  Bench npu;
  const char* nodes = "[sum] s = ReduceSum(x) [tanh] t = Tanh(s) y = Mul(x, t)";
  npu.options.nodes["sum"].engine = "host";
  CHECK(npu.plan(nodes).task("tanh")["fallback"] == "shape arithmetic");
  npu.options.host_shape_arithmetic = false;
  CHECK(npu.plan(nodes).engine("tanh") == "vector");
}

TEST_CASE("sequences stay on the host even where fall-backs are forbidden") {
  SessionOptions options{.devices = {"sim:910b2"}};
  options.graph.compile.host_fallback = false;
  Session session(options);
  const GraphHandle graph = session.add("g", Model::from_text(R"(<ir_version: 10, opset_import: ["": 21]>
      g (float[4] x) => (seq(float[4]) y) { r = Relu(x) y = SequenceConstruct(r, x) })"));
  CHECK_THAT(graph.explain({Tensor::zeros(DType::F32, {4})}), ContainsSubstring("dynamic data flow"));
}

TEST_CASE("wrong options are refused by name") {
  Bench npu;
  SECTION("node") { npu.options.nodes["wrong"] = {}; }
  SECTION("control edge") { npu.options.nodes["a"].after = {"wrong"}; }
  SECTION("pin") { npu.options.nodes["a"].engine = "wrong"; }
  SECTION("exclusion") { npu.options.exclude_engines = {"wrong"}; }
  SECTION("limit") { npu.options.engine_streams["wrong"] = 2; }
  SECTION("policy") { npu.options.streams = "wrong"; }
  SECTION("precision") { npu.options.precision = "wrong"; }
  CHECK_THROWS_WITH(npu.plan(), ContainsSubstring("'wrong'"));
}

}  // namespace
}  // namespace jumar::testing
