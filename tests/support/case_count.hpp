#pragma once

namespace jumar::testing {

/// How many seeded cases a test runs. A build with sanitizers is not optimised, and is many times slower.
constexpr int case_count([[maybe_unused]] int normally, [[maybe_unused]] int sanitized) {
#ifdef JUMAR_SANITIZED
  return sanitized;
#else
  return normally;
#endif
}

}  // namespace jumar::testing
