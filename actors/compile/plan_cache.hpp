#pragma once

#include <filesystem>

#include <jumar/model.hpp>

#include "runtime/compile.hpp"

namespace jumar::actors {

/// Compiled slices and their packed weights, in a folder that processes may share. Thread-safe.
class PlanCache {
 public:
  PlanCache(std::filesystem::path folder, uint64_t max_bytes);

  /// A stored slice that serves `inputs`, or null. `key` covers the region, the options and the device. A damaged or
  /// foreign entry is deleted.
  std::shared_ptr<const CompiledSlice> find(Digest key, std::span<const Value> inputs, const Region& region,
                                            const Model& model, ConstantStore& constants,
                                            std::span<const Engine> engines) const;
  /// Computes the plan's weights, writes them with it, and deletes the oldest files past the size limit.
  void store(Digest key, const CompiledSlice& slice, const Region& region, const Model& model) const;

  /// The cache's files in `folder`, partial ones included, by name.
  static std::vector<std::filesystem::path> files_in(const std::filesystem::path& folder);

 private:
  void shrink() const;

  std::filesystem::path folder_;
  uint64_t max_bytes_;
  Digest build_;
};

}  // namespace jumar::actors
