#include "fixtures.hpp"

// These need the models that scripts/zoo exports, so they run only when asked for: test_actors_session "[zoo]".

namespace jumar::testing {
namespace {

const std::string kZoo = std::string(std::getenv("JUMAR_DEPS") ? std::getenv("JUMAR_DEPS") : ".deps") + "/zoo-models/";

TEST_CASE("GPT-2 generates with its KV cache in variables", "[.zoo]") {
  const Model model = Model::from_file(kZoo + "gpt2/model.onnx");
  const auto recorded = [](int step, const char* kind, size_t index) {
    const std::string folder = kZoo + "gpt2/test_data_set_" + std::to_string(step) + "/";
    return read_onnx_value(folder + kind + "_" + std::to_string(index) + ".pb").value;
  };
  constexpr size_t kPlainInputs = 3;
  Session session;
  GraphOptions options;
  for (size_t input = kPlainInputs; input < model.inputs().size(); ++input) {
    const std::string& name = model.inputs()[input].name;
    options.variables.push_back({name, name, model.outputs()[input - kPlainInputs + 1].name, 64});
    session.set_variable(name, recorded(0, "input", input));
  }
  const GraphHandle graph = session.add("gpt2", model, options);
  for (int step = 0; step < 32; ++step) {
    const Floats logits =
        first(graph.run({recorded(step, "input", 0), recorded(step, "input", 1), recorded(step, "input", 2)}));
    const Floats expected = floats_in(recorded(step, "output", 0));
    REQUIRE(logits.size() == expected.size());
    CHECK(std::ranges::equal(logits, expected,
                             [](float a, float b) { return std::abs(a - b) <= 1e-3F * (1 + std::abs(b)); }));
  }
  CHECK(graph.counters().compiles <= 2);
  CHECK(graph.counters().moved_bytes == 0);
}

TEST_CASE("with slicing off, all slices of the Piper voice are compiled when it is added", "[.zoo]") {
  Session session;
  const GraphHandle graph =
      session.add("piper", Model::from_file(kZoo + "piper/model.onnx"), GraphOptions{.slicing = false});
  const uint64_t ahead = graph.counters().compiles;
  Inputs inputs;
  for (const char* file : {"input_0.pb", "input_1.pb", "input_2.pb"}) {
    inputs.values.push_back(read_onnx_value(kZoo + "piper/test_data_set_0/" + file).value);
  }
  graph.run(inputs);
  CHECK(graph.summary().slices > 1);
  CHECK(graph.counters().compiles == ahead);
}

TEST_CASE("MiniLM over 200 shapes takes at most 2 compilations", "[.zoo]") {
  Session session;
  const GraphHandle graph = session.add(kZoo + "minilm/model.onnx");
  for (int64_t shape = 0; shape < 200; ++shape) {
    const Dims dims{1 + shape % 4, 1 + shape / 4};
    const Tensor ones = Tensor::of(dims, std::vector<int64_t>(element_count(dims), 1));
    CHECK(graph.run({ones, ones, ones})[0].tensor.shape() == Dims{dims[0], dims[1], 384});
  }
  WARN(graph.counters().compiles << " compilations");
  CHECK(graph.counters().compiles <= 2);
}

}  // namespace
}  // namespace jumar::testing
