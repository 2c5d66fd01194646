#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <unordered_map>
#include <vector>

#include "messages/base/digest.hpp"

namespace jumar::actors {

using PageNumber = int32_t;

/// Hands out the pages of a KV cache. A full page can be published under a digest of all tokens up to its end, and any
/// conversation with that prefix can then share it. A published page that nobody uses stays until its room is needed.
///
/// A page takes memory only once it is written, so pages that were used before go first.
class PageAllocator {
 public:
  /// Up to `kept_pages` unused published pages stay even where that means touching new ones.
  PageAllocator(int64_t pages, int64_t kept_pages) : capacity_(pages), kept_pages_(kept_pages) {}

  int64_t capacity() const { return capacity_; }
  int64_t in_use() const { return touched() - std::ssize(free_) - std::ssize(idle_); }
  int64_t available() const { return capacity_ - in_use(); }
  int64_t touched() const { return std::ssize(pages_); }

  /// A page to write to. One must be available.
  PageNumber take();
  /// The page that was published under `prefix`, with one more user.
  std::optional<PageNumber> share(const Digest& prefix);
  /// Whether share() would give a page that is in use already, and so leave as many available.
  bool is_in_use(const Digest& prefix) const;
  /// Returns the page for the caller to go on with: `page`, or an equal one that was published before.
  PageNumber publish(PageNumber page, const Digest& prefix);
  void release(PageNumber page);

 private:
  struct Page {
    int users = 0;
    std::optional<Digest> prefix;
    std::list<PageNumber>::iterator idle_place;  // while it is published and has no user
  };

  int64_t capacity_;
  int64_t kept_pages_;
  std::vector<Page> pages_;  // those that were ever taken
  std::vector<PageNumber> free_;
  std::list<PageNumber> idle_;  // the longest unused first
  std::unordered_map<Digest, PageNumber, DigestHash> published_;
};

}  // namespace jumar::actors
