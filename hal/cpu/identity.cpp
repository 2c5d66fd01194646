#include "hal/cpu/identity.hpp"

#include <link.h>

#include <algorithm>

#include "hal/cpu/simd/instruction_sets.hpp"

namespace jumar::hal::cpu {
namespace {

/// If `object` holds this code, hashes its ELF notes, the linker's build id among them.
int hash_own_notes(dl_phdr_info* object, size_t, void* result) {
  const std::span segments(object->dlpi_phdr, object->dlpi_phnum);
  const uintptr_t here = reinterpret_cast<uintptr_t>(&hash_own_notes) - object->dlpi_addr;
  const auto holds_it = [&](const ElfW(Phdr) & segment) { return here - segment.p_vaddr < segment.p_memsz; };
  if (std::ranges::none_of(segments, holds_it)) return 0;
  Digest& digest = *static_cast<Digest*>(result);
  for (const auto& segment : segments) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers
    const auto* bytes = reinterpret_cast<const std::byte*>(object->dlpi_addr + segment.p_vaddr);
    if (segment.p_type == PT_NOTE) digest = combine(digest, digest_bytes({bytes, segment.p_memsz}));
  }
  return 1;
}

}  // namespace

Digest host_identity() {
  Digest digest = digest_text(instruction_set().description);
  dl_iterate_phdr(hash_own_notes, &digest);
  return digest;
}

}  // namespace jumar::hal::cpu
