#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <numeric>

#include "hal/ascend/operators/acl_program.hpp"
#include "messages/values/numeric.hpp"
#include "runtime/compile.hpp"
#include "tests/hal/ascend/card_fixture.hpp"

// Primitives for which CANN has no operator of just the same meaning, against the host's results.

using namespace jumar;
using namespace jumar::testing;

namespace {

Type halves(const Dims& shape) { return {DType::F16, shape_of(shape)}; }

/// It hides the first keys from every row, and all keys from the first row.
Tensor mask_of(const Dims& shape) {
  const Tensor mask = wavy_halves(shape);
  const int64_t keys = shape.back();
  for (int64_t i = 0; i < mask.size(); ++i) {
    const bool hidden = i % keys < keys - 5 || (i < keys && mask.size() > keys);
    if (hidden) store_number(DType::F16, mask.data(), i, -INFINITY);
  }
  return mask;
}

size_t scratch_of(const Kernel& kernel) {
  const std::vector<size_t> temporaries = hal::ascend::lower_to_aclnn(kernel).temporaries;
  return std::reduce(temporaries.begin(), temporaries.end());
}

void check_attention(Attention attention, const Dims& queries, const Dims& keys, const Dims& mask) {
  std::vector<Value> inputs = {wavy_halves(queries), wavy_halves(keys), wavy_halves(keys)};
  if (!mask.empty()) inputs.emplace_back(mask_of(mask));
  HandPlan hand(Side::Device);
  std::vector<int> operands;
  for (const Value& input : inputs) operands.push_back(hand.input(halves(input.tensor.shape())));
  hand.output(hand.kernel("attention", attention, operands, {halves(queries)})[0]);

  const auto pool = hal::make_thread_pool(1);
  const auto card = hal::open_device({.name = "ascend", .expand = expand_for_host}, *pool);
  const int products = standin::calls_of("aclnnMatmul");
  const std::vector<Value> results = run_on(card, hand, inputs);
  CHECK(standin::calls_of("aclnnMatmul") == products);
  expect_same(results, run_on(hal::open_device({.name = "sim:910b2", .expand = expand_for_host}, *pool), hand, inputs));
}

}  // namespace

TEST_CASE("attention is one fused call, whichever way heads and masks are shared") {
  const Attention attention{0.25F, GENERATE(false, true)};
  check_attention(attention, {3, 16}, {40, 16}, {3, 40});
  check_attention(attention, {2, 3, 16}, {2, 40, 16}, {});
  check_attention(attention, {2, 3, 4, 16}, {2, 3, 40, 16}, {2, 1, 1, 40});
  check_attention(attention, {2, 3, 4, 16}, {2, 3, 40, 16}, {1, 3, 4, 40});
  check_attention(attention, {2, 3, 2, 1, 16}, {2, 3, 1, 40, 16}, {1, 1, 1, 1, 40});
  check_attention(attention, {2, 4, 3, 16}, {2, 1, 40, 16}, {2, 1, 3, 40});
}

TEST_CASE("attention over a long prompt needs no buffer of all the scores") {
  const Type heads = halves({1, 32, 4096, 128});
  const Type mask = halves({1, 1, 4096, 4096});
  CHECK(scratch_of({Attention(), {heads, heads, heads}, {heads}}) == 0);
  CHECK(scratch_of({Attention(), {heads, heads, heads, mask}, {heads}}) <
        1.1 * static_cast<double>(mask.bytes().value()));
}

TEST_CASE("pools of any rank, dilation and padding run on the card") {
  const FreshCard card;
  const std::string op = GENERATE("MaxPool<", "AveragePool<", "AveragePool<count_include_pad = 1, ");
  card.expect_as_on_host("g (float[1, 2, 5, 4, 6] x) => (y) { y = " + op +
                             "kernel_shape = [3, 2, 2], strides = [2, 1, 3], dilations = [1, 2, 1], "
                             "pads = [2, 0, 1, 0, 1, 1], ceil_mode = 1>(x) }",
                         {wavy({1, 2, 5, 4, 6})});
}

TEST_CASE("ties go where ONNX says, in top-k and in arg-max") {
  const FreshCard card;
  card.expect_as_on_host(R"(g (float[2, 5] x) => (v, i, w, j, last) <int64[1] k = {3}> {
    v, i = TopK(x, k)
    w, j = TopK<largest = 0>(x, k)
    last = ArgMax<axis = 1, select_last_index = 1>(x) })",
                         {Tensor::of<float>({2, 5}, {1, 2, 2, 1, 2, 0, 0, 0, 0, -1})});
}

TEST_CASE("a scatter wraps negative indices, and one that is out of range fails the request") {
  const FreshCard card;
  const std::string graph = R"(g (float[4, 2] x, int64[2, 1] i, float[2, 2] u) => (y, z) {
    y = ScatterND(x, i, u)
    z = ScatterND<reduction = "add">(x, i, u) })";
  card.expect_as_on_host(graph, {wavy({4, 2}), Tensor::of<int64_t>({2, 1}, {-1, 1}), wavy({2, 2})});
  Session session(card.options());
  CHECK_THROWS_WITH(
      session.add("g", model_of(graph)).run({wavy({4, 2}), Tensor::of<int64_t>({2, 1}, {4, 1}), wavy({2, 2})}),
      Catch::Matchers::ContainsSubstring("range"));
}

TEST_CASE("an odd number of 4-bit integers is packed and unpacked on the card") {
  const FreshCard card;
  const std::string type = GENERATE("21", "22");
  const Tensor values = Tensor::of<float>({5}, {0, 7, 3, type == "22" ? -8.0F : 15.0F, 1});
  const std::string pack = "g (float[5] x) => (y) { y = Cast<to = " + type + ">(x) }";
  card.expect_as_on_host(pack, {values});
  const std::vector<Value> packed = Session().add("g", model_of(pack)).run({values});
  card.expect_as_on_host(
      std::string("g (") + (type == "22" ? "int4" : "uint4") + "[5] x) => (y) { y = Cast<to = 1>(x) }", packed);
}
