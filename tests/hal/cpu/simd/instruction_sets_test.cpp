#include "hal/cpu/simd/instruction_sets.hpp"

#include <catch2/catch_test_macros.hpp>
#include <fstream>
#include <iterator>
#include <sstream>

namespace jumar::hal::cpu {
namespace {

std::string best_for(const std::string& flags) {
  std::istringstream words(flags);
  return x86_instruction_sets({std::istream_iterator<std::string>(words), {}}).front().description;
}

const std::string kHaswell = "sse2 ssse3 sse4_1 sse4_2 avx avx2 fma f16c bmi1 bmi2";
const std::string kAes = " aes pclmulqdq";
const std::string kSkylake = kHaswell + kAes + " avx512f avx512dq avx512cd avx512bw avx512vl";

TEST_CASE("each x86 CPU gets its widest vectors and the dot products that it has") {
  SECTION("Ivy Bridge") { CHECK(best_for("sse2 ssse3 sse4_1 sse4_2 avx f16c" + kAes) == "SSE2"); }
  SECTION("Zen 2") { CHECK(best_for(kHaswell + kAes + " sha_ni") == "AVX2"); }
  SECTION("Alder Lake") { CHECK(best_for(kHaswell + kAes + " avx_vnni gfni vaes") == "AVX2, AVX-VNNI"); }
  SECTION("Skylake") { CHECK(best_for(kSkylake) == "AVX-512"); }
  SECTION("Cascade Lake") { CHECK(best_for(kSkylake + " avx512_vnni") == "AVX-512, VNNI"); }
  SECTION("Sapphire Rapids") {
    CHECK(best_for(kSkylake + " avx512_vnni avx_vnni avx512_bf16 avx512_fp16 amx_tile") == "AVX-512, VNNI, BF16");
  }
  SECTION("a virtual machine that hides AES") { CHECK(best_for(kHaswell) == "AVX2"); }
}

#if defined(__x86_64__)
TEST_CASE("the features found on this CPU are those that Linux lists") {
  std::ifstream listing("/proc/cpuinfo");
  std::string line;
  while (std::getline(listing, line) && !line.starts_with("flags")) continue;
  CHECK(available_instruction_sets().front().description == best_for(line));
}
#endif

}  // namespace
}  // namespace jumar::hal::cpu
