#include <algorithm>
#include <catch2/catch_test_macros.hpp>

#include "tests/runtime/passes/tune/comparison.hpp"

// What the pass makes of whole patterns.

namespace jumar::test {
namespace {

using Tasks = std::vector<std::string>;

TEST_CASE("a convolution chain changes layout only at its ends, and adds no guard") {
  Comparison test;
  const Var x = test.input({test.symbol(2), 20, test.symbol(11), test.symbol(9)});
  const Var first = ops::unary(UnaryOp::Relu, conv(x, test.weights({12, 20, 3, 3}), 1) + test.weights({12, 1, 1}));
  const Var gate =
      ops::unary(UnaryOp::Sigmoid, conv(ops::reduce(ReduceOp::Max, first, {2, 3}), test.weights({12, 12, 1, 1})));
  const Var second = ops::unary(UnaryOp::Relu, conv(first * gate, test.weights({12, 12, 1, 1})) + first);
  const Var joined = ops::concat({ops::slice(second, 1, 2, 6), first}, 1);
  const auto result = test.run({ops::pool(joined, {Pool::Kind::Max, {2, 2}, {{2, 2}, {1, 1}, {0, 0}}, {0, 0}})});
  CHECK(result.error < kRounding);
  CHECK(result.new_guards == 0);
  CHECK(result.tasks == Tasks{"View", "direct", "ReduceMax", "matmul", "Mul", "matmul", "View", "Concat",
                              "channels-last pool", "View"});
}

TEST_CASE("a transposed weight is packed without a transposed copy") {
  Comparison test;
  const Var stored = test.weights({21, 30});
  int copies = 0;
  const Var copy = ops::swap_axes(stored, 0, 1);
  REQUIRE(copy.constant()->transpose() == stored.constant());
  const auto make_copy = [&copies, copy = copy.constant()] { return ++copies, copy->tensor(); };
  const ConstantPtr transposed = Constant::derived({1}, DType::F32, {30, 21}, make_copy, stored.constant());
  const Var w = copy.builder->constant(transposed);
  const auto result = test.run({ops::matmul(test.input({9, 30}), w)});
  CHECK(result.error < kRounding);

  copies = 0;
  transposed->release();
  const ConstantPtr& packed = result.tuned.values[result.tuned.nodes.back().inputs[1]].constant;
  packed->release();
  CHECK(packed->tensor().dtype() == DType::U32);
  CHECK(copies == 0);
}

TEST_CASE("a large weight is packed in pieces, and spoiled only if nothing else holds it") {
  for (const bool held : {false, true}) {
    Comparison test;
    const Var stored = test.weights({4201, 1030});
    const Tensor original = stored.constant()->tensor();
    const ConstantPtr reloadable = Constant::derived({1}, DType::F32, {4201, 1030}, [&] { return original.clone(); });
    const Tensor holder = held ? reloadable->tensor() : original;
    const Var w = ops::swap_axes(stored.builder->constant(reloadable), 0, 1);
    CHECK(test.run({ops::matmul(test.input({1, 1030}), w)}).error < kRounding);
    CHECK(holder == original);
    CHECK(reloadable->tensor() == original);
  }
}

TEST_CASE("many weights that fit 16 bits are stored so, for any number of rows") {
  for (const DType half : {DType::BF16, DType::F16}) {
    Comparison test;
    const auto rounded = [&](const Dims& shape) {
      const Var wide = ops::cast(ops::cast(test.weights(shape), half), DType::F32);
      return wide.builder->constant(wide.constant()->tensor());
    };
    const Var table = rounded({37, 2400});
    const Var narrow = rounded({49, 83});
    const Var typed = test.weights({30, 21}, half);
    const Var zeros = ops::cast(test.input({5}) * 0.0, DType::I32);
    const Var tokens = zeros + table.builder->constant(Tensor::of<int32_t>({5}, {0, 36, -2, 15, 16}));
    std::vector<Var> outputs = {ops::gather(table, tokens), ops::matmul(test.input({1, 2048}), rounded({2048, 2048})),
                                ops::matmul(test.input({3, 30}), ops::cast(typed, DType::F32)),
                                ops::matmul(test.input({3, 30}), test.weights({30, 21}))};
    for (const int64_t rows : {1, 4, 5, 14, 25, 70}) {
      outputs.push_back(random_tail(test, ops::matmul(test.input({rows, 49}), narrow), 1));
      outputs.push_back(random_tail(test, ops::matmul(test.input({rows, 2400}), ops::swap_axes(table, 0, 1)), 1));
    }
    outputs.push_back(ops::matmul(test.input({20, 800}), rounded({800, 300})));
    const Digest key = table.constant()->key();
    const auto result = test.run(outputs);
    CHECK(result.error < kRounding);
    CHECK(std::ranges::count_if(result.tuned.nodes, [&](const Node& node) {
            return name_of(node.op).ends_with(" " + std::string(name_of(half)) + " weights");
          }) == 15);
    for (const GraphValue& value : result.tuned.values) CHECK((!value.constant || value.constant->key() != key));
  }
}

TEST_CASE("a table that is both gathered from and multiplied by is held once") {
  Comparison test;
  const Var table = test.weights({37, 24});
  // Adding an input's zeros keeps the gather from being folded.
  const Var zeros = ops::cast(test.input({2, 3}) * 0.0, DType::I32);
  const Var tokens = zeros + table.builder->constant(Tensor::of<int32_t>({2, 3}, {0, 36, -1, 15, 16, -37}));
  const Var embedded = ops::gather(table, tokens);
  const Digest key = table.constant()->key();
  const auto result = test.run({embedded, ops::matmul(embedded, ops::swap_axes(table, 0, 1)) * 0.0});
  CHECK(result.error == 0);
  for (const GraphValue& value : result.tuned.values) CHECK((!value.constant || value.constant->key() != key));
}

TEST_CASE("pads, gathers, softmax and reshapes follow a convolution into its layout") {
  Comparison test;
  Var y = conv(test.input({2, 20, 6, 5}), test.weights({7, 20, 1, 1}));
  y = ops::pad(y, {0, 1, 2, 0}, {0, 0, 1, 3}, ops::scalar_like(y, 2));
  y = ops::softmax(ops::gather(y, y.builder->constant(Tensor::of<int64_t>({3}, {4, 0, 4})), 2), 1);
  const auto result = test.run({ops::swap_axes(conv(ops::reshape(y, {2, 8, 24}), test.weights({4, 8, 1})), 1, 2)});
  CHECK(result.error < kRounding);
  CHECK(result.count("View") == 1);
}

TEST_CASE("an upsampling after the last convolution is transposed while it is small") {
  Comparison test;
  const Var y = conv(test.input({1, 20, 2, 5}), test.weights({7, 20, 1, 1}));
  const auto result = test.run({ops::gather(y, y.builder->constant(Tensor::of<int64_t>({4}, {0, 0, 1, 1})), 2)});
  CHECK(result.error < kRounding);
  CHECK(result.tasks == Tasks{"View", "matmul", "View", "Gather"});
}

TEST_CASE("activations become tails in the spellings that lowerings give them") {
  const std::vector<std::function<Var(Var)>> activations = {
      [](Var x) { return ops::unary(UnaryOp::Gelu, x); },
      [](Var x) { return ops::unary(UnaryOp::GeluTanh, x); },
      [](Var x) { return ops::unary(UnaryOp::Tanh, x); },
      [](Var x) { return ops::unary(UnaryOp::Sigmoid, x) * x; },
      [](Var x) { return clip(x, 0, 6); },
      [](Var x) { return clip(x, 1, -1); },
      [](Var x) { return ops::binary(BinaryOp::Max, ops::binary(BinaryOp::Min, x, 1.0), -1.0); },
      [](Var x) { return clip(x * 0.2 + 0.5, 0, 1); },
      [](Var x) { return x * clip(x * (1.0 / 6) + 0.5, 0, 1); },
      [](Var x) { return ops::select(ops::binary(BinaryOp::Less, x, 0.0), x * 0.1, x); }};
  for (size_t index = 0; index < activations.size(); ++index) {
    CAPTURE(index);
    Comparison test;
    const auto result =
        test.run({activations[index](ops::matmul(test.input({9, 30}), test.weights({30, 21})) + test.weights({21}))});
    CHECK(result.error < kRounding);
    CHECK(result.tasks == Tasks{"matmul"});
  }
}

TEST_CASE("a value that something else reads ends a tail") {
  Comparison test;
  const Var biased = ops::matmul(test.input({4, 8}), test.weights({8, 4})) + test.weights({4});
  const Var by_row = ops::matmul(test.input({4, 8}), test.weights({8, 4})) + test.weights({4, 1});
  const auto result = test.run({biased, ops::unary(UnaryOp::Relu, biased), by_row});
  CHECK(result.error < kRounding);
  CHECK(result.tasks == Tasks{"matmul", "matmul", "Add", "Relu"});
}

TEST_CASE("the sum of two kernels is the tail of one") {
  Comparison test;
  const Var x = test.input({6, 8});
  const auto result = test.run({ops::matmul(x, test.weights({8, 5})) + ops::matmul(x, test.weights({8, 5}))});
  CHECK(result.error < kRounding);
  CHECK(result.tasks == Tasks{"matmul", "matmul"});
}

TEST_CASE("a quantised matmul takes its scale, bias and activation along") {
  Comparison test;
  const Var sums = ops::matmul(test.input({10, 40}, DType::U8), test.weights({40, 24}, DType::I8),
                               test.input({}, DType::U8), test.weights({24}, DType::I8));
  const auto result =
      test.run({ops::unary(UnaryOp::Relu, ops::cast(sums, DType::F32) * test.input({24}) + test.weights({24}))});
  CHECK(result.error < kRounding);
  CHECK(result.tasks == Tasks{"matmul"});
}

TEST_CASE("self-attention is one projection, one attention and no transpose") {
  Comparison test;
  const Size batch = test.symbol(2);
  const Size length = test.symbol(13);
  const Var x = test.input({batch, length, 32});
  auto heads = [&](bool biased) {
    const Var y = ops::matmul(x, test.weights({32, 32}));
    return ops::swap_axes(ops::reshape(biased ? y + test.weights({32}) : y, {batch, length, 4, 8}), 1, 2);
  };
  const Var mixed = ops::attention(heads(true), heads(false), heads(true), test.input({batch, 1, 1, length}), 0.1F);
  const auto result =
      test.run({ops::matmul(ops::reshape(ops::swap_axes(mixed, 1, 2), x.shape()), test.weights({32, 32})) + x});
  CHECK(result.error < kRounding);
  CHECK(result.new_guards == 0);
  CHECK(result.tasks == Tasks{"matmul", "blocked attention", "matmul"});
}

TEST_CASE("a reshape that strides cannot express is made in memory") {
  Comparison test;
  const Var b = ops::reshape(ops::swap_axes(test.input({4, 6, 5}), 0, 1), {24, 5});
  const auto result = test.run({ops::matmul(test.input({3, 24}), b)});
  CHECK(result.error < kRounding);
  CHECK(result.tasks == Tasks{"View", "strided matmul"});
}

TEST_CASE("16-bit floats are computed in F32") {
  Comparison test;
  const Var x = test.input({1, 20, 5, 5}, DType::F16);
  const auto result =
      test.run({ops::matmul(conv(x, test.weights({4, 20, 3, 3}, DType::F16), 1), test.weights({5, 3}, DType::F16))});
  CHECK(result.error < 2e-3);
  CHECK(result.count("direct") + result.count("matmul") == 2);
}

TEST_CASE("packed weights are the same constant at every size") {
  auto packed_key = [](int64_t size) {
    Comparison test;
    const Var w = test.weights({32, 32, 3, 3});
    const Graph tuned = test.run({conv(test.input({1, 32, size, size}), w, 1)}).tuned;
    return tuned.values[tuned.nodes[1].inputs[1]].constant->key();
  };
  CHECK(packed_key(2) == packed_key(20));
}

}  // namespace
}  // namespace jumar::test
