#pragma once

#include "messages/plan/plan.hpp"

// Hashing and binding of descriptors. messages/plan/reflect.hpp derives both, and storage, from a struct's fields.

namespace jumar {

Digest digest_of(const Op& op);
Digest digest_of(const Kernel& kernel);

/// Identifies what bind() makes of a kernel, in a fraction of the time that binding takes.
class KernelKey {
 public:
  explicit KernelKey(const Kernel& kernel);
  Digest at(std::span<const int64_t> symbols) const;

 private:
  Digest form_;  // covers everything in the kernel except its sizes
  std::vector<Size> sizes_;
};

/// `kernel` with every size replaced by its value, in a Loop's plan too.
Kernel bind(const Kernel& kernel, std::span<const int64_t> symbols);
Op bind(const Op& op, std::span<const int64_t> symbols);
/// Whether no size in `op` has a symbol.
bool is_bound(const Op& op);

}  // namespace jumar
