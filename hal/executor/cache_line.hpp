#pragma once

#include <cstdint>

namespace jumar::hal {

/// In bytes.
constexpr int64_t kCacheLine = 64;

}  // namespace jumar::hal
