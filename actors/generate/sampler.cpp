#include "actors/generate/sampler.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <ranges>

#include "hal/cpu/logits/logits.hpp"
#include "messages/base/digest.hpp"
#include "messages/values/fail.hpp"

namespace jumar::actors {
namespace {

using hal::cpu::logit_functions;

/// The difference of two such logits is still finite.
constexpr float kLargestLogit = std::numeric_limits<float>::max() / 2;

int32_t likeliest(std::span<const float> logits) {
  const int64_t index = logit_functions().index_of_largest(logits);
  if (index < 0 || !std::isfinite(logits[index])) {
    fail(ErrorCode::InvalidModel, "the model's logits are not finite; a 16-bit type may have overflowed");
  }
  return static_cast<int32_t>(index);
}

/// In [0, 1).
double uniform(uint64_t seed, int64_t position) {
  const std::array<uint64_t, 2> counter = {seed, static_cast<uint64_t>(position)};
  constexpr int kDiscardedBits = 64 - std::numeric_limits<double>::digits;
  return static_cast<double>(digest_bytes(std::as_bytes(std::span(counter))).low >> kDiscardedBits) * 0x1p-53;
}

double weight_of(std::span<const int32_t> tokens, std::span<const float> weights) {
  double sum = 0;
  for (const int32_t token : tokens) sum += weights[token];
  return sum;
}

/// The heaviest tokens, heaviest first: `count` of them, or at least enough to weigh `weight`. The largest weight is 1.
std::vector<int32_t> heaviest(std::span<const float> weights, int64_t count, double weight) {
  // Most of a vocabulary weighs next to nothing, so the bar is lowered until enough pass it.
  constexpr float kBarStep = 1.0F / 32;
  const auto room = std::make_unique_for_overwrite<int32_t[]>(weights.size());
  std::span<int32_t> passed;
  for (float bar = kBarStep;; bar *= kBarStep) {
    passed = {room.get(), static_cast<size_t>(logit_functions().indices_from(weights, bar, room.get()))};
    if (std::ssize(passed) >= count || bar == 0 || weight_of(passed, weights) >= weight) break;
  }
  const auto heavier = [&](int32_t a, int32_t b) { return weights[a] != weights[b] ? weights[a] > weights[b] : a < b; };
  const auto end = passed.begin() + std::min(count, std::ssize(passed));
  std::ranges::nth_element(passed, end, heavier);
  std::sort(passed.begin(), end, heavier);
  return {passed.begin(), end};
}

/// The token at which the running sum of weights passes `target`.
template <class Tokens>
int32_t token_at(const Tokens& tokens, std::span<const float> weights, double target) {
  int32_t last_possible = 0;
  for (const int32_t token : tokens) {
    if (weights[token] == 0) continue;
    last_possible = token;
    target -= weights[token];
    if (target < 0) break;
  }
  return last_possible;
}

/// Adds the log-probabilities to `token`, from the model's own logits.
void score(Token& token, std::span<const float> logits, int alternatives) {
  const float largest = logits[likeliest(logits)];
  std::vector<float> weights(logits.size());
  const double log_total = std::log(logit_functions().exponentiate(logits, largest, 1, weights.data()));
  const auto log_probability = [&](int32_t id) { return static_cast<float>(logits[id] - largest - log_total); };
  token.log_probability = log_probability(token.id);
  if (alternatives == 0) return;
  for (const int32_t id : heaviest(weights, alternatives, INFINITY)) {
    token.alternatives.push_back({id, log_probability(id)});
  }
}

}  // namespace

void check_sampling(const SamplingOptions& options) {
  const auto expect = [](bool holds, std::string_view name, std::string_view range, double value) {
    if (!holds) fail(ErrorCode::InvalidArgument, "{} must be {}, not {:g}", name, range, value);
  };
  expect(options.temperature >= 0 && std::isfinite(options.temperature), "temperature", "0 or more",
         options.temperature);
  expect(options.top_k >= 0, "top_k", "0 or more", options.top_k);
  expect(options.top_p >= 0 && options.top_p <= 1, "top_p", "from 0 to 1", options.top_p);
  expect(std::isnormal(options.repetition_penalty) && options.repetition_penalty > 0, "repetition_penalty", "positive",
         options.repetition_penalty);
  const int alternatives = options.log_probabilities.value_or(0);
  expect(alternatives >= 0 && alternatives <= kMaxAlternatives, "log_probabilities",
         "from 0 to " + std::to_string(kMaxAlternatives), alternatives);
}

Token Sampler::choose(std::span<float> logits, int64_t position, std::span<const int32_t> earlier) const {
  std::vector<float> original;
  if (options_.log_probabilities) original.assign(logits.begin(), logits.end());
  adjust(logits, position, earlier);
  Token token{.id = likeliest(logits)};
  if (std::isnormal(options_.temperature)) token.id = draw(logits, logits[token.id], position);
  if (options_.log_probabilities) score(token, original, *options_.log_probabilities);
  return token;
}

void Sampler::adjust(std::span<float> logits, int64_t position, std::span<const int32_t> earlier) const {
  if (needs_earlier_tokens()) {
    std::vector<bool> penalised(logits.size());
    for (const int32_t token : earlier) {
      if (penalised[token]) continue;
      penalised[token] = true;
      float& logit = logits[token];
      if (!std::isfinite(logit)) continue;
      logit = logit > 0 ? logit / options_.repetition_penalty : logit * options_.repetition_penalty;
      // An extreme penalty must not look like a model that has overflowed.
      logit = std::clamp(logit, -kLargestLogit, kLargestLogit);
    }
  }
  for (const int32_t token : suppression_.always) logits[token] = -INFINITY;
  if (position != prompt_length_) return;
  for (const int32_t token : suppression_.at_first) logits[token] = -INFINITY;
}

int32_t Sampler::draw(std::span<float> logits, float largest, int64_t position) const {
  const std::span<float> weights = logits;
  double total = logit_functions().exponentiate(logits, largest, 1 / options_.temperature, weights.data());
  const double fraction = uniform(*options_.seed, position);
  const auto vocabulary = static_cast<int32_t>(weights.size());
  const bool limits_count = options_.top_k > 0 && options_.top_k < vocabulary;
  if (!limits_count && options_.top_p == 1) return token_at(std::views::iota(0, vocabulary), weights, fraction * total);

  std::vector<int32_t> tokens = limits_count ? heaviest(weights, options_.top_k, INFINITY)
                                             : heaviest(weights, vocabulary, options_.top_p * total);
  if (limits_count) total = weight_of(tokens, weights);
  double kept_weight = weights[tokens[0]];
  size_t kept = 1;
  while (kept < tokens.size() && kept_weight < options_.top_p * total) kept_weight += weights[tokens[kept++]];
  tokens.resize(kept);
  return token_at(tokens, weights, fraction * kept_weight);
}

}  // namespace jumar::actors
