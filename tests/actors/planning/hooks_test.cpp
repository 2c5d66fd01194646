#include <map>

#include "tests/actors/planning/planned.hpp"

namespace jumar::testing {
namespace {

constexpr const char* kSines = "[s1] a = Sin(x) [s2] b = Sin(a) [cos] c = Cos(b) [s3] y = Sin(c)";

TEST_CASE("partitions are acyclic, go by engine and label, and have paired boundaries") {
  Bench npu;
  std::vector<Partition> seen;
  npu.add_engine("sines", "Sin");
  npu.add_engine("cosines", "Cos");
  for (Engine& engine : npu.session.extensions.engines) engine.optimise = [&](Partition& p) { seen.push_back(p); };
  npu.plan(kSines);
  REQUIRE(seen.size() == 3);
  CHECK(seen[0].nodes == std::vector<std::string>{"s1", "s2"});
  for (int id = 1; id < 3; ++id) {
    REQUIRE(seen[id - 1].ends.size() == 1);
    REQUIRE(seen[id].placeholders.size() == 1);
    CHECK(seen[id - 1].ends[0].edge == seen[id].placeholders[0].edge);
    CHECK(seen[id - 1].ends[0].peer == id);
    CHECK(seen[id].placeholders[0].peer == id - 1);
  }
  seen.clear();
  npu.options.nodes["s1"].label = "apart";
  npu.plan(kSines);
  CHECK(seen.size() == 4);
}

TEST_CASE("an optimiser runs before streams are assigned") {
  Bench host("sim");
  Engine& sines = host.add_engine("sines", "Sin");
  const Planned plain = host.plan(kSines);
  CHECK(plain.streams() == 1);
  CHECK(plain.task("s1") != plain.task("s2"));
  sines.optimise = [](Partition& partition) {
    partition.label = "mine";
    partition.fuse = true;
  };
  const Planned optimised = host.plan(kSines);
  CHECK(optimised.stream("s1") != optimised.stream("cos"));
  CHECK(optimised.task("s1") == optimised.task("s2"));
}

TEST_CASE("labels keep the host's optimiser from fusing") {
  Bench host("sim");
  CHECK(host.plan(kSines).json["tasks"].size() == 1);
  host.options.nodes["cos"].user_label = "apart";
  CHECK(host.plan(kSines).json["tasks"].size() == 3);
}

TEST_CASE("a huge partition is optimised in stretches, with values that cross them") {
  std::string nodes = "v0 = Sin(x) ";
  for (int i = 0; i < 9000; ++i) nodes += "v" + std::to_string(i + 1) + " = Cos(v" + std::to_string(i) + ") ";
  Bench npu;
  CHECK(npu.plan(nodes + "[last] y = Add(v0, v9000)").engine("last") == "vector");
}

TEST_CASE("graph hooks run by priority, before partition hooks, and can order tasks") {
  Bench host("sim");
  host.options = {.fuse = false, .streams = "2"};
  const nlohmann::json events = host.plan().json["events"];
  std::string calls;
  Engine& low = host.add_engine("low", "Sin");
  low.graph_hook = [&](TaskEditor&) { calls += "low "; };
  low.partition_hook = [&](const ScheduledPartition&, TaskEditor&) { calls += "partition"; };
  Engine& high = host.add_engine("high", "nothing");
  high.priority = 1;
  high.graph_hook = [&](TaskEditor& editor) {
    calls += "high ";
    for (int task = 1; task < editor.size(); ++task) editor.order(task - 1, task);
  };
  CHECK(host.plan().json["events"] != events);
  CHECK(calls == "high low partition");
}

TEST_CASE("a partition with two streams or two batch labels skips its hook") {
  Bench npu;
  npu.options.streams = "1";
  npu.options.batch_label = "gear";
  std::map<size_t, std::string> labels_by_size;
  npu.add_engine("sines", "Sin").partition_hook = [&](const ScheduledPartition& partition, TaskEditor&) {
    labels_by_size[partition.tasks.size()] = partition.batch_label;
  };
  bool skips = true;
  SECTION("one of each") { skips = false; }
  SECTION("two batch labels") { npu.options.nodes["s2"].batch_label = "other"; }
  SECTION("two streams") {
    npu.session.extensions.stream_passes = {
        {"split", [](StreamEditor& editor) { editor.set_stream(2, editor.new_stream()); }}};
  }
  npu.plan(kSines);
  CHECK(labels_by_size.at(1) == "gear");
  CHECK(labels_by_size.contains(2) != skips);
}

TEST_CASE("the vector engine's hook runs operators in place") {
  Bench npu;
  const int in_place = npu.plan(kSines).json["arena_bytes"];
  npu.session.extensions.engines = {{.name = "without a hook"}};
  CHECK(npu.plan(kSines).json["arena_bytes"] > in_place);
}

TEST_CASE("a failing function stops the compilation and is named") {
  Bench npu;
  Engine& engine = npu.add_engine("culprit", "Sin");
  const auto broken = [](auto&&...) { throw std::runtime_error("it broke"); };
  SECTION("support check") {
    engine.refusal = [](const Operation&) -> std::string { throw std::runtime_error("it broke"); };
  }
  SECTION("cost model") {
    engine.cost = [](const Operation&) -> double { throw std::runtime_error("it broke"); };
  }
  SECTION("optimiser") { engine.optimise = broken; }
  SECTION("graph hook") { engine.graph_hook = broken; }
  SECTION("partition hook") { engine.partition_hook = broken; }
  SECTION("stream pass") { npu.session.extensions.stream_passes = {{"culprit", broken}}; }
  CHECK_THROWS_WITH(npu.plan(), ContainsSubstring("'culprit' failed") && ContainsSubstring("it broke"));
}

TEST_CASE("an edit that would break the plan is refused") {
  Bench npu;
  auto& passes = npu.session.extensions.stream_passes;
  SECTION("no such stream") {
    passes = {{"culprit", [](StreamEditor& editor) { editor.set_stream(0, 99); }}};
  }
  SECTION("no such task") {
    passes = {{"culprit", [](StreamEditor& editor) { editor.set_stream(99, 0); }}};
  }
  SECTION("a cycle") {
    npu.add_engine("culprit", "Sin").graph_hook = [](TaskEditor& editor) { editor.order(2, 1); };
  }
  CHECK_THROWS_WITH(npu.plan(), ContainsSubstring("'culprit' failed"));
}

}  // namespace
}  // namespace jumar::testing
