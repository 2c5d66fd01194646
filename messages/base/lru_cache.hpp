#pragma once

#include <cstddef>
#include <functional>
#include <iterator>
#include <list>
#include <optional>
#include <unordered_map>
#include <utility>

namespace jumar {

/// A map that remembers the order in which its entries were used. Entries keep their addresses until they are erased.
/// It is not thread-safe. The caller decides when it is too full, since some count entries and others bytes.
template <class Key, class Value, class Hash = std::hash<Key>, class Equal = std::equal_to<>>
class LruCache {
 public:
  using Entry = std::pair<const Key, Value>;

  LruCache() = default;
  LruCache(LruCache&&) noexcept = default;
  LruCache& operator=(LruCache&&) noexcept = default;

  /// The value for `key`, which becomes the most recently used; or null. It allocates nothing. If Hash is transparent,
  /// `key` may be of any type that Hash and Equal take.
  template <class KeyLike>
  Value* find(const KeyLike& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &found->second->second;
  }

  /// Adds an entry as the most recently used. If `key` has a value already, that one stays and is returned.
  Value& insert(Key key, Value value) {
    if (Value* known = find(key)) return *known;
    entries_.emplace_front(key, std::move(value));
    index_.emplace(std::move(key), entries_.begin());
    return entries_.front().second;
  }

  /// Removes the least recently used entry for which `may_go(key, value)` holds. It returns the value, so that the
  /// caller can destroy it outside a lock.
  template <class Predicate>
  std::optional<Value> evict_if(Predicate may_go) {
    for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
      if (!may_go(entry->first, std::as_const(entry->second))) continue;
      std::optional<Value> value = std::move(entry->second);
      erase(std::prev(entry.base()));
      return value;
    }
    return std::nullopt;
  }

  /// Removes the least recently used entry, if there is any, and returns its value.
  std::optional<Value> evict() {
    return evict_if([](const Key&, const Value&) { return true; });
  }

  /// Removes the least recently used entries until at most `count` are left.
  void shrink_to(size_t count) {
    while (size() > count) erase(std::prev(entries_.end()));
  }

  /// Removes each entry for which `must_go(key, value)` holds.
  template <class Predicate>
  void erase_if(Predicate must_go) {
    for (auto entry = entries_.begin(); entry != entries_.end();) {
      const auto current = entry++;
      if (must_go(current->first, std::as_const(current->second))) erase(current);
    }
  }

  void clear() { shrink_to(0); }
  size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }

  /// Iteration starts at the most recently used entry, and does not count as a use.
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  using Position = typename std::list<Entry>::iterator;

  void erase(Position entry) {
    index_.erase(entry->first);
    entries_.erase(entry);
  }

  std::list<Entry> entries_;
  std::unordered_map<Key, Position, Hash, Equal> index_;
};

}  // namespace jumar
