#pragma once

#include <jumar/model.hpp>

#include "runtime/compile.hpp"

// One file of the plan cache: a header, the slice as messages/plan/reflect.hpp writes it, then the weights that the
// model itself does not hold. Digests cover every byte that is read. They catch damage, not forgery.

namespace jumar::actors {

struct EncodedEntry {
  Digest signature;  // tells the variants of one key apart
  std::string head;
  std::vector<std::pair<uint64_t, Tensor>> weights;  // each at its offset after `head`
  uint64_t size = 0;
};

/// Computes the plan's weights. `slice` was compiled from `region`, which is part of `model`.
EncodedEntry encode_entry(Digest key, const CompiledSlice& slice, const Region& region, const Model& model);

/// The bytes of a stored entry. They are copied out and then checked, so a later change to the file reaches nothing.
struct EntrySource {
  uint64_t size = 0;
  std::function<void(uint64_t offset, std::span<std::byte> to)> read;
};

/// Null if the entry does not serve `inputs`; throws if it is damaged or has another key.
std::shared_ptr<const CompiledSlice> decode_entry(const EntrySource& source, Digest key, std::span<const Value> inputs,
                                                  const Region& region, const Model& model, ConstantStore& constants,
                                                  std::span<const Engine> engines = {});

}  // namespace jumar::actors
