#include "actors/generate/page_allocator.hpp"

#include "messages/values/fail.hpp"

namespace jumar::actors {

PageNumber PageAllocator::take() {
  JUMAR_ASSERT(available() > 0);
  PageNumber page = 0;
  if (!free_.empty()) {
    page = free_.back();
    free_.pop_back();
  } else if (std::ssize(idle_) > kept_pages_ || touched() == capacity_) {
    page = idle_.front();
    idle_.pop_front();
    published_.erase(*pages_[page].prefix);
  } else {
    page = static_cast<PageNumber>(pages_.size());
    pages_.emplace_back();
  }
  pages_[page] = {.users = 1};
  return page;
}

std::optional<PageNumber> PageAllocator::share(const Digest& prefix) {
  const auto found = published_.find(prefix);
  if (found == published_.end()) return std::nullopt;
  Page& page = pages_[found->second];
  if (page.users == 0) idle_.erase(page.idle_place);
  ++page.users;
  return found->second;
}

bool PageAllocator::is_in_use(const Digest& prefix) const {
  const auto found = published_.find(prefix);
  return found != published_.end() && pages_[found->second].users > 0;
}

PageNumber PageAllocator::publish(PageNumber page, const Digest& prefix) {
  if (const std::optional<PageNumber> equal = share(prefix)) {
    release(page);
    return *equal;
  }
  pages_[page].prefix = prefix;
  published_.emplace(prefix, page);
  return page;
}

void PageAllocator::release(PageNumber number) {
  Page& page = pages_[number];
  JUMAR_ASSERT(page.users > 0);
  if (--page.users > 0) return;
  if (page.prefix) {
    page.idle_place = idle_.insert(idle_.end(), number);
  } else {
    free_.push_back(number);
  }
}

}  // namespace jumar::actors
