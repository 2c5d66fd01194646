#include "fixtures.hpp"

namespace jumar::testing {
namespace {

std::string refusal_of(const std::string& text) {
  SessionOptions options;
  return failure_of([&] { read_options(text, options); });
}

TEST_CASE("options are read from YAML and JSON, nested or at the top level") {
  SessionOptions options;
  read_options(
      "\xEF\xBB\xBF"
      "threads: 3\r\ndevices: sim:910b2\r\nmax_batch: 4\r\nfuse: false\r\n"
      "graph:\r\n  compile: {nodes: {conv: {label: a, after: [b, c]}}}\r\n"
      "  gears: [{label: small, shapes: {x: [1, 3]}}]\r\n",
      options);
  read_options(R"({"variables": [{"name": "kv", "input": "past"}], "streams": 2})", options);
  read_options("nodes: [a:1]", options);
  read_options("nodes: {relu: {fp32: true}}", options);
  CHECK(options.nodes == std::vector<std::string>{"a:1"});
  CHECK(options.graph.compile.nodes.at("relu").fp32);
  CHECK(options.threads == 3);
  CHECK(options.devices == std::vector<std::string>{"sim:910b2"});
  CHECK(options.graph.max_batch == 4);
  CHECK(!options.graph.compile.fuse);
  CHECK(options.graph.compile.streams == "2");
  CHECK(options.graph.compile.nodes.at("conv").after == std::vector<std::string>{"b", "c"});
  CHECK(options.graph.gears.at(0).shapes.at("x") == Dims{1, 3});
  CHECK(options.graph.variables.at(0).input == "past");
}

TEST_CASE("a mistake in options is reported with its place") {
  CHECK(
      contains(refusal_of("seed: 1\nthread: 2"), "line 2, column 1: unknown key 'thread'; the keys here are devices"));
  CHECK(contains(refusal_of("nodes: {a: {lable: x}}"), "line 1, column 13: unknown key 'lable'"));
  CHECK(contains(refusal_of("threads: many"), "column 10: 'many' is not a whole number"));
  CHECK(contains(refusal_of("seed: -1"), "not a whole number in range"));
  CHECK(contains(refusal_of("fuse: 2"), "true or false"));
  CHECK(contains(refusal_of("seed: 1\nseed: 2"), "twice"));
  CHECK(contains(refusal_of("devices: [sim"), "invalid_argument: line"));
  CHECK(contains(refusal_of("devices: &a [*a]"), "limit_exceeded"));
  SessionOptions options;
  CHECK(contains(failure_of([&] { read_options_file("missing.yaml", options); }), "not_found: missing.yaml"));
}

TEST_CASE("options that do not fit are refused when the session is made or the graph is added") {
  CHECK(code_of([] { Session({.threads = -1}); }) == "invalid_argument");
  CHECK(contains(failure_of([] { Session({.devices = {"sim:nonesuch"}}); }), "nonesuch"));
  Session session;
  const std::vector<GraphOptions> wrong{
      {.gears = {{"a", {{"z", {1, 2}}}}}},
      {.gears = {{"a", {{"x", {1, 3}}}}}},
      {.gears = {{"a", {{"x", {-1, 2}}}}}},
      {.gears = {{"a", {}}}},
      {.gears = {{"a", {{"x", {1, 2}}}}, {"a", {{"x", {2, 2}}}}}},
      {.variables = {{"v", "z"}}},
      {.variables = {{"v"}}},
      {.variables = {{"v", "x"}, {"w", "x"}}},
      {.max_in_flight = 0},
      {.compile = {.streams = "some"}},
  };
  for (const GraphOptions& options : wrong) {
    CHECK(code_of([&] { session.add("g", model_named("dense"), options); }) == "invalid_argument");
  }
  CHECK(session.graphs().empty());
}

}  // namespace
}  // namespace jumar::testing
