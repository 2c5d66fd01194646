#pragma once

#include <map>

#include "hal/device/memory.hpp"

namespace jumar::hal {

/// The host's memory as a simulated device's. Where strict, it poisons what it gives and knows what is alive.
class SimAllocator final : public Allocator {
 public:
  explicit SimAllocator(const DeviceOptions& options) : strict_(options.strict), faults_(options.faults) {}

  void* allocate(size_t bytes) override;
  void free(void* data, size_t bytes) override;
  /// A number for the living block that holds these bytes, never given twice; 0 if there is none.
  uint64_t identify(const void* data, size_t bytes);

 private:
  struct Living {
    size_t bytes;
    uint64_t number;
  };

  bool strict_;
  std::shared_ptr<Faults> faults_;
  std::shared_ptr<Allocator> host_ = host_allocator();
  std::mutex mutex_;
  std::map<uintptr_t, Living> living_;
  uint64_t blocks_ = 0;
};

}  // namespace jumar::hal
