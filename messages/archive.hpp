#pragma once

#include "messages/plan.hpp"

// Hashing and binding of descriptors. messages/reflect.hpp derives both, and storage, from a struct's fields.

namespace jumar {

Digest digest_of(const Op& op);
Digest digest_of(const Kernel& kernel);

/// `kernel` with every size replaced by its value, in a Loop's plan too.
Kernel bind(const Kernel& kernel, std::span<const int64_t> symbols);
Op bind(const Op& op, std::span<const int64_t> symbols);
/// Whether no size in `op` has a symbol.
bool is_bound(const Op& op);

}  // namespace jumar
