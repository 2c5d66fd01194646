#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <jumar/self_test.hpp>

#include "tests/hal/ascend/card_fixture.hpp"

using namespace jumar;
using namespace jumar::testing;
using Catch::Matchers::ContainsSubstring;

namespace {

const std::string kGraph = "g (float[3, 4] x) => (y) { e = Exp(x) y = Tanh(e) }";

}  // namespace

TEST_CASE("a call that gives wrong values falls back, the log says so once, and the result is right") {
  const FreshCard card;
  standin::spoil("Tanh");
  CHECK_THAT(card.expect_fallback(kGraph, {wavy({3, 4})}), ContainsSubstring("aclnnTanh(float32) gives wrong values"));
  const auto names_it = [](const std::string& line) { return line.find("aclnnTanh(float32)") != std::string::npos; };
  REQUIRE(std::ranges::count_if(card.warnings(), names_it) == 1);
  CHECK_THAT(card.warnings()[0], ContainsSubstring("--self-test"));
}

TEST_CASE("a call that faults in its check falls back, and the device goes on") {
  const FreshCard card;
  card.expect_as_on_host("g (float[3, 4] x) => (y) { y = Exp(x) }", {wavy({3, 4})});
  standin::inject("task", 507015);
  CHECK_THAT(card.expect_fallback(kGraph, {wavy({3, 4})}), ContainsSubstring("aclnnTanh(float32) fails"));
}

TEST_CASE("a verdict serves later sessions, and through its file later processes") {
  const FreshCard card;
  standin::spoil("Tanh");
  card.expect_fallback(kGraph, {wavy({3, 4})});
  const int calls = standin::calls_of("aclnnTanh");
  card.expect_fallback(kGraph, {wavy({3, 4})});

  // This process has never seen the second folder.
  const FreshCard later;
  std::filesystem::copy(card.cache_home(), later.cache_home(), std::filesystem::copy_options::recursive);
  CHECK_THAT(later.expect_fallback(kGraph, {wavy({3, 4})}), ContainsSubstring("wrong values"));
  CHECK(standin::calls_of("aclnnTanh") == calls);
}

TEST_CASE("a fused call that gives wrong values gives way to the plain calls") {
  const FreshCard card;
  standin::spoil("FusedInferAttentionScoreV2");
  const Tensor x = wavy_halves({1, 2, 3, 16});
  card.expect_as_on_host(R"(g (float16[1, 2, 3, 16] x) => (y) {
    t = Transpose<perm = [0, 1, 3, 2]>(x) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, x) })",
                         {x});
  REQUIRE(card.warnings().size() == 1);
  CHECK_THAT(card.warnings()[0], ContainsSubstring("aclnnFusedInferAttentionScoreV2(float16)"));
}

TEST_CASE("the self-test passes on a sound card, and finds the one bad operator") {
  const FreshCard card(GENERATE("Ascend910B2", "Ascend310P3"));
  standin::spoil("Atanh");
  const std::vector<CallCheck> checks = self_test(card.options()).at(0).checks;
  int agreeing = 0;
  for (const CallCheck& check : checks) {
    INFO(check.call << ": " << check.detail);
    agreeing += check.outcome == "agrees" ? 1 : 0;
    if (check.outcome == "refused") continue;
    CHECK(check.outcome == (check.call.starts_with("aclnnAtanh(") ? "disagrees" : "agrees"));
  }
  CHECK(agreeing > 500);
}
