#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "hal/cpu/kernel.hpp"
#include "messages/plan/cache_page.hpp"

namespace jumar::hal::cpu {
namespace {

using Access = CachedAttention::Access;
using Floats = std::vector<float>;

/// Claims several threads, and runs the chunks backwards.
class BackwardWorkers final : public Workers {
 public:
  int size() const override { return 3; }

 private:
  void spread(int64_t chunks, ChunkFunction function, void* context) override {
    for (int64_t chunk = chunks; chunk-- > 0;) function(context, chunk, static_cast<int>(chunk % size()));
  }
};

struct Token {
  int conversation;
  int position;
};

/// Two conversations with random queries, keys and values, whose pages are shuffled in a cache full of NaN.
class Conversations {
 public:
  static constexpr int kLength = 300;
  static constexpr int kPages = pages_for(kLength);

  Conversations(CachedAttention attention, int64_t heads, int64_t key_size, int64_t value_size)
      : attention_(attention), heads_(heads), key_size_(key_size), value_size_(value_size), table_(2 * kPages) {
    std::mt19937 random(7);
    const auto normal = [&](int64_t count) {
      Floats values(count);
      std::ranges::generate(values, [&] { return std::normal_distribution<float>()(random); });
      return values;
    };
    q_ = normal(2 * kLength * heads * key_size);
    k_ = normal(2 * kLength * attention.key_heads * key_size);
    v_ = normal(2 * kLength * attention.key_heads * value_size);
    sinks_ = normal(heads);
    bias_ = normal(heads * kLength);
    std::iota(table_.begin(), table_.end(), 0);
    std::ranges::shuffle(table_, random);
    const int64_t layer = attention.key_heads * CachedHead(attention.stored, key_size, value_size).bytes;
    cache_ = Tensor(DType::U8, {2 * kPages, attention.page_offset + layer});
    std::ranges::fill(cache_.values<uint8_t>(), 0xFF);
  }

  Floats run(const std::vector<Token>& tokens, Access access = Access::AppendAndRead) {
    const auto count = std::ssize(tokens);
    std::vector<int32_t> places;
    for (const Token& token : tokens) places.insert(places.end(), {token.conversation * kPages, token.position + 1});
    const auto rows = [&](const Floats& all, int64_t heads, int64_t size) {
      Floats chosen;
      for (const Token& token : tokens) chosen.insert(chosen.end(), row(all, token), row(all, token) + heads * size);
      return Tensor::of({count, heads, size}, chosen);
    };
    std::vector<Tensor> inputs = {cache_, Tensor::of({count, 2}, places), Tensor::of({2 * kPages}, table_)};
    if (access != Access::Append) inputs.push_back(rows(q_, heads_, key_size_));
    if (access != Access::Read) {
      inputs.push_back(rows(k_, attention_.key_heads, key_size_));
      inputs.push_back(rows(v_, attention_.key_heads, value_size_));
    }
    if (attention_.has_sinks) inputs.push_back(Tensor::of({heads_}, sinks_));
    if (attention_.has_bias) inputs.push_back(Tensor::of({heads_, kLength}, bias_));

    attention_.access = access;
    Kernel kernel{attention_, {}, {{DType::F32, {count, heads_, value_size_}}}};
    if (access == Access::Append) kernel.outputs = {{DType::I32, {count, 2}}};
    std::vector<void*> addresses;
    for (const Tensor& input : inputs) {
      kernel.inputs.push_back({input.dtype(), shape_of(input.shape())});
      addresses.push_back(input.data());
    }
    Floats result(count * heads_ * value_size_);
    void* const output = result.data();
    BackwardWorkers workers;
    const CpuKernelPtr prepared = prepare(kernel, workers.size());
    const Tensor scratch(DType::U8, {static_cast<int64_t>(prepared->scratch_bytes())});
    std::ranges::fill(scratch.values<uint8_t>(), 0xFF);
    prepared->run({addresses, {&output, 1}, scratch.data(), workers});
    return result;
  }

  /// The largest difference between `result`, which is for `token`, and the definition in doubles.
  double error(const float* result, Token token) const {
    const int first = attention_.window > 0 ? std::max<int>(token.position + 1 - attention_.window, 0) : 0;
    double worst = 0;
    for (int64_t head = 0; head < heads_; ++head) {
      const int64_t key_head = head / (heads_ / attention_.key_heads);
      const float* q = row(q_, token) + head * key_size_;
      double total = attention_.has_sinks ? std::exp(sinks_[head]) : 0;
      std::vector<double> sum(value_size_);
      for (int key = first; key <= token.position; ++key) {
        const float* k = row(k_, {token.conversation, key}) + key_head * key_size_;
        const float* v = row(v_, {token.conversation, key}) + key_head * value_size_;
        double score = std::inner_product(q, q + key_size_, k, 0.0) * attention_.scale;
        if (attention_.soft_cap > 0) score = attention_.soft_cap * std::tanh(score / attention_.soft_cap);
        if (attention_.has_bias) score += bias_[(head + 1) * kLength - 1 - (token.position - key)];
        const double weight = std::exp(score);
        total += weight;
        for (int64_t i = 0; i < value_size_; ++i) sum[i] += weight * v[i];
      }
      for (int64_t i = 0; i < value_size_; ++i) {
        const double difference = std::abs(result[head * value_size_ + i] - sum[i] / total);
        worst = std::isnan(difference) ? INFINITY : std::max(worst, difference);
      }
    }
    return worst;
  }

  std::vector<int32_t>& table() { return table_; }

 private:
  static const float* row(const Floats& all, Token token) {
    return all.data() + (token.conversation * kLength + token.position) * (all.size() / (2 * kLength));
  }

  CachedAttention attention_;
  int64_t heads_;
  int64_t key_size_;
  int64_t value_size_;
  std::vector<int32_t> table_;
  Floats q_, k_, v_, sinks_, bias_;
  Tensor cache_;
};

std::vector<Token> stretch(int conversation, int begin, int end) {
  std::vector<Token> tokens;
  for (int position = begin; position < end; ++position) tokens.push_back({conversation, position});
  return tokens;
}

}  // namespace

TEST_CASE("cached attention follows its definition, and gives the same bits however tokens are batched") {
  const auto [stored, tolerance] =
      GENERATE(table<DType, double>({{DType::F32, 5e-6}, {DType::F16, 5e-3}, {DType::BF16, 4e-2}, {DType::I8, 8e-2}}));
  const auto [heads, key_heads, key_size, value_size] =
      GENERATE(table<int, int, int, int>({{9, 3, 64, 64}, {2, 2, 10, 84}, {7, 1, 16, 6}}));
  const bool extras = GENERATE(false, true);
  CAPTURE(name_of(stored), heads, extras);
  const CachedAttention attention{.key_heads = key_heads,
                                  .stored = stored,
                                  .page_offset = 128,
                                  .scale = 1 / std::sqrt(static_cast<float>(key_size)),
                                  .soft_cap = extras ? 3.0F : 0.0F,
                                  .window = extras ? 37 : 0,
                                  .has_sinks = extras,
                                  .has_bias = extras};
  const int64_t width = heads * value_size;
  Conversations whole(attention, heads, key_size, value_size);
  const Floats at_once = whole.run(stretch(1, 0, Conversations::kLength));
  for (const int position : {0, 1, 31, 32, 100, 255, 256, 270, 299}) {
    CHECK(whole.error(&at_once[position * width], {1, position}) < tolerance);
  }

  Conversations pieces(attention, heads, key_size, value_size);
  Floats in_pieces;
  int position = 0;
  int other = 0;
  for (const int count : {1, 2, 30, 70, 147, 1, 9, 1, 1, 5, 33}) {
    std::vector<Token> tokens = stretch(1, position, position + count);
    if (count % 2 == 1) tokens.push_back({0, other++});
    const Floats result = pieces.run(tokens);
    in_pieces.insert(in_pieces.end(), result.begin(), result.begin() + count * width);
    position += count;
  }
  CHECK((in_pieces == at_once));
}

TEST_CASE("cached attention can append in one call and read in another") {
  Conversations conversations({.key_heads = 2, .scale = 0.25F}, 4, 16, 16);
  conversations.run(stretch(0, 0, 290), Access::Append);
  const Floats result = conversations.run({{0, 289}, {0, 289}, {0, 40}}, Access::Read);
  CHECK(conversations.error(&result[64], {0, 289}) < 5e-6);
  CHECK(conversations.error(&result[128], {0, 40}) < 5e-6);
}

TEST_CASE("cached attention refuses places outside the cache") {
  using Catch::Matchers::ContainsSubstring;
  Conversations conversations({}, 1, 4, 4);
  CHECK_THROWS_WITH(conversations.run({{1, -1}}), ContainsSubstring("no room for 0 keys"));
  conversations.table()[3] = 2 * Conversations::kPages;
  CHECK_THROWS_WITH(conversations.run({{0, 0}}), ContainsSubstring("has no page 20"));
}

}  // namespace jumar::hal::cpu
