#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <memory>
#include <utility>

namespace jumar {

/// Keeps up to `kCapacity` idle objects, so that a path that runs for every request need not allocate. An object comes
/// back as it was left, with the capacity of its vectors. Any thread may use the pool, and none waits for another.
template <class T, size_t kCapacity = 8>
class ObjectPool {
 public:
  ObjectPool() = default;
  ObjectPool(const ObjectPool&) = delete;
  ~ObjectPool() { clear(); }

  /// An idle object, or a new one.
  std::unique_ptr<T> take() {
    for (std::atomic<T*>& slot : slots_) {
      if (slot.load(std::memory_order_relaxed) == nullptr) continue;
      if (T* object = slot.exchange(nullptr, std::memory_order_acquire)) return std::unique_ptr<T>(object);
    }
    return std::make_unique_for_overwrite<T>();
  }

  /// Keeps `object` for a later take(), or destroys it if the pool is full.
  void give_back(std::unique_ptr<T> object) {
    T* const address = object.release();
    for (std::atomic<T*>& slot : slots_) {
      T* empty = nullptr;
      if (slot.load(std::memory_order_relaxed) != nullptr) continue;
      if (slot.compare_exchange_strong(empty, address, std::memory_order_release, std::memory_order_relaxed)) return;
    }
    delete address;
  }

  /// Destroys the idle objects.
  void clear() {
    for (std::atomic<T*>& slot : slots_) delete slot.exchange(nullptr, std::memory_order_acquire);
  }

 private:
  std::array<std::atomic<T*>, kCapacity> slots_{};
};

/// Uninitialised room for one object. A pool of these reuses the memory of objects that cannot be reused themselves.
template <size_t kBytes>
struct alignas(std::max_align_t) RawStorage {
  std::array<std::byte, kBytes> bytes;
};

/// Lets std::allocate_shared take its memory from a pool. `kBytes` must leave room for the reference counts, which the
/// compiler checks.
template <class T, size_t kBytes>
struct PoolAllocator {
  using value_type = T;
  using Storage = RawStorage<kBytes>;
  using Pool = ObjectPool<Storage>;
  template <class Other>
  struct rebind {  // NOLINT(readability-identifier-naming): the standard library looks for this name.
    using other = PoolAllocator<Other, kBytes>;
  };

  explicit PoolAllocator(std::shared_ptr<Pool> pool) : pool(std::move(pool)) {}
  template <class Other>
  PoolAllocator(const PoolAllocator<Other, kBytes>& other) : pool(other.pool) {}

  /// std::allocate_shared asks for one object at a time.
  T* allocate(size_t /*count*/) {
    static_assert(sizeof(T) <= kBytes && alignof(T) <= alignof(Storage));
    return reinterpret_cast<T*>(pool->take().release());
  }
  void deallocate(T* object, size_t /*count*/) {
    pool->give_back(std::unique_ptr<Storage>(reinterpret_cast<Storage*>(object)));
  }
  bool operator==(const PoolAllocator&) const = default;

  std::shared_ptr<Pool> pool;
};

}  // namespace jumar
