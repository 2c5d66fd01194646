#pragma once

#include <algorithm>
#include <boost/container/small_vector.hpp>
#include <numeric>
#include <span>
#include <vector>

namespace jumar {

/// A few ids. Most lists are short, and one that needs no allocation is also read without a cache miss.
using Ids = boost::container::small_vector<int, 2>;

/// A list of numbers for each item, all in one array.
class Adjacency {
 public:
  /// `for_each_entry(add)` calls `add(item, number)` for every entry, in the lists' order. It runs twice.
  template <class ForEachEntry>
  Adjacency(size_t items, ForEachEntry for_each_entry) : starts_(items + 2) {
    // Counting two places up leaves each list's start one place up after the sums. Filling a list moves that to its
    // end.
    for_each_entry([&](int item, int) { ++starts_[item + 2]; });
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    numbers_.resize(starts_.back());
    for_each_entry([&](int item, int number) { numbers_[starts_[item + 1]++] = number; });
  }

  int size() const { return static_cast<int>(starts_.size()) - 2; }
  std::span<const int> operator[](size_t item) const {
    return std::span(numbers_).subspan(starts_[item], starts_[item + 1] - starts_[item]);
  }

 private:
  std::vector<int> starts_;
  std::vector<int> numbers_;
};

template <class List>
void sort_unique(List& ids) {
  std::sort(ids.begin(), ids.end());
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
}

}  // namespace jumar
