#include "messages/pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "messages/fail.hpp"

namespace jumar {
namespace {

/// The smallest tensors that get pages of their own, in a pool and outside one.
constexpr size_t kPooledFrom = size_t{64} << 10;
constexpr size_t kMappedFrom = size_t{1} << 20;
constexpr size_t kSlabBytes = size_t{128} << 20;

thread_local PagePool* pool_in_use = nullptr;

size_t whole_pages(size_t bytes) {
  const auto page = static_cast<size_t>(getpagesize());
  return (bytes + page - 1) / page * page;
}

void unmap(std::byte* data, size_t bytes) {
  if (bytes > 0) munmap(data, bytes);
}

std::byte* map_exactly(size_t bytes) {
  std::byte* data = map_huge_pages(bytes);
  unmap(data + bytes, whole_huge_pages(bytes) - bytes);
  return data;
}

}  // namespace

std::byte* map_huge_pages(size_t bytes) {
  const size_t length = whole_huge_pages(bytes);
  void* mapping = mmap(nullptr, length + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) fail(ErrorCode::ResourceExhausted, "the host has no {} bytes of memory left", bytes);
  const size_t lead = -reinterpret_cast<uintptr_t>(mapping) % kHugePage;
  std::byte* data = static_cast<std::byte*>(mapping) + lead;
  unmap(data - lead, lead);
  unmap(data + length, kHugePage - lead);
  // The last huge page is worth its waste if half of it is used.
  madvise(data, (bytes + kHugePage / 2) / kHugePage * kHugePage, MADV_HUGEPAGE);
  return data;
}

std::shared_ptr<void> allocate_pages(size_t bytes) {
  if (bytes < (pool_in_use ? kPooledFrom : kMappedFrom)) return nullptr;
  bytes = whole_pages(bytes);
  return {pool_in_use ? pool_in_use->take(bytes) : map_exactly(bytes),
          [bytes](std::byte* data) { pool_in_use ? pool_in_use->give(data, bytes) : unmap(data, bytes); }};
}

PagePool::Use::Use(PagePool& pool) : outer_(std::exchange(pool_in_use, &pool)) {}
PagePool::Use::~Use() { pool_in_use = outer_; }

PagePool::~PagePool() {
  return_to_system(SIZE_MAX);
  unmap(untouched_, untouched_bytes_);
}

std::byte* PagePool::take(size_t bytes) {
  const std::lock_guard lock(mutex_);
  // A range that is too short wraps around to a huge excess.
  const auto best = std::ranges::min_element(free_, {}, [&](const auto& range) { return range.second - bytes; });
  if (best == free_.end() || best->second < bytes) {
    return_to_system(bytes);  // so that the pool never raises the peak
    return take_untouched(bytes);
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

void PagePool::return_to_system(size_t bytes) {
  for (size_t returned = 0; returned < bytes && !free_.empty();) {
    const auto range = free_.extract(free_.begin());
    unmap(range.key(), range.mapped());
    returned += range.mapped();
  }
}

}  // namespace jumar
