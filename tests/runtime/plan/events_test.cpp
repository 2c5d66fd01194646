#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "tests/runtime/plan/dag.hpp"

namespace jumar::testing {
namespace {

TEST_CASE("GE case 13: only the earliest receiver waits") {
  Dag dag;
  dag.add_on_stream(0);
  dag.add_on_stream(1, "A");
  dag.add_on_stream(1, "A");
  CHECK(dag.events() == "AB");
}

TEST_CASE("GE case 14: only the latest sender records") {
  Dag dag;
  dag.add_on_stream(0);
  dag.add_on_stream(0);
  dag.add_on_stream(1, "AB");
  CHECK(dag.events() == "BC");
}

// Each gear is a plan of its own here, so they share ids by each numbering from 0.
TEST_CASE("GE case 15: gears need one event, or one notify") {
  const int second_stream = GENERATE(1, 2);
  Dag gear;
  gear.options.notifies = GENERATE(false, true);
  gear.add_on_stream(0);
  gear.add_on_stream(second_stream, "A");
  gear.add_on_stream(second_stream, "B");
  CHECK(gear.numbered() == Streams{0, 1, 1});
  CHECK(gear.synchronised().events == std::vector<EventEdge>{{0, 1, 0}});
}

TEST_CASE("GE case 16: a full queue continues on a new stream") {
  Dag dag;
  dag.profile.limits.queue_depth = 1024 - 27;
  for (int task = 0; task < 406; ++task) dag.add_on_stream(task < 1 ? 0 : task < 3 ? 1 : 2);
  const hal::Cost five_places{.tasks = 5};
  for (Task& task : dag.tasks) task.cost = &five_places;
  const Synchronisation result = dag.synchronised();
  std::vector<int> tasks(result.streams);
  for (const int stream : result.stream_of) ++tasks[stream];
  CHECK(tasks == std::vector{1, 2, 199, 199, 5});
  CHECK(result.events == std::vector<EventEdge>{{201, 202, 0}, {400, 401, 0}});
}

TEST_CASE("a split needs no event where another path joins its parts") {
  Dag dag;
  dag.profile.limits.queue_depth = 5;
  dag.add_on_stream(0);
  dag.add_on_stream(1, "A");
  dag.add_on_stream(0, "B");
  CHECK(dag.synchronised().stream_of == Streams{0, 1, 2});
  CHECK(dag.events() == "AB BC");
}

TEST_CASE("nested events: one where GE keeps two") {
  Dag dag;
  dag.add_on_stream(0);
  dag.add_on_stream(0);
  dag.add_on_stream(1, "B");
  dag.add_on_stream(1, "A");
  CHECK(dag.events() == "BC");
}

TEST_CASE("transitive events: two where GE keeps three") {
  Dag dag;
  dag.add_on_stream(0);
  dag.add_on_stream(1, "A");
  dag.add_on_stream(2, "AB");
  CHECK(dag.events() == "AB BC");
}

TEST_CASE("an id is reused once its wait has passed, and not before") {
  Dag dag;
  dag.add_on_stream(0);
  dag.add_on_stream(1, "A");
  const bool answered = GENERATE(false, true);
  dag.add_on_stream(0, answered ? "B" : "");
  dag.add_on_stream(1, "C");
  CHECK(dag.synchronised().ids == (answered ? 1 : 2));
}

TEST_CASE("waits share an event's record, but not a notify's") {
  Dag dag;
  dag.options.notifies = GENERATE(false, true);
  dag.add_on_stream(0);
  dag.add_on_stream(1, "A");
  dag.add_on_stream(2, "A");
  const std::vector<hal::TimedCommand> commands = commands_of(dag.tasks, dag.synchronised());
  CHECK(std::ranges::count(commands, Command::Kind::Record, &hal::TimedCommand::kind) ==
        (dag.options.notifies ? 2 : 1));
  CHECK(std::ranges::count(commands, Command::Kind::Wait, &hal::TimedCommand::kind) == 2);
}

TEST_CASE("streams merge until their events fit the device") {
  Dag dag;
  for (int stream = 0; stream < 4; ++stream) dag.add_on_stream(stream, stream == 3 ? "ABC" : "");
  CHECK(dag.synchronised().ids == 3);
  dag.profile.limits.events = 2;
  const Synchronisation fitted = dag.synchronised();
  CHECK(fitted.streams == 2);
  CHECK(fitted.ids == 1);
}

}  // namespace
}  // namespace jumar::testing
