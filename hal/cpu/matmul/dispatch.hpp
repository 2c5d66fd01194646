#pragma once

#include <cstdint>
#include <initializer_list>
#include <utility>

namespace jumar::hal::cpu {

/// Highway's bits for the instruction sets of this CPU, without those past the one that JUMAR_SIMD names, if any.
int64_t allowed_targets();

/// The best allowed one of a function's versions, which HWY_VISIT_TARGETS lists.
template <class Function>
Function* best_version(std::initializer_list<std::pair<int64_t, Function*>> versions) {
  const int64_t allowed = allowed_targets();
  std::pair<int64_t, Function*> best{INT64_MAX, nullptr};
  for (const auto& version : versions) {
    if ((version.first & allowed) != 0 && version.first < best.first) best = version;
  }
  return best.second;
}

}  // namespace jumar::hal::cpu

/// In a file that Highway compiles once for each target, the best version of its function `exported`.
#define JUMAR_VERSION(TARGET, NAMESPACE) {TARGET, NAMESPACE::exported},
#define JUMAR_BEST_VERSION best_version<decltype(HWY_NAMESPACE::exported)>({HWY_VISIT_TARGETS(JUMAR_VERSION)})
