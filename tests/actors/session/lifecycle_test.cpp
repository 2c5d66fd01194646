#include <atomic>
#include <catch2/generators/catch_generators.hpp>
#include <jumar/graph_builder.hpp>
#include <jumar/simulation.hpp>
#include <nlohmann/json.hpp>
#include <thread>

#include "fixtures.hpp"

namespace jumar::testing {
namespace {

// Both models double a row of positive numbers.
struct Mode {
  const char* model;
  bool slicing;
  int slices;
};

TEST_CASE("each call of the lifecycle works alike on a sliced and on a whole graph") {
  const Mode mode = GENERATE(Mode{"sliced", true, 2}, Mode{"double", true, 1}, Mode{"double", false, 1});
  CAPTURE(mode.model, mode.slicing);
  Session session;
  const GraphHandle graph = session.add("g", model_named(mode.model), GraphOptions{.slicing = mode.slicing});
  CHECK(graph.is_compiled() == !mode.slicing);
  CHECK(graph.needs_rebuild() == mode.slicing);
  CHECK(graph.inputs() == std::vector<std::string>{"x"});
  CHECK(graph.outputs() == std::vector<std::string>{"y"});

  SECTION("add again") {
    session.add("g", model_named(mode.model));
    CHECK(graph.summary().instances == 2);
    CHECK(session.graphs() == std::vector<std::string>{"g"});
    CHECK(code_of([&] { session.add("g", model_named("relu")); }) == "already_exists");
  }
  SECTION("build, compile and load") {
    graph.build({Tensor(DType::F32, {5}, nullptr)});
    CHECK(graph.is_compiled());
    CHECK(!graph.needs_rebuild());
    graph.compile();
    CHECK(!graph.summary().loaded);
    graph.load();
    CHECK(graph.summary().loaded);
    CHECK(graph.counters().compiles == 1);
    CHECK(graph.counters().launches == 0);
  }
  SECTION("run asynchronously") {
    Floats got;
    graph.submit({{"x", row({1, 2})}}, [&](const Result& result) { got = first(result.outputs); }).wait();
    CHECK(got == Floats{2, 4});
    CHECK(first(graph.submit({row({3})}).get()) == Floats{6});
  }
  SECTION("execute on the caller's stream, into the caller's buffers") {
    const HostStream stream = session.create_stream();
    const Tensor middle = session.allocate(DType::F32, {2});
    Floats last(2);
    graph.submit({row({1, 2})}, {.into = {middle}, .stream = stream});
    graph.submit({middle}, {.into = {Tensor::borrow(DType::F32, {2}, last.data())}, .stream = stream});
    session.synchronize(stream);
    CHECK(last == Floats{4, 8});
    CHECK(contains(failure_of([&] { graph.run({row({1})}, {.into = {middle}}); }), "is float32[2], but the output"));
    CHECK(contains(failure_of([&] { graph.run({middle}, {.into = {middle}}); }), "overlaps"));
  }
  SECTION("summary and debug JSON") {
    const auto explained = nlohmann::json::parse(graph.explain({row({1, 2})}));
    CHECK(explained["slices"].size() == mode.slices);
    CHECK(contains(explained["compiled"], "slicing is switched off") == !mode.slicing);
    CHECK(nlohmann::json::parse(graph.explain())["slices"].size() == mode.slices);
    const GraphSummary summary = graph.summary();
    CHECK(summary.slices == mode.slices);
    REQUIRE(summary.variants.size() == mode.slices);
    CHECK(summary.variants[0].inputs == std::vector<std::string>{"x: float32[N]"});
    CHECK(!summary.variants[0].is_static);
    CHECK(summary.variants[0].hits == 1);
    CHECK(summary.variants[0].stream_nodes.at(0).at(0) == (mode.slices == 2 ? "find" : "add"));
  }
  SECTION("gear context") {
    const GraphHandle geared = session.add("geared", graph.model(), GraphOptions{.gears = {{"pair", {{"x", {2}}}}}});
    CHECK(geared.options().gears.at(0).shapes.at("x") == Dims{2});
    CHECK(geared.summary().variants.at(0).gear == "pair");
    CHECK(geared.summary().variants.at(0).is_static);
    CHECK(contains(geared.explain(), "has gears"));
    CHECK(first(geared.run({row({1, 2})})) == Floats{2, 4});
    CHECK(first(geared.run({row({1, 2, 3})})) == Floats{2, 4, 6});
    CHECK(geared.counters().gear_hits == 1);
  }
  SECTION("remove") {
    const Request pending = graph.submit({row({1})});
    session.remove("g");
    CHECK(first(pending.get()) == Floats{2});
    CHECK(session.graphs().empty());
  }
  SECTION("finalize") {
    const Outputs outputs = graph.run({row({1})});
    session.finalize();
    session.finalize();
    CHECK(first(outputs) == Floats{2});
    CHECK(code_of([&] { session.graphs(); }) == "not_found");
  }
}

TEST_CASE("each call on an unknown id fails with not_found") {
  auto session = std::make_unique<Session>();
  CHECK(code_of([&] { session->graph("g"); }) == "not_found");
  CHECK(code_of([&] { session->remove("g"); }) == "not_found");
  CHECK(code_of([&] { session->replace("g", model_named("relu")); }) == "not_found");
  CHECK(code_of([&] { session->variable("v"); }) == "not_found");

  const GraphHandle graph = session->add("g", model_named("relu"));
  const HostStream stream = session->create_stream();
  GENERATE(true, false) ? session->remove("g") : session.reset();
  const std::vector<std::function<void()>> calls{
      [&] { graph.build({row({1})}); },
      [&] { graph.compile(); },
      [&] { graph.load(); },
      [&] { graph.run({row({1})}); },
      [&] { graph.run({row({1})}, {.into = {row({0})}, .stream = stream}); },
      [&] { graph.submit({row({1})}).get(); },
      [&] { graph.summary(); },
      [&] { graph.needs_rebuild(); },
      [&] { graph.is_compiled(); },
      [&] { graph.explain(); },
      [&] { graph.options(); },
      [&] { graph.counters(); },
  };
  for (const auto& call : calls) CHECK(code_of(call) == "not_found");
  std::optional<Error> error;
  graph.submit({row({1})}, [&](const Result& result) { error = result.error; }).wait();
  CHECK(error->code() == ErrorCode::NotFound);
}

TEST_CASE("a replace under load loses no request, and no thread sees the old model after the new") {
  Session session;
  const GraphHandle graph = session.add("g", model_named("relu"));
  std::atomic<int> wrong = 0;
  Tally started;
  {
    std::vector<std::jthread> threads;
    for (int i = 0; i < 3; ++i) {
      threads.emplace_back([&] {
        for (int runs = 0, with_new = 0; with_new < 50; ++runs) {
          const std::string failure = failure_of([&] {
            const float y = first(graph.run({row({1})}))[0];
            y == 2 ? ++with_new : wrong += y != 1 || with_new > 0 ? 1 : 0;
          });
          wrong += failure == "ok" ? 0 : 1;
          if (runs == 10) started.add();
        }
      });
    }
    CHECK(started.reaches(3));
    session.replace("g", model_named("double"));
  }
  CHECK(wrong == 0);
  CHECK(graph.counters().compiles == 1);
}

TEST_CASE("GE case 28: of two variants, the one without hits makes room for a third") {
  // GE evicts by hits. Jumar evicts the least recently used, so that newcomers do not evict each other; both drop V2.
  Simulation simulation(0);
  const GraphHandle graph = simulation.session().add("g", model_named("any_rank"), GraphOptions{.max_variants = 2});
  const auto of_rank = [](size_t rank) { return Inputs{Tensor::zeros(DType::F32, Dims(rank, 2))}; };
  graph.build(of_rank(1));
  graph.build(of_rank(2));
  for (int i = 0; i < 3; ++i) graph.run(of_rank(1));
  CHECK(graph.summary().variants[1].hits == 3);
  CHECK(graph.summary().variants[0].hits == 0);
  graph.build(of_rank(3));
  CHECK(graph.counters().evictions == 1);
  graph.run(of_rank(1));
  CHECK(graph.counters().compiles == 3);
  graph.run(of_rank(2));
  CHECK(graph.counters().compiles == 4);
  CHECK(contains(graph.counters().misses.back(), "'x' is float32[2,2]"));
}

TEST_CASE("variants are bounded in bytes") {
  Simulation simulation(0);
  const Model model = model_of("g (float[] x) => (float[] y) <float[4] w = {1, 2, 3, 4}> { y = Add(x, w) }");
  const auto variants = [&](uint64_t max_bytes) {
    const GraphOptions options{.max_variant_bytes = max_bytes};
    const GraphHandle graph = simulation.session().add(std::to_string(max_bytes), model, options);
    for (const Dims& shape : {Dims{4}, {2, 4}, {2, 2, 4}}) graph.run({Tensor::zeros(DType::F32, shape)});
    return graph.summary().variants.size();
  };
  CHECK(variants(1024) == 3);
  CHECK(variants(8) == 1);
}

TEST_CASE("NonZero, Gather and MatMul over 60 sizes take few compilations") {
  Session session;
  const GraphHandle graph = session.add("g", model_of(R"(
      g (bool[N] keep, float[N, 2] x) => (float[M, 2] y) <int64[1] flat = {-1}, float[2, 2] w = {1, 2, 3, 4}> {
        where = NonZero(keep)
        index = Reshape(where, flat)
        kept = Gather(x, index)
        y = MatMul(kept, w)
      })"));
  for (int64_t kept = 0; kept < 60; ++kept) {
    const Tensor keep = Tensor::zeros(DType::Bool, {64});
    std::ranges::fill(keep.values<bool>().first(kept), true);
    Floats expected;
    for (int64_t i = 0; i < kept; ++i) expected.insert(expected.end(), {4, 6});
    CHECK(first(graph.run({keep, Tensor::of({64, 2}, Floats(128, 1))})) == expected);
  }
  CHECK(graph.counters().compiles <= 4);
}

TEST_CASE("the plan for a size that the device refused does not take over the other sizes") {
  Session session({.devices = {"sim:910b2"}});
  // The NPU has no product over zero elements.
  const GraphHandle graph =
      session.add("g", model_of("g (float[N, 4] x) => (float[4, 4] y) { t = Transpose(x) y = MatMul(t, x) }"));
  for (const int64_t rows : {3, 0, 3, 5})
    CHECK(first(graph.run({Tensor::of({rows, 4}, Floats(4 * rows, 1))}))[0] == rows);
  const std::vector<VariantSummary> variants = graph.summary().variants;
  REQUIRE(variants.size() == 2);
  CHECK(variants[0].hits == 3);
  CHECK(graph.counters().bytes_to_device == sizeof(float) * 4 * (3 + 3 + 5));
}

TEST_CASE("weights exist once across variants, instances and graphs, and trim returns idle memory") {
  Session session({.devices = {"sim:910b2"}});
  GraphBuilder builder;
  const Tensor weight = Tensor::of({512, 512}, Floats(size_t{512} * 512, 1));
  builder.output(builder.add("MatMul", {builder.input({"x", DType::F32}), builder.constant(weight)}));
  const Model model = builder.build();
  for (const char* id : {"a", "a", "b"}) {
    const GraphHandle graph = session.add(id, model);
    for (const Dims& shape : {Dims{2, 512}, {2, 2, 512}}) graph.run({Tensor::zeros(DType::F32, shape)});
  }
  session.graph("a").run({Tensor::zeros(DType::F32, {1024, 512})});
  CHECK(session.devices()[0].loaded_plans == 4);
  CHECK(session.devices()[0].used_bytes > 2 * weight.byte_size());
  session.trim();
  CHECK(session.devices()[0].used_bytes >= weight.byte_size());
  CHECK(session.devices()[0].used_bytes < 2 * weight.byte_size());
}

TEST_CASE("an input with a default may be left out, by name or by position") {
  Session session;
  const GraphHandle graph =
      session.add("g", model_of("g (float[1] a, float[1] x) => (float[1] y) <float[1] a = {5}> { y = Sub(x, a) }"));
  CHECK(first(graph.run({row({7})})) == Floats{2});
  CHECK(first(graph.run({row({1}), row({7})})) == Floats{6});
  CHECK(first(graph.run({{"x", row({7})}})) == Floats{2});
  CHECK(first(graph.run({{"x", row({7})}, {"a", row({3})}})) == Floats{4});
  CHECK(contains(failure_of([&] { graph.run({{"x", row({7})}, {"x", row({3})}}); }), "twice"));
  CHECK(contains(failure_of([&] { graph.run({Tensor(DType::F32, {1}, nullptr)}); }), "no data"));
}

TEST_CASE("the latency histogram brackets its samples") {
  for (const int64_t sample : {int64_t{5}, int64_t{1000}, int64_t{123'456'789}}) {
    Histogram histogram;
    CHECK(histogram.quantile_ns(0.5) == 0);
    for (int i = 0; i < 99; ++i) histogram.add(sample);
    histogram.add(sample * 100);
    CHECK(histogram.quantile_ns(0.99) > sample);
    CHECK(histogram.quantile_ns(0.99) <= sample * 5 / 4);
    CHECK(histogram.quantile_ns(1) > sample * 100);
  }
}

}  // namespace
}  // namespace jumar::testing
