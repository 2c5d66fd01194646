#include <catch2/catch_get_random_seed.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>

#include "targets.hpp"

// Blind, seeded mutations of each fuzz target's seeds, for builds without libFuzzer.

namespace jumar::fuzz {
namespace {

void mutate(std::string& bytes, std::mt19937_64& random) {
  if (bytes.empty()) return;
  const size_t place = random() % bytes.size();
  const size_t length = 1 + random() % 12;
  switch (random() % 6) {
    case 0: bytes.resize(place); break;
    case 1: bytes.erase(place, length); break;
    case 2: bytes.insert(place, bytes.substr(random() % bytes.size(), length)); break;
    case 3: bytes[place] = static_cast<char>(random() % 2 == 0 ? 0xFF : 0); break;
    default: bytes[place] = static_cast<char>(bytes[place] ^ (1 << random() % 8));
  }
}

void run_mutations(uint64_t seed, int count) {
  for (const auto& [name, target] : targets()) {
    CAPTURE(name);
    const std::vector<std::string> seeds = target.seeds();
    REQUIRE(target.parse(seeds.at(0)));
    std::mt19937_64 random(seed);
    int refused = 0;
    for (int i = 0; i < count; ++i) {
      std::string bytes = seeds[random() % seeds.size()];
      for (auto changes = 1 + random() % 3; changes > 0; --changes) mutate(bytes, random);
      CAPTURE(i);
      REQUIRE_NOTHROW(refused += target.parse(bytes) ? 0 : 1);
    }
    CHECK(refused > 0);
  }
}

void write_corpus(const std::filesystem::path& folder) {
  for (const auto& [name, target] : targets()) {
    std::filesystem::create_directories(folder / name);
    int number = 0;
    for (const std::string& seed : target.seeds()) {
      std::ofstream(folder / name / std::to_string(number++), std::ios::binary) << seed;
    }
  }
}

TEST_CASE("parsers take or refuse damaged input, and never crash") {
  if (const char* folder = std::getenv("JUMAR_FUZZ_CORPUS")) write_corpus(folder);
  run_mutations(0, 2000);
}

TEST_CASE("100,000 mutations for each parser, from the seed that --rng-seed gives", "[.long]") {
  run_mutations(Catch::getSeed(), 100'000);
}

}  // namespace
}  // namespace jumar::fuzz
