#pragma once

#include <algorithm>
#include <utility>
#include <vector>

namespace jumar::hal {

/// A first-in, first-out queue that, unlike std::deque, allocates nothing once it has grown.
template <class T>
class Ring {
 public:
  bool empty() const { return size_ == 0; }
  size_t size() const { return size_; }

  void push(T item) {
    if (size_ == items_.size()) {
      std::rotate(items_.begin(), items_.begin() + head_, items_.end());
      items_.resize(std::max<size_t>(8, 2 * size_));
      head_ = 0;
    }
    items_[(head_ + size_++) & (items_.size() - 1)] = std::move(item);
  }

  T pop() {
    --size_;
    return std::exchange(items_[std::exchange(head_, (head_ + 1) & (items_.size() - 1))], T());
  }

 private:
  std::vector<T> items_;
  size_t head_ = 0;
  size_t size_ = 0;
};

}  // namespace jumar::hal
