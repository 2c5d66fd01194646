#include <cstdint>

#include "targets.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  jumar::fuzz::targets().at(JUMAR_FUZZ_TARGET).parse({data, data + size});
  return 0;
}
