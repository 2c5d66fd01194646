#pragma once

#include "runtime/slice/slice.hpp"

namespace jumar {

/// Whether requests can be merged along axis 0: the slice is the whole model, that axis has one symbol in every input,
/// and each row of each output provably depends on the same row of the inputs alone, whatever the number of rows.
bool has_independent_rows(const TracedSlice& slice);

}  // namespace jumar
