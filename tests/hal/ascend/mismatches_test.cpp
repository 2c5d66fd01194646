#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "tests/hal/ascend/card_fixture.hpp"
#include "tests/hal/ascend/runtime.hpp"

// Places where CANN's source differs from its documents, or from exact arithmetic. The stand-in follows the source.

using namespace jumar;
using namespace jumar::testing;
using Catch::Matchers::ContainsSubstring;

TEST_CASE("max pooling stays on the card") {
  const FreshCard card;
  card.expect_as_on_host("g (float[1, 2, 4, 4] x) => (y) { y = MaxPool<kernel_shape = [2, 2]>(x) }",
                         {wavy({1, 2, 4, 4})});
}

TEST_CASE("integer division and remainders are exact past 2^24, and by zero") {
  const FreshCard card(GENERATE("Ascend910B2", "Ascend310P3"));
  const std::string body = " => (q, m, r) { q = Div(a, b) m = Mod(a, b) r = Mod<fmod = 1>(a, b) }";
  card.expect_as_on_host("g (int32[8] a, int32[8] b)" + body,
                         {Tensor::of<int32_t>({8}, {123456789, 16777217, -123456789, 7, -7, 5, INT32_MIN, -6}),
                          Tensor::of<int32_t>({8}, {10, 1, 10, -2, -2, 0, 3, 3})});
  card.expect_as_on_host(
      "g (int64[4] a, int64[1] b)" + body,
      {Tensor::of<int64_t>({4}, {123456789, INT64_MAX, INT64_MIN + 1, -20}), Tensor::of<int64_t>({1}, {-10})});
}

TEST_CASE("casts and angles are exact past the ranges that CANN promises") {
  const FreshCard card(GENERATE("Ascend910B2", "Ascend310P3"));
  card.expect_as_on_host("g (int32[3] x) => (y) { y = Cast<to = 3>(x) }",
                         {Tensor::of<int32_t>({3}, {100'000, -5000, 200})});
  card.expect_as_on_host("g (float[2] x) => (y) { y = Cast<to = 7>(x) }", {Tensor::of<float>({2}, {1e12F, -3e10F})});
  card.expect_as_on_host("g (int64[1] x) => (y) { y = Cast<to = 1>(x) }",
                         {Tensor::of<int64_t>({1}, {int64_t{1} << 40})});
  card.expect_as_on_host("g (float[2] x) => (s, c, t) { s = Sin(x) c = Cos(x) t = Tan(x) }",
                         {Tensor::of<float>({2}, {100'000, -131'071})});
}

TEST_CASE("an RMS norm of short rows runs on a 310P") {
  const FreshCard card("Ascend310P3");
  card.expect_as_on_host(R"(g (float[2, 4] x, float[4] w) => (y) <float e = {0.00001}, int64[1] last = {1}> {
    s = Mul(x, x) m = ReduceMean(s, last) v = Add(m, e) d = Sqrt(v) n = Div(x, d) y = Mul(n, w) })",
                         {wavy({2, 4}), wavy({4})});
}

TEST_CASE("an operator without a kernel falls back, in whichever phase and with whichever code CANN says so") {
  const auto [name, node] =
      GENERATE(table<std::string, std::string>({{"Convolution", "Conv(x, x)"},
                                                {"AvgPool2d", "AveragePool<kernel_shape = [2, 2]>(x)"},
                                                {"MaxPool", "MaxPool<kernel_shape = [2, 2]>(x)"},
                                                {"Round", "Round(x)"},
                                                {"Tanh", "Tanh(x)"}}));
  const std::string graph = "g (float[1, 2, 4, 4] x) => (y) { y = " + node + " }";
  const FreshCard card;
  // If the call has passed its first-use check, this is a failure at these sizes only.
  if (GENERATE(false, true)) card.expect_as_on_host(graph, {wavy({1, 2, 4, 4})});
  standin::remove_kernel(name);
  CHECK_THAT(card.expect_fallback(graph, {wavy({1, 2, 4, 4})}), ContainsSubstring("aclnn" + name));
}

TEST_CASE("a card without its kernel package is unavailable, and the message says what to do") {
  const FreshCard card("Ascend910B3");
  standin::remove_kernel("*");
  CHECK_THROWS_WITH(Session(card.options()), ContainsSubstring("kernel package"));
  CHECK_THAT(list_devices().back().reason, ContainsSubstring("kernel package") && ContainsSubstring("ASCEND_OPP_PATH"));
}

TEST_CASE("ordinary memory of any size and alignment crosses to the card and back") {
  const FreshCard card;
  const int64_t count = GENERATE(3, (int64_t{9} << 20) / 4);
  const Tensor whole = wavy({count + 1});
  const Tensor unaligned = Tensor::borrow(DType::F32, {count}, whole.data() + sizeof(float));
  Session session(card.options());
  const GraphHandle graph = session.add("g", model_of("g (float[N] x) => (y) { y = Concat<axis = 0>(x, x) }"));
  const Tensor twice = graph.run({unaligned})[0].tensor;
  CHECK(std::memcmp(twice.data(), unaligned.data(), unaligned.byte_size()) == 0);
  CHECK(std::memcmp(twice.data() + unaligned.byte_size(), unaligned.data(), unaligned.byte_size()) == 0);
}

TEST_CASE("each Gather of a request has its own aligned flag") {
  const FreshCard card;
  card.expect_as_on_host("g (float[4] x, int64[4] i, int64[2] j) => (y) { a = Gather(x, i) y = Gather(a, j) }",
                         {wavy({4}), Tensor::of<int64_t>({4}, {3, 2, -1, 0}), Tensor::of<int64_t>({2}, {1, -2})});
}

TEST_CASE("an average pool is not captured") {
  const FreshCard card;
  const int before = standin::calls_of("aclmdlRICaptureBegin");
  card.expect_as_on_host("g (float[1, 2, 4, 4] x) => (y) { y = AveragePool<kernel_shape = [2, 2]>(x) }",
                         {wavy({1, 2, 4, 4})});
  CHECK(standin::calls_of("aclmdlRICaptureBegin") == before);
}

TEST_CASE("a running sum of many long rows keeps the kernel that was checked") {
  const FreshCard card;
  const auto executor = hal::make_thread_pool(1);
  const Type rows{DType::F32, {100, 128, 512}};
  const Kernel kernel{Cumulative{ReduceOp::Sum, 2}, {rows}, {rows}};
  CHECK(hal::open_device({.name = "ascend"}, *executor)->refusal("vector", kernel).empty());
}

TEST_CASE("a thread that had no CANN context has none after using a session") {
  const FreshCard card;
  int status = 0;
  std::thread([&] {
    Session session(card.options());
    const Tensor pinned = session.allocate(DType::F32, {4});
    std::ranges::fill(pinned.values<float>(), 1.0F);
    session.add("g", model_of("g (float[4] x) => (y) <float[4] w = {1, 2, 3, 4}> { y = Mul(x, w) }")).run({pinned});
    void* context = nullptr;
    status = call_runtime("aclrtGetCurrentContext", &context);
  }).join();
  CHECK(status == 107002);
}

TEST_CASE("an unknown chip gets its limits from CANN, and CANN decides its types") {
  const FreshCard card("Ascend950PR_9599");
  const auto executor = hal::make_thread_pool(1);
  const auto device = hal::open_device({.name = "ascend"}, *executor);
  CHECK(device->profile().limits.streams == standin::kStreamsOfUnknownChip);
  const Type halves{DType::BF16, {4}};
  CHECK(device->refusal("vector", {Binary{BinaryOp::Add}, {halves, halves}, {halves}}).empty());
  CHECK(device->refusal("collective", {Collective{Collective::Kind::Broadcast}, {halves}, {halves}}).empty());
}

TEST_CASE("a card is listed although CANN does not tell its version") {
  const FreshCard card;
  standin::inject("aclrtGetVersion", 207000);
  CHECK(list_devices().back().description == "Ascend910B2 through CANN");
}
