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

TEST_CASE("sizes take units") {
  const std::map<std::string, uint64_t> sizes{{"4096", 4096},
                                              {"512MiB", 512 << 20},
                                              {"2 kb", 2000},
                                              {"1.5GB", 1'500'000'000},
                                              {"3Ki", 3072},
                                              {"7B", 7},
                                              {"18446744073709551615", UINT64_MAX}};
  for (const auto& [text, bytes] : sizes) {
    SessionOptions options;
    for (const std::string key : {"device_memory", "max_cache_bytes", "max_variant_bytes"}) {
      read_options(key + ": " + text, options);
    }
    CHECK(options.device_memory == bytes);
    CHECK(options.max_cache_bytes == bytes);
    CHECK(options.graph.max_variant_bytes == bytes);
  }
  for (const std::string text : {"-1", "1.5", "GiB", "2 parsecs", "1,5GB", "16EiB", "nan", "inf"}) {
    CHECK(contains(refusal_of("device_memory: " + text), "is not a size"));
  }
}

TEST_CASE("JSON's surrogates spell characters, and the bytes of names that are not UTF-8") {
  SessionOptions options;
  read_options(R"({"cache_dir": "\ud83d\ude00 caf\udce9", "trace": "a\\ud83d\\ude00"})", options);
  CHECK(options.cache_dir == "\xF0\x9F\x98\x80 caf\xE9");
  CHECK(options.trace == R"(a\ud83d\ude00)");
  read_options("cache_dir: caf\xE9", options);
  CHECK(options.cache_dir == "caf\xE9");
}

TEST_CASE("lines may end in carriage returns, and a syntax error shows its line") {
  SessionOptions options;
  read_options("# a comment\rseed: 5\r", options);
  CHECK(options.seed == 5);
  CHECK(contains(refusal_of("seed:\xC2\xA0 1\nthreads: 2"), "this is not valid YAML or JSON"));
  CHECK(contains(refusal_of("graph:\n\tmax_batch: 2"), R"("\tmax_batch: 2")"));
}

TEST_CASE("a second document is refused unless it is empty") {
  CHECK(contains(refusal_of("seed: 1\n---\nseed: 2"), "line 3, column 1: a second YAML document"));
  CHECK(contains(refusal_of("{\"seed\": 1}\n{\"seed\": 2}"), "a second YAML document"));
  SessionOptions options;
  read_options("---\nseed: 5\n...\n---\n# nothing\n", options);
  CHECK(options.seed == 5);
}

TEST_CASE("a mistyped key gets the nearest one, if one is near") {
  CHECK(contains(refusal_of("max-in-flight: 2"), "Did you mean 'max_in_flight'?"));
  CHECK(contains(refusal_of("nodes: {a: {lable: x}}"), "Did you mean 'label'?"));
  CHECK(!contains(refusal_of("colour: red"), "Did you mean"));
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
