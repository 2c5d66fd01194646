#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/runtime/plan/compiling.hpp"

namespace jumar::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

struct Npu : Compiler {
  Npu() : Compiler("910b2") { options = {.fuse = false, .streams = "1"}; }
};

Engine refusing(const std::string& name) {
  return {.name = name, .on_host = true, .refusal = [](const Operation&) { return "never"; }};
}

// GE trusts an engine and a library that are recorded on a node. Jumar has one pin, and always checks it.
TEST_CASE("GE case 17: pinning") {
  Npu npu;
  npu.target.extensions.engines = {{.name = "mine", .rank = 5}, refusing("picky")};
  npu.options.exclude_engines = {"vector", "aicpu", "host", "mine"};
  const auto compile = [&] { return npu.compile("g (float[N] x) => (float[N] y) { [r] y = Relu(x) }", {wavy({4})}); };
  CHECK_THROWS_WITH(compile(), ContainsSubstring("node 'r' (Relu)") && ContainsSubstring("picky: never"));
  npu.options.nodes["r"].engine = "mine";
  CHECK(tasks_of(compile()) == "Copy Relu@mine Copy");
  npu.options.nodes["r"].engine = "picky";
  CHECK_THROWS_WITH(compile(), ContainsSubstring("picky: never"));
}

// Shapes are symbolic here, so the gathers and the concat are no tasks at all, and NonZero is a host kernel.
TEST_CASE("GE case 18: shape arithmetic leaves the device") {
  const CompiledSlice slice =
      Npu().compile(R"(g (float[N, M] x) => (int64[1, K] y) <int64 i = {0}, int64 j = {1}, int64[1] axis = {0}> {
    shape = Shape(x)
    n = Gather(shape, i)
    m = Gather(shape, j)
    rows = Unsqueeze(n, axis)
    columns = Unsqueeze(m, axis)
    both = Concat<axis = 0>(rows, columns)
    y = NonZero(both)
  })",
                    {wavy({2, 3})});
  CHECK(tasks_of(slice) == "Sizes@host Cast@host NonZero@host");
}

TEST_CASE("GE cases 18 and 19: arithmetic on a few host elements moves, if it is allowed and the host takes it") {
  Npu npu;
  const auto tasks = [&] {
    return tasks_of(npu.compile(R"(g (float[N] x) => (float[1] y) {
      shape = Shape(x)
      count = Cast<to = 1>(shape)
      y = Sqrt(count)
    })",
                                {wavy({4})}));
  };
  SECTION("moved") { CHECK_THAT(tasks(), ContainsSubstring("Sqrt@host")); }
  SECTION("switched off, as at GE's O1") {
    npu.options.host_shape_arithmetic = false;
    CHECK_THAT(tasks(), ContainsSubstring("Sqrt@vector"));
  }
  SECTION("refused by the host's only engine") {
    npu.options.exclude_engines = {"host"};
    npu.target.extensions.engines = {
        {.name = "shapes", .rank = 20, .on_host = true, .refusal = [](const Operation& op) {
           return op.primitive == "Sqrt" ? "no roots" : "";
         }}};
    CHECK_THAT(tasks(), ContainsSubstring("Sizes@shapes") && ContainsSubstring("Sqrt@vector"));
  }
}

// GE's stacks are ONNX's sequences. They always move, since no device kernel takes one.
TEST_CASE("GE case 20: exactly the sequence operators move") {
  Npu npu;
  npu.options.host_fallback = false;
  const CompiledSlice slice = npu.compile(R"(g (seq(float[N]) s, float[N] x) => (seq(float[N]) t, float[N] y) {
    [relu] r = Relu(x)
    [push] t = SequenceInsert(s, r)
    [add] y = Add(r, x)
  })",
                                          {Value(ValueKind::Sequence, {wavy({64})}), wavy({64})});
  CHECK_THAT(tasks_of(slice), ContainsSubstring("Relu@vector") && ContainsSubstring("Add@vector"));
  REQUIRE(!slice.report.fallbacks.empty());
  for (const PlanReport::Fallback& fallback : slice.report.fallbacks) {
    CHECK(slice.plan.origins[fallback.origins.at(0)].name == "push");
    CHECK_THAT(fallback.reason, ContainsSubstring("dynamic data flow"));
  }
}

TEST_CASE("each distinct question is asked once, and answers that are given are not asked again") {
  Npu npu;
  int asked = 0;
  npu.target.refusal = [&](std::string_view engine, const Kernel& kernel) {
    ++asked;
    return hal::refusal(npu.profile, engine, kernel);
  };
  PreparedSlice slice = npu.prepare("g (float[N] x) => (float[N] y) { a = Sin(x) b = Sin(a) y = Sin(b) }", {wavy({4})});
  SupportAnswers answers;
  for (const SupportQuestion& question : support_questions(slice, npu.target, npu.constants)) {
    answers[question.key] = answer_question(question, npu.target);
  }
  CHECK(asked == 3);  // cube, vector and aicpu
  finish_slice(std::move(slice), answers, npu.options, npu.target, npu.constants);
  CHECK(asked == 3);
}

TEST_CASE("a composite that the device refuses whole is placed in parts") {
  Npu npu;
  const auto tasks = [&] {
    return tasks_of(npu.compile("g (float[N, 8] x) => (float[N, 8] y) { y = Softmax(x) }", {wavy({2, 8})}));
  };
  CHECK(tasks() == "Copy Softmax@vector Copy");
  npu.target.refusal = [&](std::string_view engine, const Kernel& kernel) {
    return name_of(kernel.op) == "Softmax" ? "no" : hal::refusal(npu.profile, engine, kernel);
  };
  CHECK_THAT(tasks(), ContainsSubstring("Exp@vector") && !ContainsSubstring("@host"));
}

TEST_CASE("a product's tail joins it in bands, where its result would not stay in the L2 cache") {
  Compiler npu("310p3");
  const auto tasks_for = [&](int64_t rows, const std::string& outputs) {
    const Tensor x(DType::F16, {rows, 256}, nullptr);
    return tasks_of(npu.compile("g (float16[n, 256] x, float16[256, 256] w) => (" + outputs +
                                    ") { p = MatMul(x, w) s = Add(x, p) y = Relu(s) }",
                                {x, Tensor::zeros(DType::F16, {256, 256})}));
  };
  npu.options.streams = "1";
  CHECK(tasks_for(100, "y") == "Copy Copy MatMul@cube Add@vector Relu@vector Copy");
  CHECK(tasks_for(100'000, "y") == "Copy Copy MatMul+Add+Relu@cube Copy");
  CHECK(tasks_for(100'000, "y, s") == "Copy Copy MatMul+Add@cube Relu@vector Copy Copy");
}

TEST_CASE("the digest covers options, profile and extensions") {
  Npu npu;
  std::vector<Digest> digests;
  const auto note = [&] { digests.push_back(digest_of(npu.options, npu.target)); };
  note();
  note();
  npu.options.nodes["a"].fp32 = true;
  note();
  npu.profile.timing.event_us += 1;
  note();
  npu.target.extensions.version = "2";
  note();
  std::ranges::sort(digests);
  CHECK(std::ranges::unique(digests).size() == 1);
}

}  // namespace
}  // namespace jumar::testing
