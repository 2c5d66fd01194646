#pragma once

#include <atomic>
#include <cstdlib>

// Replaces the program's operator new, so only one of its files may include this.

namespace jumar::testing {
inline std::atomic<int> allocations = 0;
}

// NOLINTBEGIN(misc-definitions-in-headers): a replacement must not be inline
void* operator new(size_t bytes) { return ++jumar::testing::allocations, std::malloc(bytes); }
void operator delete(void* data) noexcept { std::free(data); }
void operator delete(void* data, size_t /*bytes*/) noexcept { std::free(data); }
// NOLINTEND(misc-definitions-in-headers)
