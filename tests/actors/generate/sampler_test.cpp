#include "actors/generate/sampler.hpp"

#include <cmath>
#include <numeric>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "actors/generate/drafter.hpp"

namespace jumar::actors {
namespace {

using Tokens = std::vector<int32_t>;

/// They are spread over a vocabulary that ends in a part of a vector, and whose other tokens are very unlikely.
constexpr int kVocabulary = 37;
constexpr std::array kLikely = {36, 3, 17, 0, 20};
constexpr std::array kProbabilities = {0.4, 0.3, 0.15, 0.1, 0.05};

std::vector<float> logits() {
  std::vector<float> values(kVocabulary, -60);
  for (size_t i = 0; i < kLikely.size(); ++i) values[kLikely[i]] = static_cast<float>(std::log(kProbabilities[i]) + 2);
  return values;
}

Token choose(const SamplingOptions& options, int64_t position = 0, const Tokens& earlier = {}) {
  std::vector<float> values = logits();
  return Sampler(options, {}, 0).choose(values, position, earlier);
}

}  // namespace

TEST_CASE("samples follow the distribution that the options describe") {
  using Weights = std::array<double, kLikely.size()>;
  struct Case {
    SamplingOptions options;
    Weights weights;
  };
  Case tried = GENERATE(
      Case{{.temperature = 1}, kProbabilities}, Case{{.temperature = 0.5}, {0.16, 0.09, 0.0225, 0.01, 0.0025}},
      Case{{.temperature = 1, .top_k = 2}, {0.4, 0.3}}, Case{{.temperature = 1, .top_p = 0.8}, {0.4, 0.3, 0.15}},
      // The 0.8 is of the 0.85 that the three have.
      Case{{.temperature = 1, .top_k = 3, .top_p = 0.8}, {0.4, 0.3}},
      Case{{.temperature = 1, .top_k = 1000, .top_p = 0}, {1}});
  const bool by_seed = GENERATE(false, true);
  constexpr int kDraws = 4000;
  std::vector<int> counts(kVocabulary);
  for (int draw = 0; draw < kDraws; ++draw) {
    tried.options.seed = by_seed ? draw : 1;
    ++counts[choose(tried.options, by_seed ? 1 : draw).id];
  }

  double chi_square = 0;
  int possible = 0;
  for (size_t i = 0; i < kLikely.size() && tried.weights[i] > 0; ++i) {
    const double expected =
        kDraws * tried.weights[i] / std::accumulate(tried.weights.begin(), tried.weights.end(), 0.0);
    chi_square += std::pow(counts[kLikely[i]] - expected, 2) / expected;
    possible += counts[kLikely[i]];
  }
  CHECK(possible == kDraws);
  CHECK(chi_square < 18.5);  // passed by 999 in 1,000 at four degrees of freedom
}

TEST_CASE("a greedy choice takes the first of the largest logits, after penalties and suppression") {
  CHECK(choose({}).id == 36);
  std::vector<float> ties = {1, 5, 5};
  CHECK(Sampler({}, {}, 0).choose(ties, 0, {}).id == 1);
  // The penalty counts once for a token that occurs twice.
  CHECK(choose({.repetition_penalty = 1.3F}, 0, {36, 36}).id == 36);
  CHECK(choose({.repetition_penalty = 1.4F}, 0, {36}).id == 3);
  std::vector<float> negative = {-1, -1.5};
  CHECK(Sampler({.repetition_penalty = 2}, {}, 0).choose(negative, 1, Tokens{0}).id == 1);

  const Sampler suppressing({}, {.always = {36}, .at_first = {3}}, 4);
  for (const auto& [position, expected] : {std::pair{4, 17}, {5, 3}}) {
    std::vector<float> values = logits();
    CHECK(suppressing.choose(values, position, {}).id == expected);
  }
}

TEST_CASE("log-probabilities are the model's own") {
  const Token token =
      choose({.temperature = 0.01F, .repetition_penalty = 9, .seed = 0, .log_probabilities = 2}, 0, {36});
  REQUIRE(token.id == 3);
  CHECK(std::abs(token.log_probability - std::log(0.3)) < 1e-6);
  REQUIRE(token.alternatives.size() == 2);
  CHECK(token.alternatives[0].id == 36);
  CHECK(std::abs(token.alternatives[0].log_probability - std::log(0.4)) < 1e-6);
  CHECK(choose({.log_probabilities = 100}).alternatives.size() == kVocabulary);
}

TEST_CASE("logits that are not finite are an error") {
  std::vector<float> values = logits();
  values[GENERATE(1, 35)] = GENERATE(NAN, INFINITY);
  CHECK_THROWS_AS(Sampler({}, {}, 0).choose(values, 0, {}), Error);
}

TEST_CASE("a draft continues an earlier passage, the further the longer it has matched") {
  Tokens tokens(40);
  std::iota(tokens.begin(), tokens.end(), 0);
  Drafter drafter;
  const auto draft_after = [&](const Tokens& more, int64_t most = 100) {
    tokens.insert(tokens.end(), more.begin(), more.end());
    return drafter.draft(tokens, most);
  };
  CHECK(draft_after({5, 6}).empty());
  CHECK(draft_after({7}) == Tokens{8, 9});
  CHECK(draft_after({8, 9, 10}, 3) == Tokens{11, 12, 13});
  CHECK(draft_after({11, 12, 13, 14, 15, 16, 17, 18, 19, 20}).size() == Drafter::kMaxDraft);
  CHECK(draft_after({99}).empty());
  CHECK(draft_after({1, 2, 1, 2, 1, 2, 1, 2}) == Tokens{1, 2, 1, 2});
}

}  // namespace jumar::actors
