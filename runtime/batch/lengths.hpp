#pragma once

#include "runtime/slice/slice.hpp"

// Proves that a request may be padded to a greater length, so that it can share a batch with longer ones.

namespace jumar {

/// The index of an input that acts as a mask, if there is one. All inputs then have one symbol along axis 1. For a
/// request whose mask is all ones, appending zeros to each input along that axis provably changes no output, unless a
/// float overflows or a weight is not finite.
std::optional<int> find_length_mask(const TracedSlice& slice);

/// Whether its matmuls leave padded tokens out. Otherwise padding costs more than merging saves.
bool skips_padding(const Plan& plan);

}  // namespace jumar
