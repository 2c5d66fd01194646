#pragma once

#include <cstddef>
#include <cstdint>

namespace jumar {

/// XXH3_128bits, from a source that is compiled for AVX2. The packaged library stops at SSE2, at half the speed. It has
/// only plain types, so that no inline function of a shared header is compiled for AVX2.
void xxh3_with_avx2(const void* data, size_t size, uint64_t& low, uint64_t& high);

}  // namespace jumar
