#pragma once

#include <jumar/generator.hpp>

namespace jumar::actors {

constexpr int kMaxAlternatives = 100;

/// Throws ErrorCode::InvalidArgument for a value out of range.
void check_sampling(const SamplingOptions& options);

/// Tokens that the model's own settings rule out.
struct Suppression {
  std::vector<int32_t> always;
  std::vector<int32_t> at_first;  // as an answer's first token
};

/// Chooses one conversation's tokens. The choice depends only on the seed, the position and the logits, so it is the
/// same after a draft or a restart.
class Sampler {
 public:
  /// `options` has a seed.
  Sampler(const SamplingOptions& options, Suppression suppression, int64_t prompt_length)
      : options_(options), suppression_(std::move(suppression)), prompt_length_(prompt_length) {}

  /// Whether choose() reads `earlier`.
  bool needs_earlier_tokens() const { return options_.repetition_penalty != 1; }

  /// The token at `position`, which follows the tokens `earlier`. It overwrites `logits`, and throws if one is NaN.
  Token choose(std::span<float> logits, int64_t position, std::span<const int32_t> earlier) const;

 private:
  void adjust(std::span<float> logits, int64_t position, std::span<const int32_t> earlier) const;
  int32_t draw(std::span<float> logits, float largest, int64_t position) const;

  SamplingOptions options_;
  Suppression suppression_;
  int64_t prompt_length_;
};

}  // namespace jumar::actors
