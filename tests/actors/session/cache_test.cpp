#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <catch2/generators/catch_generators.hpp>
#include <csignal>
#include <jumar/graph_builder.hpp>

#include "fixtures.hpp"

namespace jumar::testing {
namespace {

namespace fs = std::filesystem;

/// Sums 64 ones times `weight`; the first weight is `first_weight`.
Model dense(float first_weight, float weight = 1) {
  Floats weights(size_t{64} * 64, weight);
  weights[0] = first_weight;
  GraphBuilder builder;
  const std::string x = builder.input("x", DType::F32, {"N", 64});
  builder.output(builder.add("MatMul", {x, builder.constant(Tensor::of({64, 64}, weights))}));
  return builder.build();
}

struct Ran {
  Floats output;
  uint64_t compiles = 0;
  uint64_t cache_hits = 0;
};

Ran run_once(const SessionOptions& options, const Model& model,
             const Inputs& inputs = {Tensor::of({1, 64}, Floats(64, 1))}) {
  Session session(options);
  const GraphHandle graph = session.add("g", model);
  const Floats output = first(graph.run(inputs));
  return {output, graph.counters().compiles, graph.counters().cache_hits};
}

std::vector<fs::path> files_in(const std::string& folder) { return {fs::directory_iterator(folder), {}}; }

TEST_CASE("a second session reads every slice from the cache") {
  const Folder folder;
  const SessionOptions options{.devices = {GENERATE("sim", "sim:910b2")}, .cache_dir = folder.root()};
  const auto custom = [] {
    return model_of(R"(g (float[N] x) => (float[1, M] y) {
      a = test.Meet(x)  i = NonZero(a)  f = Cast<to = 1>(i)  s = Softsign(f)  y = test.Meet(s) })",
                    with_meet([] {}));
  };
  const std::vector<std::pair<std::function<Model()>, Inputs>> cases{
      {[] { return dense(2); }, {Tensor::of({1, 64}, Floats(64, 1))}},
      {[] { return model_named("sliced"); }, {row({0, 1, 2})}},
      {[] { return model_named("count_to"); }, {scalar(3), row({1})}},
      {[] { return model_named("grow"); }, {scalar(3), row({1, 2})}},
      {custom, {row({0, 1, 2})}},
  };
  for (const auto& [load, inputs] : cases) {
    const Ran cold = run_once(options, load(), inputs);
    const Ran warm = run_once(options, load(), inputs);
    CHECK(warm.output == cold.output);
    CHECK(warm.compiles == 0);
    CHECK(warm.cache_hits == cold.compiles);
  }
}

TEST_CASE("models that differ in one weight, and other options or devices, never share an entry") {
  const Folder folder;
  const SessionOptions options{.cache_dir = folder.root()};
  CHECK(run_once(options, dense(2)).output[0] == 65);
  const Ran other = run_once(options, dense(3));
  CHECK(other.output[0] == 66);
  CHECK(other.cache_hits == 0);
  CHECK(run_once({.cache_dir = folder.root(), .graph = {.compile = {.fuse = false}}}, dense(2)).cache_hits == 0);
  CHECK(run_once({.devices = {"sim:310p3"}, .cache_dir = folder.root()}, dense(2)).cache_hits == 0);
  CHECK(files_in(folder.root()).size() == 4);
}

TEST_CASE("a damaged or foreign entry is compiled again") {
  const Folder folder;
  const SessionOptions options{.cache_dir = folder.root()};
  const auto read = [](const fs::path& path) {
    std::ifstream file(path, std::ios::binary);
    return std::string(std::istreambuf_iterator<char>(file), {});
  };
  run_once(options, dense(3));
  const std::string foreign = read(files_in(folder.root()).at(0));
  fs::remove_all(folder.root());
  const Model model = dense(2);
  const Floats expected = run_once(options, model).output;
  const fs::path path = files_in(folder.root()).at(0);
  const std::string good = read(path);

  std::vector<std::string> damaged{foreign, "", "not a plan", good.substr(0, 100), good.substr(0, good.size() - 1)};
  for (const size_t place : {size_t{0}, size_t{17}, size_t{30}, size_t{90}, good.size() / 2, good.size() - 1}) {
    damaged.emplace_back(good)[place] ^= 1;
  }
  for (const std::string& bytes : damaged) {
    std::ofstream(path, std::ios::binary) << bytes;
    const Ran ran = run_once(options, model);
    CHECK(ran.output == expected);
    CHECK(ran.compiles == 1);
  }
  CHECK(run_once(options, model).cache_hits == 1);
}

TEST_CASE("a process that is killed while writing leaves a usable cache") {
  const Folder folder;
  const SessionOptions options{.cache_dir = folder.root()};
  run_once(options, dense(2));
  const pid_t child = fork();
  if (child == 0) {
    // The kernel kills it at the write that passes this size.
    const rlimit size{4096, 4096};
    const rlimit no_core{0, 0};
    setrlimit(RLIMIT_FSIZE, &size);
    setrlimit(RLIMIT_CORE, &no_core);
    run_once(options, dense(3));
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  REQUIRE((WIFSIGNALED(status) && WTERMSIG(status) == SIGXFSZ));
  CHECK(files_in(folder.root()).size() == 2);
  CHECK(run_once(options, dense(2)).cache_hits == 1);
  CHECK(run_once(options, dense(3)).output[0] == 66);
  CHECK(run_once(options, dense(3)).cache_hits == 1);
}

TEST_CASE("the cache drops its least recently used entries past its size, and nobody else's files") {
  const Folder folder;
  SessionOptions options{.cache_dir = folder.root()};
  run_once(options, dense(1));
  const fs::path oldest = files_in(folder.root()).at(0);
  options.max_cache_bytes = fs::file_size(oldest) * 5 / 2;
  std::ofstream(folder.root() + "/notes.txt") << std::string(options.max_cache_bytes, 'x');
  run_once(options, dense(2));
  for (const fs::path& path : files_in(folder.root())) {
    fs::last_write_time(path, fs::last_write_time(path) - std::chrono::minutes(path == oldest ? 2 : 1));
  }
  CHECK(run_once(options, dense(1)).cache_hits == 1);
  run_once(options, dense(3));
  CHECK(files_in(folder.root()).size() == 3);
  CHECK(fs::exists(folder.root() + "/notes.txt"));
  CHECK(run_once(options, dense(1)).cache_hits == 1);
  CHECK(run_once(options, dense(2)).cache_hits == 0);
}

TEST_CASE("no change to an entry's file reaches a session that has loaded it") {
  const Folder folder;
  const SessionOptions options{.cache_dir = folder.root()};
  const Inputs ones{Tensor::of({1, 64}, Floats(64, 1))};
  const Floats expected = run_once(options, dense(2)).output;
  Session session(options);
  const GraphHandle graph = session.add("g", dense(2));
  REQUIRE(first(graph.run(ones)) == expected);
  REQUIRE(graph.counters().cache_hits == 1);

  const fs::path path = files_in(folder.root()).at(0);
  const std::string noise(fs::file_size(path), '\x41');
  std::ofstream(path, std::ios::binary | std::ios::in) << noise;
  CHECK(first(graph.run(ones)) == expected);
  fs::resize_file(path, 0);
  CHECK(first(graph.run(ones)) == expected);
}

TEST_CASE("deleting the cache under a running session loses nothing") {
  const Folder folder;
  const SessionOptions options{.cache_dir = folder.root()};
  run_once(options, dense(2));
  Session session(options);
  const GraphHandle graph = session.add("g", dense(2));
  graph.compile();
  fs::remove_all(folder.root());
  CHECK(first(graph.run({Tensor::of({1, 64}, Floats(64, 1))}))[0] == 65);
  CHECK(first(session.add("other", model_named("relu")).run({row({1})})) == Floats{1});
}

}  // namespace
}  // namespace jumar::testing
