#include <catch2/generators/catch_generators.hpp>
#include <set>

#include "tests/actors/planning/planned.hpp"

namespace jumar::testing {
namespace {

constexpr const char* kAllReduce = R"(
  [before] a = Sin(x)
  [reduce] r = jumar.AllReduce<ranks = 1>(a)
  [other] o = Cos(a)
  [update] u = Sin(r)
  [more] v = Cos(u)
  y = Add(v, o))";

TEST_CASE("each policy gives its own streams, and auto is never slower") {
  Bench npu;
  const Planned automatic = npu.plan();
  const auto under = [&](const std::string& policy) {
    npu.options.streams = policy;
    Planned plan = npu.plan();
    CHECK(automatic.json["modelled_us"] <= plan.json["modelled_us"]);
    return plan;
  };
  const Planned single = under("1");
  CHECK(single.streams() == 1);
  CHECK(single.json["events"].empty());
  CHECK(automatic.json["modelled_us"] < single.json["modelled_us"]);
  for (const char* by_engine : {"per-engine", "dynamic"}) {
    const Planned plan = under(by_engine);
    CHECK(plan.stream("a") == plan.stream("d"));
    CHECK(plan.stream("a") != plan.stream("c"));
  }
  for (const char* by_path : {"path-cover", "2"}) {
    const Planned plan = under(by_path);
    CHECK(plan.stream("a") == plan.stream("b"));
    CHECK(plan.stream("a") != plan.stream("d"));
  }
  const Planned overlapped = under("cube-vector");
  CHECK(overlapped.stream("a") == overlapped.stream("d"));
  CHECK(overlapped.stream("a") != overlapped.stream("b"));
}

TEST_CASE("an engine's cost model steers auto") {
  Bench npu;
  const char* nodes = "[left] a = Sin(x) n = Neg(x) [right] b = Sin(n) y = Add(a, b)";
  Engine& sines = npu.add_engine("sines", "Sin");
  sines.cost = [](const Operation&) { return 0; };
  CHECK(npu.plan(nodes).streams() == 1);
  sines.cost = [](const Operation&) { return 1000; };
  const Planned slow = npu.plan(nodes);
  CHECK(slow.stream("left") != slow.stream("right"));
}

TEST_CASE("constraints hold under every policy") {
  Bench npu;
  npu.options.streams = GENERATE("auto", "per-engine", "path-cover", "cube-vector", "dynamic", "2");
  NodeOptions node;
  SECTION("label") { node.label = "mine"; }
  SECTION("user label") { node.user_label = "mine"; }
  SECTION("attached stream") { node.attached_stream = "mine"; }
  npu.options.nodes = {{"a", node}, {"c", node}};
  const Planned plan = npu.plan();
  CHECK(plan.stream("a") == plan.stream("c"));
  for (const char* other : {"b", "d", "join"}) CHECK(plan.stream(other) != plan.stream("a"));
  if (!node.attached_stream.empty()) CHECK(plan.stream("a") == plan.streams() - 1);
}

TEST_CASE("single-stream mode refuses a label") {
  Bench npu;
  npu.options = {.streams = "1", .nodes = {{"a", {.user_label = "mine"}}}};
  CHECK_THROWS_WITH(npu.plan(), ContainsSubstring("'mine'"));
}

TEST_CASE("an engine's flags decide whose stream it takes") {
  Bench npu;
  npu.options.streams = "per-engine";
  Engine& sines = npu.add_engine("sines", "Sin");
  const char* nodes = "[first] a = Cos(x) [s1] b = Sin(a) [s2] c = Sin(b) y = MatMul(c, c)";
  const auto shares = [&] {
    const Planned plan = npu.plan(nodes);
    return plan.stream("s1") == plan.stream("first");
  };
  CHECK(!shares());
  SECTION("attach") {
    sines.attach = true;
    CHECK(shares());
    sines.independent = true;
    CHECK(!shares());
  }
  SECTION("force_attach") {
    npu.options.nodes["s1"].force_attach = true;
    CHECK(shares());
  }
  SECTION("skip") {
    nodes = "[s1] a = Sin(x) [first] y = Cos(a)";
    CHECK(!shares());
    sines.skip = true;
    CHECK(shares());
  }
}

TEST_CASE("an engine's limit lets its branches run side by side") {
  Bench npu;
  npu.options = {.streams = "per-engine", .engine_streams = {{"cube", 2}}};
  const Planned plan = npu.plan();
  CHECK(plan.stream("a") != plan.stream("d"));
}

TEST_CASE("a parallel group leaves its stream, and the group -1 follows its producer") {
  Bench npu;
  npu.options = {.streams = "per-engine", .nodes = {{"a", {.parallel_group = "g"}}, {"b", {.parallel_group = "-1"}}}};
  const Planned plan = npu.plan();
  CHECK(plan.stream("a") != plan.stream("d"));
  CHECK(plan.stream("b") == plan.stream("a"));
}

TEST_CASE("what follows an all-reduce overlaps with other work on request") {
  Bench npu;
  npu.options.streams = "per-engine";
  npu.options.collective_overlap = GENERATE(false, true);
  const Planned plan = npu.plan(kAllReduce);
  CHECK(plan.engine("reduce") == "collective");
  CHECK((plan.stream("update") != plan.stream("other")) == npu.options.collective_overlap);
}

TEST_CASE("the collective engine's hook keeps collectives on different streams in order") {
  Bench npu;
  npu.options.nodes["second"].label = "apart";
  const Planned plan =
      npu.plan("[first] a = jumar.AllReduce<ranks = 1>(x) [second] b = jumar.AllReduce<ranks = 1>(x) y = Add(a, b)");
  CHECK(plan.stream("first") != plan.stream("second"));
  CHECK(plan.task("second")["after"].back() == plan.task("first")["id"]);
}

TEST_CASE("AI CPU work overlaps on request") {
  Bench npu;
  npu.options = {.streams = "dynamic", .cpu_overlap = GENERATE(false, true)};
  const Planned plan =
      npu.plan("[first] a = Sin(x) [cpu] wide = Cast<to = 11>(a) b = Tanh(a) w = Cast<to = 1>(wide) y = Add(w, b)");
  CHECK(plan.engine("cpu") == "aicpu");
  CHECK((plan.stream("cpu") != plan.stream("first")) == npu.options.cpu_overlap);
}

TEST_CASE("a stream pass moves tasks, and streams are renumbered densely") {
  Bench npu;
  npu.options.streams = "1";
  npu.session.extensions.stream_passes = {{"matmuls", [](StreamEditor& editor) {
                                             editor.new_stream();
                                             const int stream = editor.new_stream();
                                             for (int task = 0; task < editor.size(); ++task) {
                                               if (editor.operation(task).primitive == "MatMul")
                                                 editor.set_stream(task, stream);
                                             }
                                           }}};
  const Planned plan = npu.plan();
  CHECK(plan.streams() == 2);
  CHECK(plan.stream("a") == 1);
}

TEST_CASE("a control edge orders nodes against the model's order, and a cycle is refused") {
  Bench bench(GENERATE("sim", "sim:910b2"));
  bench.options = {.streams = "2", .nodes = {{"a", {.after = {"d"}}}}};
  const Planned plan = bench.plan();
  CHECK(plan.task("a")["after"].get<std::set<int>>().contains(plan.task("d")["id"]));
  bench.options.nodes["c"].after = {"b"};
  CHECK_THROWS_WITH(bench.plan(), ContainsSubstring("cycle"));
}

TEST_CASE("notifies stand in for events") {
  Bench npu;
  npu.options = {.streams = "per-engine", .notifies = true};
  const Planned plan = npu.plan();
  CHECK(plan.json["event_ids"] == 0);
  CHECK(plan.json["notify_ids"] > 0);
}

TEST_CASE("a stream is split at the queue's limit") {
  Bench npu;
  npu.options.streams = "1";
  std::string nodes = "v0 = Sin(x) ";
  for (int i = 0; i < 2100; ++i) nodes += "v" + std::to_string(i + 1) + " = Cos(v" + std::to_string(i) + ") ";
  const Planned plan = npu.plan(nodes + "[last] y = Sin(v2100)");
  CHECK(plan.streams() == 2);
  CHECK(plan.task("last")["logical_stream"] == 0);
  CHECK(plan.json["events"].size() == 1);
}

TEST_CASE("a plan uses fewer streams when the device's pool is short") {
  Bench npu("sim:" JUMAR_TESTS_DIR "/actors/planning/two_streams.json");
  for (const char* node : {"a", "b", "c", "d"}) npu.options.nodes[node].label = node;
  CHECK(npu.plan().streams() == 2);
}

}  // namespace
}  // namespace jumar::testing
