#include "hal/cpu/simd/instruction_sets.hpp"

#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>

namespace jumar::hal::cpu {
namespace {

CpuFlags parse(const std::string& flags) {
  std::istringstream words(flags);
  return {std::istream_iterator<std::string>(words), {}};
}

/// What Linux listed on a real machine. The file names the GitHub project that published each list.
CpuFlags recorded(const std::string& cpu) {
  const auto cpus = nlohmann::json::parse(std::ifstream(JUMAR_TESTS_DIR "/hal/cpu/simd/recorded_cpus.json"));
  return parse(cpus.at(cpu).at("flags").get<std::string>());
}

/// The same CPU in a virtual machine that hides some features.
CpuFlags hiding(const std::string& hidden, CpuFlags flags) {
  for (const std::string& flag : parse(hidden)) REQUIRE(flags.erase(flag) == 1);
  return flags;
}

std::string best_for(const CpuFlags& flags) { return x86_instruction_sets(flags).front().description; }

std::string names_for_arm(const CpuFlags& flags) {
  std::string names;
  for (const InstructionSet& set : arm_instruction_sets(flags)) names += (names.empty() ? "" : " ") + set.name;
  return names;
}

TEST_CASE("each x86 CPU gets its widest vectors and the dot products that it has") {
  CHECK(best_for(recorded("Ivy Bridge")) == "SSE2");
  CHECK(best_for(recorded("Zen 2")) == "AVX2");
  CHECK(best_for(recorded("Alder Lake")) == "AVX2, AVX-VNNI");
  CHECK(best_for(recorded("Skylake")) == "AVX-512");
  CHECK(best_for(recorded("Cascade Lake")) == "AVX-512, VNNI");
  CHECK(best_for(recorded("Sapphire Rapids")) == "AVX-512, VNNI, BF16, AMX");
  CHECK(best_for(hiding("amx_bf16 amx_tile amx_int8", recorded("Sapphire Rapids"))) == "AVX-512, VNNI, BF16");
  CHECK(best_for(hiding("aes pclmulqdq", recorded("Zen 2"))) == "AVX2");
}

TEST_CASE("each Arm CPU gets the dot products and matrix instructions that it has") {
  CHECK(names_for_arm(recorded("Graviton 1")) == "NEON");
  CHECK(names_for_arm(recorded("Kunpeng 920")) == "NEON_DOT NEON");
  CHECK(names_for_arm(recorded("Graviton 3")) == "NEON_I8MM NEON_BF16 NEON_DOT NEON");
  CHECK(names_for_arm(hiding("aes pmull", recorded("Kunpeng 920"))) == "NEON_DOT NEON");
  CHECK(names_for_arm(hiding("i8mm", recorded("Graviton 3"))) == "NEON_BF16 NEON_DOT NEON");
}

#if defined(__x86_64__)
TEST_CASE("the features found on this CPU are those that Linux lists") {
  std::ifstream listing("/proc/cpuinfo");
  std::string line;
  while (std::getline(listing, line) && !line.starts_with("flags")) continue;
  CHECK(available_instruction_sets().front().description == best_for(parse(line)));
}
#elif defined(__aarch64__)
TEST_CASE("the features found under qemu are those of the CPU that it emulates") {
  const std::map<std::string, std::string> best{
      {"cortex-a72", "NEON"}, {"neoverse-n1", "NEON_DOT"}, {"neoverse-v1", "NEON_I8MM"}, {"max", "NEON_I8MM"}};
  const char* cpu = std::getenv("QEMU_CPU");
  if (cpu == nullptr || !best.contains(cpu)) SKIP("QEMU_CPU names no CPU that this test knows");
  CHECK(available_instruction_sets().front().name == best.at(cpu));
}
#endif

}  // namespace
}  // namespace jumar::hal::cpu
