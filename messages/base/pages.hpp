#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

namespace jumar {

constexpr size_t kHugePage = size_t{2} << 20;

/// A mapping of at least `bytes` that starts on a huge page and is `whole_huge_pages(bytes)` long. Only what is touched
/// takes memory. Throws ResourceExhausted.
std::byte* map_huge_pages(size_t bytes);
void unmap_huge_pages(void* data, size_t bytes);
constexpr size_t whole_huge_pages(size_t bytes) { return (bytes + kHugePage - 1) / kHugePage * kHugePage; }

/// Calls `visit(first, count)` for parts that cover `bytes`, perhaps on several threads at once.
using Spread = void (*)(size_t bytes, const std::function<void(size_t, size_t)>& visit);

/// Makes the system back an untouched range with memory, in the quickest way. It may write to the range.
void fault_in(std::byte* data, size_t bytes, Spread spread = nullptr);
/// Gives the system back the whole huge pages in a range, whose contents are lost.
void discard_pages(std::byte* data, size_t bytes);

/// Storage for a tensor, which goes back to the system when it is freed. Null if the tensor is too small for that.
std::shared_ptr<void> allocate_pages(size_t bytes);
/// Such storage of any size, never from a PagePool. It takes memory only as it is written.
std::shared_ptr<void> allocate_untouched_pages(size_t bytes);

/// Memory for loading and packing weights, where page faults would otherwise take half of the time. While a thread uses
/// the pool, its tensors lie side by side on huge pages, and new tensors reuse the memory of freed ones. Tensors may
/// outlive the pool. Destroying the pool returns its free memory to the system. Thread-safe.
class PagePool {
 public:
  /// Makes the calling thread use a pool.
  class Use {
   public:
    explicit Use(PagePool& pool);
    Use(const Use&) = delete;
    ~Use();

   private:
    PagePool* outer_;
  };

  explicit PagePool(Spread spread = nullptr) : spread_(spread) {}
  PagePool(const PagePool&) = delete;
  ~PagePool();

  std::byte* take(size_t bytes);
  void give(std::byte* data, size_t bytes);

 private:
  std::byte* take_untouched(size_t bytes);
  void keep_at_most(size_t bytes);

  Spread spread_;
  std::mutex mutex_;
  std::map<std::byte*, size_t> free_;
  std::byte* untouched_ = nullptr;
  size_t untouched_bytes_ = 0;
};

}  // namespace jumar
