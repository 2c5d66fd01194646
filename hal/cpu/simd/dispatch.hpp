#pragma once

#include <cstdint>
#include <initializer_list>
#include <utility>

#include "hal/cpu/simd/instruction_sets.hpp"

namespace jumar::hal::cpu {

/// The best allowed one of a function's versions, which HWY_VISIT_TARGETS lists.
template <class Function>
Function* best_version(std::initializer_list<std::pair<int64_t, Function*>> versions) {
  const int64_t allowed = instruction_set().targets;
  // Better targets have lower bits.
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
