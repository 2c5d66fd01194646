#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <jumar/session.hpp>

namespace jumar {
namespace {

using Catch::Matchers::ContainsSubstring;
using Floats = std::vector<float>;
using Tensors = std::span<const Tensor>;

Tensor list(const Floats& values) { return Tensor::of({std::ssize(values)}, values); }

Model with_operators(const std::string& nodes, std::vector<CustomOperator> operators) {
  return Model::from_text(R"(<ir_version: 10, opset_import: ["": 21, "com.example": 1]>
                             g (float[N] x) => (y) {)" +
                              nodes + "}",
                          {.operators = std::move(operators)});
}

Tensor run(const Model& model, const Floats& x) { return Session().add("g", model).run({list(x)})[0].tensor; }

std::vector<TensorType> like_first(std::span<const TensorType> inputs, const Attributes&) { return {inputs[0]}; }

/// Gives each element `times` times.
CustomOperator stutter() {
  return {.domain = "com.example",
          .op_type = "Stutter",
          .infer =
              [](std::span<const TensorType> inputs, const Attributes& attributes) {
                return std::vector<TensorType>{
                    {DType::F32, {inputs[0].shape[0] * std::get<int64_t>(attributes.at("times"))}}};
              },
          .run =
              [](Tensors inputs, const Attributes& attributes, std::span<Tensor> outputs) {
                for (int64_t i = 0; i < outputs[0].size(); ++i) {
                  outputs[0].values<float>()[i] =
                      inputs[0].values<float>()[i / std::get<int64_t>(attributes.at("times"))];
                }
              }};
}

TEST_CASE("a custom operator with a shape rule serves every size from one compilation") {
  Session session;
  const GraphHandle graph =
      session.add("g", with_operators("a = Neg(x) b = com.example.Stutter <times = 2> (a) y = Relu(b)", {stutter()}));
  CHECK(graph.run({list({-1, 2})})[0].tensor == list({1, 1, 0, 0}));
  CHECK(graph.run({list({-3, -4, 5})})[0].tensor == list({3, 3, 4, 4, 0, 0}));
  CHECK(graph.counters().compiles == 1);
}

TEST_CASE("a shape rule that reads a size compiles for each") {
  CustomOperator custom{.domain = "com.example", .op_type = "Bits"};
  custom.infer = [](std::span<const TensorType> inputs, const Attributes&) {
    return std::vector<TensorType>{{DType::F32, {int64_t{1} << inputs[0].shape[0].value()}}};
  };
  custom.run = [](Tensors, const Attributes&, std::span<Tensor> outputs) {
    std::ranges::fill(outputs[0].values<float>(), 1);
  };
  Session session;
  const GraphHandle graph = session.add("g", with_operators("y = com.example.Bits(x)", {custom}));
  CHECK(graph.run({list({0})})[0].tensor == list({1, 1}));
  CHECK(graph.run({list({0, 0})})[0].tensor == list({1, 1, 1, 1}));
}

TEST_CASE("a custom operator without a shape rule gives outputs of any shape") {
  CustomOperator custom{.domain = "com.example", .op_type = "UpToZero"};
  custom.run = [](Tensors inputs, const Attributes&, std::span<Tensor> outputs) {
    const std::span<float> values = inputs[0].values<float>();
    outputs[0] = Tensor::borrow(DType::F32, {std::ranges::find(values, 0) - values.begin()}, values.data());
  };
  const Model model = with_operators("a = Neg(x) b = com.example.UpToZero(a) y = Add(b, b)", {custom});
  CHECK(run(model, {1, 2, 0, 4}) == list({-2, -4}));
  CHECK(run(model, {0}) == list({}));
}

TEST_CASE("a custom operator sees omitted inputs, may assign its outputs, and replaces a built-in one") {
  CustomOperator custom{.op_type = "Clip", .infer = like_first};
  custom.run = [](Tensors inputs, const Attributes&, std::span<Tensor> outputs) {
    outputs[0] = inputs[inputs[1].dtype() == DType::Undefined ? 2 : 0];
  };
  CHECK(run(with_operators(R"(a = Neg(x) y = Clip(x, "", a))", {custom}), {-1, 2}) == list({1, -2}));
}

TEST_CASE("models with different operators of one name do not share them") {
  Session session;
  for (const float value : {1.0F, 2.0F}) {
    CustomOperator custom{.domain = "com.example", .op_type = "Fill", .infer = like_first};
    custom.run = [value](Tensors, const Attributes&, std::span<Tensor> outputs) { outputs[0] = list({value}); };
    const GraphHandle graph = session.add(std::to_string(value), with_operators("y = com.example.Fill(x)", {custom}));
    CHECK(graph.run({list({0})})[0].tensor == list({value}));
  }
}

TEST_CASE("a custom operator's faults fail the request") {
  CustomOperator custom{.domain = "com.example", .op_type = "Faulty", .infer = like_first};
  const auto attempt = [&] { run(with_operators("[culprit] y = com.example.Faulty(x)", {custom}), {1, 2}); };
  CHECK_THROWS_WITH(attempt(), ContainsSubstring("has no `run`"));
  custom.run = [](Tensors, const Attributes&, std::span<Tensor>) { throw std::logic_error("out of ideas"); };
  CHECK_THROWS_WITH(attempt(), ContainsSubstring("out of ideas") && ContainsSubstring("culprit"));
  custom.run = [](Tensors, const Attributes&, std::span<Tensor> outputs) { outputs[0] = list({1, 2, 3}); };
  CHECK_THROWS_WITH(attempt(), ContainsSubstring("declared as float32[2]"));
  custom.infer = [](auto, auto&) { return std::vector<TensorType>(); };
  CHECK_THROWS_WITH(attempt(), ContainsSubstring("no output 0"));
  CHECK_THROWS_WITH(with_operators("y = Neg(x)", {custom, custom}), ContainsSubstring("given twice"));
}

TEST_CASE("a plugin brings operators") {
  CHECK(run(with_operators("y = com.example.Twice(x)", load_plugin(JUMAR_TEST_PLUGIN)), {1, 3}) == list({2, 6}));
  CHECK_THROWS_WITH(load_plugin("missing.so"), ContainsSubstring("missing.so"));
}

}  // namespace
}  // namespace jumar
