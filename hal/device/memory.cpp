#include "hal/device/memory.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

#include "hal/device/layout.hpp"
#include "messages/base/pages.hpp"
#include "messages/values/fail.hpp"

namespace jumar::hal {
namespace {

/// From here on a block is mapped, so that freeing it returns it to the system.
constexpr size_t kMapFrom = size_t{128} << 10;
constexpr size_t kMaxIdleBufferBytes = size_t{256} << 20;
constexpr size_t kMaxIdleBuffers = 256;

class HostAllocator final : public Allocator {
 public:
  void* allocate(size_t bytes) override {
    if (bytes >= kMapFrom) return map_huge_pages(bytes);
    void* data = std::aligned_alloc(kAlignment, footprint(bytes, Side::Host));
    if (data == nullptr) fail(ErrorCode::ResourceExhausted, "the host has no {} bytes of memory left", bytes);
    return data;
  }

  void free(void* data, size_t bytes) override {
    if (bytes < kMapFrom) return std::free(data);
    unmap_huge_pages(data, bytes);
  }
};

/// Sixteen sizes per doubling, so that a tensor that grows by steps finds its last block.
size_t size_class(size_t bytes) {
  const size_t step = std::max(kAlignment, std::bit_floor(bytes) / 16);
  return (std::max<size_t>(bytes, 1) + step - 1) / step * step;
}

struct IdleBlock {
  void* data;
  size_t bytes;
};

}  // namespace

/// What one side's weights, arenas and buffers take up together, against its limit.
struct Budget {
  explicit Budget(Heap heap) : heap(std::move(heap)) {}
  ~Budget() { trim(); }

  // The caller of each of these holds the mutex.

  void drop(std::vector<IdleBlock>& blocks, std::vector<IdleBlock>::iterator block) {
    heap.allocator->free(block->data, block->bytes);
    use.idle -= block->bytes;
    blocks.erase(block);
  }

  void trim() {
    for (std::vector<IdleBlock>& blocks : idle) {
      while (!blocks.empty()) drop(blocks, blocks.end() - 1);
    }
  }

  size_t room() const { return heap.limit - use.weights - use.working; }

  void make_room(size_t bytes, std::string_view purpose) {
    if (bytes > room()) {
      fail(ErrorCode::ResourceExhausted,
           "no memory for {} bytes of {}: weights hold {} and requests {} of the limit of {}; use smaller inputs, "
           "fewer requests at once or a higher --device-memory",
           bytes, purpose, use.weights, use.working, heap.limit);
    }
    if (bytes > room() - use.idle) trim();
  }

  Heap heap;
  std::mutex mutex;
  MemoryUse use;
  std::array<std::vector<IdleBlock>, 2> idle;  // buffers and arenas, the oldest first
};

/// An arena may be any size larger than asked, so there are never more arenas than requests were in flight. A buffer
/// may go to the host's code for any time, so it is at most twice the size.
class BlockPool {
 public:
  BlockPool(std::shared_ptr<Budget> budget, bool arenas, bool pooled)
      : budget_(std::move(budget)), idle_(budget_->idle[arenas ? 1 : 0]), arenas_(arenas), pooled_(pooled) {}

  IdleBlock take(size_t bytes) {
    const std::lock_guard lock(budget_->mutex);
    auto best = idle_.end();
    for (auto block = idle_.begin(); block != idle_.end(); ++block) {
      const bool fits = block->bytes >= bytes && (arenas_ || block->bytes / 2 <= bytes);
      if (fits && (best == idle_.end() || block->bytes <= best->bytes)) best = block;
    }
    IdleBlock block{};
    if (best == idle_.end()) {
      block = allocate(bytes);
    } else {
      block = *best;
      idle_.erase(best);
      budget_->use.idle -= block.bytes;
    }
    budget_->use.working += block.bytes;
    lent_ += block.bytes;
    most_lent_ = std::max(most_lent_, lent_);
    return block;
  }

  void give_back(IdleBlock block) {
    const std::lock_guard lock(budget_->mutex);
    lent_ -= block.bytes;
    budget_->use.working -= block.bytes;
    budget_->use.idle += block.bytes;
    idle_.push_back(block);
    if (pooled_ && arenas_) return;
    size_t excess = 0;
    for (const IdleBlock& idle : idle_) excess += idle.bytes;
    const size_t allowed = pooled_ ? std::min(kMaxIdleBufferBytes, 2 * most_lent_) : 0;
    while (excess > allowed || idle_.size() > kMaxIdleBuffers) {
      excess -= idle_.front().bytes;
      budget_->drop(idle_, idle_.begin());
    }
  }

  void stop_pooling() {
    const std::lock_guard lock(budget_->mutex);
    pooled_ = false;
    budget_->trim();
  }

 private:
  IdleBlock allocate(size_t bytes) {
    if (arenas_ && !idle_.empty()) budget_->drop(idle_, idle_.begin());
    const size_t size = pooled_ && size_class(bytes) <= budget_->room() ? size_class(bytes) : bytes;
    budget_->make_room(size, arenas_ ? "working memory" : "a tensor");
    return {budget_->heap.allocator->allocate(size), size};
  }

  std::shared_ptr<Budget> budget_;
  std::vector<IdleBlock>& idle_;
  bool arenas_;
  bool pooled_;
  size_t lent_ = 0;
  size_t most_lent_ = 0;
};

namespace {

/// A constant's bytes, counted in a budget.
class Weight {
 public:
  Weight(std::shared_ptr<Budget> budget, Tensor tensor, const DeviceMemory::Upload& upload)
      : budget_(std::move(budget)), bytes_(upload ? footprint(tensor.byte_size(), Side::Device) : tensor.byte_size()) {
    {
      const std::lock_guard lock(budget_->mutex);
      budget_->make_room(bytes_, "weights");
      budget_->use.weights += bytes_;
    }
    try {
      storage_ = upload ? copy(tensor, upload) : tensor.storage();
    } catch (...) {
      uncount();
      throw;
    }
  }
  Weight(const Weight&) = delete;
  ~Weight() { uncount(); }

  void* data() const { return storage_.get(); }

 private:
  Buffer copy(const Tensor& tensor, const DeviceMemory::Upload& upload) const {
    const std::shared_ptr<Allocator> allocator = budget_->heap.allocator;
    Buffer copy(allocator->allocate(bytes_), [allocator, bytes = bytes_](void* data) { allocator->free(data, bytes); });
    if (tensor.byte_size() > 0) upload(copy.get(), tensor.data(), tensor.byte_size());
    return copy;
  }

  void uncount() {
    const std::lock_guard lock(budget_->mutex);
    budget_->use.weights -= bytes_;
  }

  std::shared_ptr<Budget> budget_;
  size_t bytes_;
  Buffer storage_;
};

Buffer take_buffer(const std::shared_ptr<BlockPool>& pool, size_t bytes, Side side) {
  const IdleBlock block = pool->take(footprint(std::max<size_t>(bytes, 1), side));
  return {std::make_shared<Block>(pool, block.data, block.bytes), block.data};
}

}  // namespace

std::shared_ptr<Allocator> host_allocator() { return std::make_shared<HostAllocator>(); }

Block& Block::operator=(Block&& other) noexcept {
  reset();
  pool_ = std::move(other.pool_);
  data_ = other.data_;
  bytes_ = other.bytes_;
  return *this;
}

void Block::reset() {
  if (pool_) std::exchange(pool_, nullptr)->give_back({data_, bytes_});
}

DeviceMemory::DeviceMemory(Heap host, std::optional<Heap> device, bool pooled) : pooled_(pooled) {
  auto pools_on = [pooled](Heap heap) -> Pools {
    const auto budget = std::make_shared<Budget>(std::move(heap));
    return {budget, std::make_shared<BlockPool>(budget, true, pooled),
            std::make_shared<BlockPool>(budget, false, pooled)};
  };
  results_ = pools_on({host.allocator, available_memory()});
  sides_[0] = pools_on(std::move(host));
  sides_[1] = device ? pools_on(std::move(*device)) : sides_[0];
}

DeviceMemory::~DeviceMemory() {
  for (const Pools& pools : sides_) pools.buffers->stop_pooling();
  results_.buffers->stop_pooling();
}

Block DeviceMemory::arena(size_t bytes, Side side) {
  if (bytes == 0) return {};
  const std::shared_ptr<BlockPool>& pool = sides_[static_cast<int>(side)].arenas;
  const IdleBlock block = pool->take(bytes);
  return {pool, block.data, block.bytes};
}

Buffer DeviceMemory::buffer(size_t bytes, Side side) {
  return take_buffer(sides_[static_cast<int>(side)].buffers, bytes, side);
}

Buffer DeviceMemory::result(size_t bytes) { return take_buffer(results_.buffers, bytes, Side::Host); }

Buffer DeviceMemory::weight(const Constant& constant, Side side, const Upload& upload) {
  Pools& pools = sides_[static_cast<int>(side)];
  {
    const std::lock_guard lock(weights_mutex_);
    if (Buffer buffer = pools.weights[constant.key()].lock()) return buffer;
  }
  const auto weight = std::make_shared<Weight>(pools.budget, upload ? constant.take() : constant.tensor(), upload);
  const std::lock_guard lock(weights_mutex_);
  std::weak_ptr<void>& known = pools.weights[constant.key()];
  Buffer buffer = known.lock();
  if (!buffer) {
    buffer = Buffer(weight, weight->data());
    known = buffer;
  }
  return buffer;
}

MemoryUse DeviceMemory::use() const {
  Budget& budget = *sides_[static_cast<int>(Side::Device)].budget;
  const std::lock_guard lock(budget.mutex);
  MemoryUse use = budget.use;
  use.limit = budget.heap.limit;
  return use;
}

void DeviceMemory::trim() {
  for (Pools& pools : sides_) {
    const std::scoped_lock lock(weights_mutex_, pools.budget->mutex);
    std::erase_if(pools.weights, [](const auto& entry) { return entry.second.expired(); });
    pools.budget->trim();
  }
  const std::lock_guard lock(results_.budget->mutex);
  results_.budget->trim();
}

}  // namespace jumar::hal
