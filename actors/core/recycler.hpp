#pragma once

#include <array>
#include <atomic>
#include <memory>

namespace jumar::actors {

/// Keeps a few freed blocks for the next allocations, which must all have one size. Any thread may use it.
class Recycler {
 public:
  Recycler() = default;
  Recycler(const Recycler&) = delete;
  ~Recycler() {
    for (const std::atomic<void*>& slot : slots_) ::operator delete(slot.load());
  }

  void* allocate(size_t bytes) {
    for (std::atomic<void*>& slot : slots_) {
      if (slot.load(std::memory_order_relaxed) == nullptr) continue;
      if (void* block = slot.exchange(nullptr, std::memory_order_acquire)) return block;
    }
    return ::operator new(bytes);
  }

  void free(void* block) {
    for (std::atomic<void*>& slot : slots_) {
      void* empty = nullptr;
      if (slot.compare_exchange_strong(empty, block, std::memory_order_release, std::memory_order_relaxed)) return;
    }
    ::operator delete(block);
  }

 private:
  std::array<std::atomic<void*>, 8> slots_{};
};

/// For std::allocate_shared.
template <class T>
struct RecyclingAllocator {
  using value_type = T;

  explicit RecyclingAllocator(std::shared_ptr<Recycler> recycler) : recycler(std::move(recycler)) {}
  template <class Other>
  RecyclingAllocator(const RecyclingAllocator<Other>& other) : recycler(other.recycler) {}

  T* allocate(size_t count) { return static_cast<T*>(recycler->allocate(count * sizeof(T))); }
  void deallocate(T* block, size_t /*count*/) { recycler->free(block); }
  bool operator==(const RecyclingAllocator&) const = default;

  std::shared_ptr<Recycler> recycler;
};

}  // namespace jumar::actors
