#include "messages/base/pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <utility>

#include "messages/values/fail.hpp"

namespace jumar {
namespace {

/// The smallest tensors that get pages of their own, in a pool and outside one.
constexpr size_t kPooledFrom = size_t{64} << 10;
constexpr size_t kMappedFrom = size_t{1} << 20;
constexpr size_t kSlabBytes = size_t{128} << 20;
constexpr size_t kMaxKeptBytes = size_t{12} << 20;
constexpr std::chrono::milliseconds kSlowFault{1};
constexpr std::chrono::milliseconds kSmallPagesFor{200};

thread_local PagePool* pool_in_use = nullptr;

size_t whole_pages(size_t bytes) {
  const auto page = static_cast<size_t>(getpagesize());
  return (bytes + page - 1) / page * page;
}

size_t to_next_huge_page(const void* data) { return -reinterpret_cast<uintptr_t>(data) % kHugePage; }

void unmap(std::byte* data, size_t bytes) {
  if (bytes > 0) munmap(data, bytes);
}

std::shared_ptr<void> owned(std::byte* data, size_t bytes) {
  const auto release = [bytes](std::byte* freed) {
    if (pool_in_use) {
      pool_in_use->give(freed, bytes);
    } else {
      unmap(freed, bytes);
    }
  };
  return {data, release};
}

}  // namespace

std::byte* map_huge_pages(size_t bytes) {
  const size_t length = whole_huge_pages(bytes);
  void* mapping = mmap(nullptr, length + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) fail(ErrorCode::ResourceExhausted, "the host has no {} bytes of memory left", bytes);
  const size_t lead = to_next_huge_page(mapping);
  std::byte* data = static_cast<std::byte*>(mapping) + lead;
  unmap(data - lead, lead);
  unmap(data + length, kHugePage - lead);
  // The last huge page is worth its waste if half of it is used.
  madvise(data, (bytes + kHugePage / 2) / kHugePage * kHugePage, MADV_HUGEPAGE);
  return data;
}

void unmap_huge_pages(void* data, size_t bytes) { munmap(data, whole_huge_pages(bytes)); }

/// A huge page is usually ten times as fast to get as its small pages. It is slower where the kernel must first compact
/// memory, or a hypervisor has taken back the free ones. For a while we then take small pages, which the kernel may
/// merge later.
void fault_in(std::byte* data, size_t bytes, Spread spread) {
  using Clock = std::chrono::steady_clock;
  static std::atomic<Clock::time_point> small_until{};
  if (spread && bytes >= 2 * kHugePage) {
    spread(bytes, [data](size_t first, size_t count) { fault_in(data + first, count); });
    return;
  }
  size_t offset = to_next_huge_page(data);
  for (; offset < bytes; offset += kHugePage) {
    const Clock::time_point start = Clock::now();
    if (start < small_until.load()) break;
    *static_cast<volatile std::byte*>(data + offset) = {};
    if (Clock::now() - start > kSlowFault) small_until = Clock::now() + kSmallPagesFor;
  }
  if (offset >= bytes) return;
  const auto populate = [&](size_t first, size_t count) { madvise(data + offset + first, count, MADV_POPULATE_WRITE); };
  madvise(data + offset, bytes - offset, MADV_NOHUGEPAGE);
  if (spread) {
    spread(bytes - offset, populate);
  } else {
    populate(0, bytes - offset);
  }
  madvise(data + offset, bytes - offset, MADV_HUGEPAGE);
}

void discard_pages(std::byte* data, size_t bytes) {
  const size_t lead = to_next_huge_page(data);
  if (bytes > lead) madvise(data + lead, (bytes - lead) / kHugePage * kHugePage, MADV_DONTNEED);
}

std::shared_ptr<void> allocate_pages(size_t bytes) {
  if (bytes < (pool_in_use ? kPooledFrom : kMappedFrom)) return nullptr;
  bytes = whole_pages(bytes);
  return pool_in_use ? owned(pool_in_use->take(bytes), bytes) : allocate_untouched_pages(bytes);
}

std::shared_ptr<void> allocate_untouched_pages(size_t bytes) {
  bytes = whole_pages(bytes);
  std::byte* data = map_huge_pages(bytes);
  unmap(data + bytes, whole_huge_pages(bytes) - bytes);
  return owned(data, bytes);
}

PagePool::Use::Use(PagePool& pool) : outer_(std::exchange(pool_in_use, &pool)) {}
PagePool::Use::~Use() { pool_in_use = outer_; }

PagePool::~PagePool() {
  keep_at_most(0);
  unmap(untouched_, untouched_bytes_);
}

std::byte* PagePool::take(size_t bytes) {
  std::unique_lock lock(mutex_);
  // This finds the tightest fit. For a range that is too short, the unsigned difference wraps to a huge number.
  const auto best = std::ranges::min_element(free_, {}, [&](const auto& range) { return range.second - bytes; });
  if (best == free_.end() || best->second < bytes) {
    // A packed weight is a little larger than its source, so it fits only once two neighbours are free.
    keep_at_most(std::min(bytes, kMaxKeptBytes));
    std::byte* data = take_untouched(bytes);
    lock.unlock();
    fault_in(data, bytes, spread_);
    return data;
  }
  const auto [data, length] = *best;
  free_.erase(best);
  if (length > bytes) free_.emplace(data + bytes, length - bytes);
  return data;
}

void PagePool::give(std::byte* data, size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (const auto after = free_.extract(data + bytes)) bytes += after.mapped();
  const auto range = free_.emplace(data, bytes).first;
  if (range == free_.begin()) return;
  if (const auto before = std::prev(range); before->first + before->second == data) {
    before->second += bytes;
    free_.erase(range);
  }
}

std::byte* PagePool::take_untouched(size_t bytes) {
  if (bytes > untouched_bytes_) {
    const size_t length = whole_huge_pages(std::max(bytes, kSlabBytes));
    std::byte* slab = map_huge_pages(length);
    // A small model should not pay for a huge page.
    if (untouched_ == nullptr && bytes < kHugePage) madvise(slab, kHugePage, MADV_NOHUGEPAGE);
    unmap(std::exchange(untouched_, slab), std::exchange(untouched_bytes_, length));
  }
  untouched_bytes_ -= bytes;
  return std::exchange(untouched_, untouched_ + bytes);
}

void PagePool::keep_at_most(size_t bytes) {
  size_t kept = 0;
  for (const auto& [data, length] : free_) kept += length;
  while (kept > bytes) {
    const auto range = free_.extract(free_.begin());
    unmap(range.key(), range.mapped());
    kept -= range.mapped();
  }
}

}  // namespace jumar
