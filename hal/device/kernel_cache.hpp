#pragma once

#include <mutex>

#include "hal/device/device.hpp"
#include "messages/base/lru_cache.hpp"
#include "messages/plan/archive.hpp"

namespace jumar::hal {

/// A device's most recently bound kernels, by the digest of their descriptors. Thread-safe.
class KernelCache {
 public:
  struct Entry {
    std::shared_ptr<const PreparedKernel> kernel;
    Duration modelled{0};
  };

  /// The entry for a kernel at these sizes, which `device` prepares on a miss.
  Entry get(Device& device, const Kernel& unbound, const KernelKey& identity, std::span<const int64_t> symbols,
            Side side);
  /// Drops the kernels that no binding uses.
  void trim();

 private:
  std::mutex mutex_;
  LruCache<Digest, Entry, DigestHash> entries_;
};

}  // namespace jumar::hal
