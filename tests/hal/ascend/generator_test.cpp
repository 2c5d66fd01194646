#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <jumar/generator.hpp>

#include "tests/hal/ascend/card_fixture.hpp"
#include "tests/support/basics.hpp"
#include "tests/support/tiny_decoder.hpp"

using namespace jumar;
using namespace jumar::testing;

namespace {

constexpr int kNewTokens = 20;

/// The conversation grows into a second page.
std::vector<Token> tokens_from(Generator generator) {
  std::vector<int32_t> prompt;
  for (int i = 0; i < 20; ++i) prompt.push_back(i * i % kDecoderVocabulary);
  Conversation answer =
      generator.generate(prompt, {.max_new_tokens = kNewTokens, .sampling = {.log_probabilities = 0}});
  std::vector<Token> tokens;
  while (std::optional<Token> token = answer.next()) tokens.push_back(std::move(*token));
  return tokens;
}

}  // namespace

TEST_CASE("a generator on the card agrees with the host, and replays its steps") {
  const FreshCard card;
  const Folder folder;
  write_decoder(folder.root());
  const GeneratorOptions options{.cache_type = GENERATE("fp32", "fp16", "int8")};
  CAPTURE(options.cache_type);
  const std::vector<Token> expected = tokens_from(Generator(folder.root(), {.threads = 1}, options));
  const int replays = standin::calls_of("aclmdlRIExecuteAsync");
  const std::vector<Token> tokens = tokens_from(Generator(folder.root(), card.options(), options));

  REQUIRE(tokens.size() == expected.size());
  for (size_t i = 0; i < tokens.size(); ++i) {
    REQUIRE(tokens[i].id == expected[i].id);
    CHECK(std::abs(tokens[i].log_probability - expected[i].log_probability) <
          (options.cache_type == "fp32" ? 1e-4 : 2e-2));
  }
  // The prompt is one step, and the next two run before the capture is ready. An int8 cache is on the host.
  const int expected_replays = options.cache_type == "int8" ? 0 : kNewTokens - 3;
  CHECK(standin::calls_of("aclmdlRIExecuteAsync") - replays == expected_replays);
}
