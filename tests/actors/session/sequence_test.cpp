#include <catch2/generators/catch_generators_range.hpp>
#include <jumar/simulation.hpp>
#include <set>

#include "fixtures.hpp"

// The simulation verifies each message as a FlatBuffer, and finish() throws if one was not.

namespace jumar::testing {
namespace {

using Lines = std::vector<std::string>;

GraphHandle add_forked(Simulation& simulation) {
  GraphOptions options;
  options.compile.nodes["right"].label = "side";
  return simulation.session().add("g", model_named("forked"), options);
}

/// "sender -> receiver: Kind" without numbers, for the log's messages of `kinds` from line `from` on.
Lines sequence(const Simulation& simulation, size_t from, const std::set<std::string>& kinds = {}) {
  Lines lines;
  for (const std::string& entry : std::span(simulation.log()).subspan(from)) {
    std::string line = entry.substr(0, entry.find(" {")).substr(entry.find(' ') + 1);
    for (size_t digit = 0; (digit = line.find_first_of("0123456789")) != std::string::npos;) line.erase(digit - 1, 2);
    for (size_t device = 0; (device = line.find("device stream")) != std::string::npos;) line.erase(device, 7);
    if (kinds.empty() || kinds.contains(line.substr(line.rfind(' ') + 1))) lines.push_back(line);
  }
  return lines;
}

TEST_CASE("a request on two streams with a NonZero follows the documented sequence over two slices") {
  Simulation simulation(GENERATE(range(0, 10)));
  const GraphHandle graph = add_forked(simulation);
  CHECK(first(graph.run({row({-1, 1, -2})})) == Floats{0, 2});

  const Lines compiling{"graph g -> session: CompileSlice", "session -> worker: CompileSlice",
                        "worker -> placer: Place", "placer -> worker: Placed", "worker -> graph g: SliceCompiled"};
  const std::string launch = "graph g -> stream: Launch";
  const std::string done = "stream -> graph g: StreamDone";
  Lines expected{"host -> graph g: Run"};
  for (const Lines& part : {compiling, {done, done}, compiling, {done}})
    expected.insert(expected.end(), part.begin(), part.end());
  CHECK(sequence(simulation, 0, {"Run", "CompileSlice", "Place", "Placed", "SliceCompiled", "StreamDone"}) == expected);

  // Once warm, only the streams take part. The seed orders the messages of the first slice.
  simulation.settle();
  const size_t warm = simulation.log().size();
  graph.run({row({-1, 1, -2})});
  Lines again = sequence(simulation, warm);
  REQUIRE(again.size() == 8);
  CHECK(again[5] == done);
  std::sort(again.begin() + 1, again.begin() + 6);
  CHECK(again ==
        Lines{"host -> graph g: Run", launch, launch, done, done, "stream -> stream: EventRecorded", launch, done});
  simulation.finish();
}

TEST_CASE("withholding EventRecorded stalls the consumer, and not the producer") {
  Simulation simulation(GENERATE(range(0, 10)));
  const GraphHandle graph = add_forked(simulation);
  simulation.withhold("EventRecorded");
  const Request request = graph.submit({row({-1, 1})});
  simulation.settle();
  CHECK(sequence(simulation, 0, {"Launch"}).size() == 2);
  CHECK(sequence(simulation, 0, {"StreamDone"}).size() == 1);
  CHECK(contains(failure_of([&] { request.wait(); }), "deadlock"));
  simulation.clear_faults();
  CHECK(first(request.get()) == Floats{0});
  simulation.finish();
}

TEST_CASE("messages per request do not grow with operators") {
  const auto messages = [](int operators) {
    std::string body;
    for (int i = 0; i < operators; ++i) body += "v" + std::to_string(i + 1) + " = Sin(v" + std::to_string(i) + ")\n";
    Simulation simulation(0, {.graph = {.compile = {.fuse = false}}});
    const Model model = model_of("g (float[1] v0) => (float[1] v" + std::to_string(operators) + ") {" + body + "}");
    const GraphHandle graph = simulation.session().add("g", model);
    graph.run({row({1})});
    simulation.settle();
    const size_t warm = simulation.log().size();
    graph.run({row({1})});
    return simulation.log().size() - warm;
  };
  CHECK(messages(1) == 3);
  CHECK(messages(100) == 3);
}

}  // namespace
}  // namespace jumar::testing
