#pragma once

namespace jumar::testing {

/// How many seeded cases a test runs. Sanitizers and emulators make it many times slower.
constexpr int case_count([[maybe_unused]] int normally, [[maybe_unused]] int when_slow) {
#if defined(JUMAR_SANITIZED) || defined(JUMAR_EMULATED)
  return when_slow;
#else
  return normally;
#endif
}

}  // namespace jumar::testing
