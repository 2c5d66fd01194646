#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <random>

#include "messages/plan/cache_page.hpp"
#include "tests/hal/ascend/card_fixture.hpp"

// Attention over a paged cache on the card, step by step against the host.

using namespace jumar;
using namespace jumar::testing;

namespace {

constexpr int64_t kHeads = 4;
constexpr int64_t kKeyHeads = 2;
constexpr int64_t kKeySize = 16;
constexpr int64_t kPages = 4;
constexpr int64_t kBiasColumns = 64;

/// Two conversations in one pool: the first has the pages 3 and 0, and the second has page 2.
class Conversations {
 public:
  Conversations(CachedAttention op, int64_t value_size) : op_(op), value_size_(value_size) {
    op_.key_heads = kKeyHeads;
    op_.scale = 0.25F;
    // The layer under test is the second of a page.
    op_.page_offset = kKeyHeads * CachedHead(op.stored, kKeySize, value_size).bytes;
    host_pool_ = Tensor::zeros(DType::U8, {kPages, 2 * op_.page_offset});
    card_pool_ = hal::allocate_tensor(*card_, DType::U8, host_pool_.shape());  // The stand-in fills it with NaN.
  }

  /// Moves the card's cache to other memory.
  void replace_pool() {
    const Tensor moved = hal::allocate_tensor(*card_, DType::U8, card_pool_.shape());
    hal::copy_tensor(card_pool_, moved);
    card_pool_ = moved;
  }

  /// Adds so many tokens to each conversation.
  void step(int first, int second) {
    std::vector<int32_t> places;
    for (int i = 0; i < first; ++i) places.insert(places.end(), {0, ++lengths_[0]});
    for (int i = 0; i < second; ++i) places.insert(places.end(), {2, ++lengths_[1]});
    const int64_t tokens = first + second;
    std::vector<Value> inputs = {host_pool_,
                                 Tensor::of({tokens, 2}, places),
                                 Tensor::of<int32_t>({3}, {3, 0, 2}),
                                 fresh({tokens, kHeads, kKeySize}),
                                 fresh({tokens, kKeyHeads, kKeySize}),
                                 fresh({tokens, kKeyHeads, value_size_})};
    if (op_.has_sinks) inputs.emplace_back(fresh({kHeads}));
    if (op_.has_bias) inputs.emplace_back(fresh({kHeads, kBiasColumns}));
    Kernel kernel{op_, {}, {floats({tokens, kHeads, value_size_})}};
    for (const Value& input : inputs) kernel.inputs.push_back({input.tensor.dtype(), shape_of(input.tensor.shape())});
    const Tensor expected = hal::cpu::run_once(kernel, inputs)[0].tensor;

    if (!bindings_.contains(tokens)) bindings_[tokens] = bind_on(card_, plan_of(kernel));
    inputs[0] = card_pool_;
    const Tensor result = testing::Request(bindings_[tokens], inputs).submit().result()[0].tensor;
    double worst = 0;
    for (int64_t i = 0; i < result.size(); ++i) {
      const double error = std::abs(result.number_at(i) - expected.number_at(i));
      worst = std::isnan(error) ? INFINITY : std::max(worst, error);
    }
    CHECK(worst < (op_.stored == DType::F32 ? 1e-5 : 1e-2));
  }

 private:
  Tensor fresh(const Dims& shape) {
    const Tensor tensor(DType::F32, shape);
    for (float& value : tensor.values<float>()) value = std::uniform_real_distribution<float>(-2, 2)(random_);
    return tensor;
  }

  static HandPlan plan_of(const Kernel& kernel) {
    HandPlan hand;
    std::vector<int> operands = {hand.input(kernel.inputs[0])};
    hand.plan.buffers[operands[0]].side = Side::Device;
    for (const Type& type : std::span(kernel.inputs).subspan(1)) {
      operands.push_back(hand.move(hand.input(type), Side::Device));
    }
    hand.output(hand.kernel("attention", kernel.op, operands, kernel.outputs)[0]);
    return hand;
  }

  CachedAttention op_;
  int64_t value_size_;
  std::minstd_rand random_{1};
  std::array<int32_t, 2> lengths_{};
  std::unique_ptr<hal::Executor> executor_ = hal::make_thread_pool(1);
  std::shared_ptr<hal::Device> card_ = hal::open_device({.name = "ascend"}, *executor_);
  std::map<int64_t, std::shared_ptr<const hal::Binding>> bindings_;  // by the number of tokens
  Tensor host_pool_;
  Tensor card_pool_;
};

}  // namespace

TEST_CASE("attention over a paged cache agrees with the host, for prompts and for steps") {
  const DType stored = GENERATE(DType::F32, DType::F16);
  const int variant = GENERATE(0, 1, 2, 3);
  CAPTURE(name_of(stored), variant);
  const std::array<CachedAttention, 4> ops = {
      {{.stored = stored},
       {.stored = stored, .window = 7},
       {.stored = stored, .soft_cap = 1.5F, .has_sinks = true, .has_bias = true},
       {.stored = stored}}};
  Conversations conversations(ops[variant], variant == 3 ? 8 : kKeySize);
  conversations.step(30, 3);
  for (int step = 0; step < 4; ++step) conversations.step(1, 1);
  conversations.step(1, 0);
}

TEST_CASE("a decoding step is captured, and follows its cache to a new pool") {
  Conversations conversations({.stored = DType::F16}, kKeySize);
  const auto calls_in_step = [&] {
    const int before = standin::calls_of("aclnnFusedInferAttentionScoreV2");
    conversations.step(1, 1);
    return standin::calls_of("aclnnFusedInferAttentionScoreV2") - before;
  };
  for (int pool = 0; pool < 2; ++pool) {
    CHECK(calls_in_step() > 0);
    CHECK(calls_in_step() > 0);
    for (int step = 0; step < 3; ++step) CHECK(calls_in_step() == 0);
    conversations.replace_pool();
  }
}
