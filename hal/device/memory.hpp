#pragma once

#include <array>
#include <functional>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "hal/device/block.hpp"
#include "hal/device/device.hpp"

namespace jumar::hal {

/// Where one side's bytes come from, aligned to 64.
class Allocator {
 public:
  virtual ~Allocator() = default;
  /// Throws ResourceExhausted.
  virtual void* allocate(size_t bytes) = 0;
  virtual void free(void* data, size_t bytes) = 0;
};

/// The process's own memory, on transparent huge pages where a block is large enough.
std::shared_ptr<Allocator> host_allocator();

/// One side's allocator and the limit on what it gives out.
struct Heap {
  std::shared_ptr<Allocator> allocator;
  size_t limit = 0;
};

struct Budget;

/// A device's memory: the weights, each held once, and pools of working memory, under one budget per side. Blocks and
/// buffers may outlive it. Thread-safe.
class DeviceMemory {
 public:
  /// Without `device`, the host's side serves for both. Unless `pooled`, each block is fresh.
  DeviceMemory(Heap host, std::optional<Heap> device, bool pooled);
  ~DeviceMemory();

  bool pooled() const { return pooled_; }
  Block arena(size_t bytes, Side side);
  Buffer buffer(size_t bytes, Side side);
  /// Host memory for a request's output. The caller may keep it for any time, so it counts against neither side.
  Buffer result(size_t bytes);

  using Upload = std::function<void(void* to, const void* from, size_t bytes)>;
  /// A constant's bytes on `side`: copied there by `upload`, or else the constant's own.
  Buffer weight(const Constant& constant, Side side, const Upload& upload);

  /// Of the device's side.
  MemoryUse use() const;
  void trim();

 private:
  struct Pools {
    std::shared_ptr<Budget> budget;
    std::shared_ptr<BlockPool> arenas;
    std::shared_ptr<BlockPool> buffers;
    std::unordered_map<Digest, std::weak_ptr<void>, DigestHash> weights;
  };

  bool pooled_;
  std::array<Pools, 2> sides_;
  Pools results_;
  std::mutex weights_mutex_;
};

}  // namespace jumar::hal
