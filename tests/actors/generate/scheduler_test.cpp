#include "actors/generate/scheduler.hpp"

#include <map>
#include <numeric>
#include <random>

#include <catch2/catch_test_macros.hpp>

#include "messages/plan/cache_page.hpp"

namespace jumar::actors {
namespace {

using Tokens = std::vector<int32_t>;

Tokens counting(int32_t first, int count) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

/// A model whose next token depends on every token before it now and then, and else repeats, so that drafts both hold
/// and fail.
int32_t next_token(std::span<const int32_t> tokens) {
  const Digest digest = digest_bytes(std::as_bytes(tokens));
  return tokens.size() > 4 && digest.low % 8 != 0 ? tokens[tokens.size() - 4] : static_cast<int32_t>(digest.high % 50);
}

/// Runs batches on that model. Its cache holds the tokens themselves, and it reads them through the page tables.
class Driver {
 public:
  explicit Driver(const Scheduler::Limits& limits) : scheduler(limits), cache_(limits.pages * kPageTokens, -1) {}

  void add(uint64_t id, const Tokens& prompt, int64_t new_tokens, bool speculates = false) {
    scheduler.add({id, prompt, std::ssize(prompt) + new_tokens, 0, speculates});
    Tokens& alone = unfinished[id] = prompt;
    while (std::ssize(alone) < std::ssize(prompt) + new_tokens) alone.push_back(next_token(alone));
  }

  void remove(uint64_t id) {
    scheduler.remove(id);
    unfinished.erase(id);
  }

  Batch step() {
    const Batch batch = scheduler.plan();
    REQUIRE(!batch.members.empty());
    const auto slot = [&](size_t token, int64_t position) -> int32_t& {
      const int32_t page = batch.table.at(batch.places[2 * token] + position / kPageTokens);
      return cache_.at(page * kPageTokens + position % kPageTokens);
    };
    for (size_t i = 0; i < batch.tokens.size(); ++i) {
      slot(i, batch.places[2 * i + 1] - 1) = static_cast<int32_t>(batch.tokens[i]);
    }
    for (const Batch::Member& member : batch.members) {
      Tokens produced;
      for (size_t row = 0; member.samples && row <= member.drafts.size(); ++row) {
        const int64_t token = batch.wanted.at(member.first_row + row);
        Tokens seen;
        for (int64_t position = 0; position < batch.places[2 * token + 1]; ++position)
          seen.push_back(slot(token, position));
        produced.push_back(next_token(seen));
        if (row < member.drafts.size() && produced.back() != member.drafts[row]) break;
      }
      scheduler.advance(member, produced);
      const std::span<const int32_t> tokens = scheduler.tokens(member.conversation);
      const Tokens& alone = unfinished.at(member.conversation);
      if (tokens.size() < alone.size()) continue;
      REQUIRE(std::ranges::equal(tokens, alone));
      remove(member.conversation);
    }
    return batch;
  }

  void finish() {
    while (!unfinished.empty()) step();
  }

  Scheduler scheduler;
  std::map<uint64_t, Tokens> unfinished;  // what each gives alone

 private:
  Tokens cache_;
};

}  // namespace

TEST_CASE("whoever joins, leaves or is preempted, each conversation reads its own tokens") {
  GeneratorCounters all;
  for (int seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
    Driver driver(
        {.pages = 6 + below(8), .kept_pages = below(4), .max_running = 1 + below(6), .step_tokens = 1 + below(90)});
    for (uint64_t id = 1; id <= 10; ++id) {
      driver.add(id, counting(below(2), 1 + below(110)), 1 + below(80), below(2) == 0);
      for (int steps = below(12); steps > 0 && !driver.unfinished.empty(); --steps) driver.step();
      if (below(5) == 0 && !driver.unfinished.empty()) {
        driver.remove(std::next(driver.unfinished.begin(), below(static_cast<int>(driver.unfinished.size())))->first);
      }
    }
    driver.finish();
    const GeneratorCounters counters = driver.scheduler.counters();
    REQUIRE(counters.pages_in_use == 0);
    all.preemptions += counters.preemptions;
    all.shared_tokens += counters.shared_tokens;
    all.drafted_tokens += counters.drafted_tokens;
    all.accepted_drafts += counters.accepted_drafts;
  }
  CHECK(all.preemptions > 0);
  CHECK(all.shared_tokens > 0);
  CHECK(all.accepted_drafts > 0);
  CHECK(all.drafted_tokens > all.accepted_drafts);
}

TEST_CASE("a long prompt goes in chunks beside those who decode, and a short one does not wait for it") {
  Driver driver({.pages = 100, .max_running = 8, .step_tokens = 200});
  driver.add(1, counting(0, 3), 100);
  driver.step();
  driver.add(2, counting(100, 1000), 1);
  const Batch first = driver.step();
  CHECK(first.tokens.size() == 1 + 50);
  CHECK(first.wanted == std::vector<int64_t>{0});
  driver.add(3, counting(2000, 10), 1);
  CHECK(driver.step().tokens.size() == 1 + 50);
  CHECK(!driver.unfinished.contains(3));
}

TEST_CASE("conversations that arrive together compute and hold their common prefix once") {
  Driver driver({.pages = 100, .max_running = 8, .step_tokens = 64});
  for (int id = 1; id <= 4; ++id) {
    Tokens prompt = counting(0, 10 * kPageTokens);
    prompt.insert(prompt.end(), {-id, -id});
    driver.add(id, prompt, 20);
  }
  while (driver.step().wanted.size() < 4) continue;
  CHECK(driver.scheduler.counters().pages_in_use == 10 + 4);
  CHECK(driver.scheduler.counters().shared_tokens == 3 * 10 * kPageTokens);
}

TEST_CASE("pages of ended conversations are reused before new ones, but for those to be kept") {
  for (const int64_t kept : {0, 4}) {
    Driver driver({.pages = 100, .kept_pages = kept, .max_running = 8, .step_tokens = 256});
    for (int round = 0; round < 20; ++round) {
      driver.add(round + 1, counting(round % 2 * 1000, 2 * kPageTokens + 1), 1);
      driver.finish();
    }
    CHECK(driver.scheduler.counters().pages_touched == (kept == 0 ? 3 : 5));
    CHECK(driver.scheduler.counters().shared_tokens == (kept == 0 ? 0 : 18 * 2 * kPageTokens));
  }
}

}  // namespace jumar::actors
