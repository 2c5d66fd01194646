#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "tests/runtime/plan/dag.hpp"

// "GE case" names a case from the unit tests of CANN's Graph Engine.

namespace jumar::testing {
namespace {

/// A -> B -> ..., on these engines, with one label each where `labels` has no space.
void chain(Dag& dag, std::initializer_list<const char*> engines, std::string_view labels = "     ") {
  for (const char* engine : engines) {
    const size_t id = dag.tasks.size();
    dag.add(engine, id == 0 ? "" : std::string(1, char('A' + id - 1)),
            {.label = labels[id] == ' ' ? "" : std::string(1, labels[id])});
  }
}

std::vector<Engine> npu_engines() {
  return {{.name = "matrix", .rank = 1}, {.name = "random", .rank = 2}, {.name = "cpu", .rank = 3, .attach = true}};
}

TEST_CASE("GE case 1: each engine has a stream, unless there is only one") {
  Dag dag;
  chain(dag, {"e1", "e2", "e3"});
  SECTION("per engine") { CHECK(dag.assign() == Streams{0, 1, 2}); }
  dag.options.streams = "1";
  SECTION("single stream") { CHECK(dag.assign() == Streams{0, 0, 0}); }
  // GE also refuses a single stream together with LoadBalance:8. Here both are values of one option.
  SECTION("single stream with a label") {
    dag.tasks[1].label = "x";
    CHECK_THROWS_AS(dag.assign(), Error);
  }
}

TEST_CASE("GE case 2: attaching engines inherit") {
  Dag dag;
  dag.engine("e2").attach = dag.engine("e3").attach = true;
  chain(dag, {"e1", "e2", "e3", "e4"});
  CHECK(dag.assign() == Streams{0, 0, 0, 1});
}

TEST_CASE("GE case 3: siblings do not inherit") {
  Dag dag;
  dag.options.engine_streams["e1"] = 100;
  SECTION("a fan") {
    for (const char* after : {"", "A", "A", "A"}) dag.add("e1", after);
    CHECK(dag.assign_unmerged() == Streams{0, 1, 2, 3});
    CHECK(dag.assign() == Streams{0, 0, 0, 0});
  }
  SECTION("a chain") {
    chain(dag, {"e1", "e1", "e1", "e1"});
    CHECK(dag.assign_unmerged() == Streams{0, 0, 0, 0});
  }
}

TEST_CASE("GE case 4: an engine's clusters share its stream") {
  Dag dag;
  if (GENERATE(false, true)) {
    dag.engine("e1").independent = dag.engine("e2").independent = true;
    dag.options.engine_streams = {{"e1", 100}, {"e2", 100}};
  }
  dag.add("e1");
  for (const char* engine : {"e1", "e2", "e1", "e2"}) dag.add(engine, "A");
  CHECK(dag.assign_unmerged() == Streams{0, 0, 1, 0, 1});
}

TEST_CASE("GE case 5: a label holds across engines") {
  Dag dag;
  chain(dag, {"e1", "e2", "e3", "e4", "e5"}, "xyxyy");
  CHECK(dag.assign() == Streams{0, 1, 0, 1, 1});
}

TEST_CASE("GE case 6: labelled streams are not inherited") {
  Dag dag;
  SECTION("on one engine") {
    chain(dag, {"e1", "e1", "e1", "e1"}, "xx  ");
    CHECK(dag.assign_unmerged() == Streams{0, 0, 1, 1});
  }
  SECTION("by an attaching engine") {
    dag.engine("e2").attach = true;
    dag.add("e1", "", {.label = "x"});
    dag.add("e1", "", {.label = "y"});
    dag.add("e2", "AB");
    CHECK(dag.assign() == Streams{0, 1, 2});
  }
}

TEST_CASE("GE case 7: an independent engine overrides labels, but not the user's") {
  const bool by_user = GENERATE(false, true);
  const NodeOptions y = by_user ? NodeOptions{.user_label = "y"} : NodeOptions{.label = "y"};
  Dag dag;
  dag.engine("e2").independent = true;
  dag.add("e0");
  dag.add("e1", "A", {.label = "x"});
  dag.add("e2", "A", {.label = "x"});
  dag.add("e1", "A", y);
  dag.add("e2", "A", y);
  CHECK(dag.assign() == (by_user ? Streams{3, 0, 2, 1, 1} : Streams{4, 0, 2, 1, 3}));
}

TEST_CASE("GE case 8: a skip engine joins its neighbours") {
  Dag dag;
  dag.engine("e2").skip = true;
  chain(dag, {"e1", "e2", "e1"}, "x x");
  dag.tasks[1].reads.clear();
  CHECK(dag.assign() == Streams{0, 0, 0});
}

TEST_CASE("GE case 9: a training step") {
  const int limit = GENERATE(1, 2);
  Dag dag(npu_engines());
  dag.options.engine_streams = {{"matrix", limit}, {"cpu", limit}};
  enum { K1, K2, Feed, M1, M2, D, P, Q, S, R1, R2, U1, U2 };
  dag.add("local");
  dag.add("local");
  dag.add("cpu", "", {.label = "feed"});
  dag.add("cpu", "A");
  dag.add("cpu", "B");
  dag.add("matrix", "CDE");
  dag.add("cpu", "F");
  dag.add("matrix", "G");
  dag.add("matrix", "H");
  dag.add("collective", "F");
  dag.add("collective", "IJ");
  dag.add("matrix", "J");
  dag.add("matrix", "K");
  const Streams streams = dag.assign_unmerged();
  CHECK(Streams{streams[Feed], streams[R1], streams[R2]} == Streams{0, 1, 1});
  CHECK(Streams{streams[Q], streams[S]} == Streams{streams[P], streams[P]});
  CHECK(streams[P] != streams[Feed]);
  CHECK(streams[P] != streams[M2]);
  CHECK((streams[U1] == streams[U2]) == (limit == 1));
}

TEST_CASE("GE case 10: a pointless hop is removed, but not onto a labelled stream") {
  const bool labelled = GENERATE(false, true);
  const NodeOptions relu{.user_label = labelled ? "relus" : ""};
  Dag dag;
  dag.add("e1", "", relu);
  dag.add("collective", "A");
  dag.add("e1", "B", relu);
  dag.add("e1", "C", relu);
  CHECK(dag.assign() == Streams{0, labelled, 0, 0});
}

// GE counts one more event in cases 11 and 12, into its output node. Here a request ends when all its streams have.
TEST_CASE("GE case 11: with dynamic multi-stream, engines own a stream each") {
  Dag dag(npu_engines());
  dag.options.streams = "dynamic";
  SECTION("three engines") {
    chain(dag, {"matrix", "collective", "random"});
    CHECK(dag.assign() == Streams{1, 0, 2});
    CHECK(dag.events() == "AB BC");
  }
  SECTION("the CPU never inherits from a collective") {
    chain(dag, {"collective", "cpu"});
    CHECK(dag.assign() == Streams{0, 1});
    CHECK(dag.events() == "AB");
  }
}

TEST_CASE("GE case 12: CPU work overlaps on request") {
  Dag dag(npu_engines());
  dag.options.streams = "dynamic";
  dag.options.cpu_overlap = GENERATE(false, true);
  dag.add("matrix");
  dag.add("cpu", "A");
  dag.add("matrix", "A");
  CHECK(dag.assign() == Streams{0, dag.options.cpu_overlap, 0});
  CHECK(dag.events() == (dag.options.cpu_overlap ? "AB" : ""));
}

TEST_CASE("CPU work that cannot overlap keeps its neighbour's stream") {
  Dag dag(npu_engines());
  dag.options = {.streams = "dynamic", .cpu_overlap = true};
  chain(dag, {"matrix", "cpu", "cpu", "matrix"});
  CHECK(dag.assign() == Streams{0, 0, 0, 0});
}

TEST_CASE("clusters stay apart where an indirect path joins them") {
  Dag dag;
  dag.add("e1");
  dag.add("e2", "A");
  dag.add("e1", "AB");
  dag.add("e1", "A");
  CHECK(cluster_tasks(dag.tasks, Engines(dag.target)) == std::vector{0, 1, 2, 0});
}

TEST_CASE("the path cover is minimal where a greedy one is not") {
  Dag dag;
  for (const char* after : {"", "", "AB", "B"}) dag.add("e1", after);
  CHECK(cover_with_paths(dag.tasks) == std::vector{0, 1, 0, 1});
}

TEST_CASE("a list schedule starts the longest way first, and pays for no event that it does not gain by") {
  Dag dag;
  const std::vector<hal::Cost> costs = {{1}, {1}, {50}, {40}};
  for (const hal::Cost& cost : costs) dag.add("e1", dag.tasks.empty() ? "" : "A").cost = &cost;
  const ListSchedule cheap = list_schedule(dag.tasks, 2, 1);
  CHECK(cheap.order == std::vector{0, 2, 3, 1});
  CHECK(cheap.streams == Streams{0, 1, 0, 1});
  CHECK(list_schedule(dag.tasks, 2, 1000).streams == Streams{0, 0, 0, 0});
}

TEST_CASE("a stream is reused only once it is sure to have ended") {
  Dag dag;
  dag.add_on_stream(0);
  dag.add_on_stream(1);
  dag.add_on_stream(0, "AB");
  dag.add_on_stream(2, "C");
  dag.add_on_stream(3, "C");
  dag.add_on_stream(0, "DE");
  CHECK(reuse_ended_streams(dag.tasks) == Streams{0, 1, 0, 1, 2, 0});
}

TEST_CASE("a short pool gives fewer streams") {
  Dag dag;
  dag.target.max_streams = 2;
  chain(dag, {"e1", "e2", "e3", "e4"}, "wxyz");
  CHECK(dag.assign() == Streams{0, 1, 0, 1});
}

TEST_CASE("wrong policies are refused") {
  for (const char* text : {"", "0", "65", "-1", "2x", "99999999999", "fast"}) {
    CHECK_THROWS_AS(StreamPolicy::parse(text), Error);
  }
}

}  // namespace
}  // namespace jumar::testing
