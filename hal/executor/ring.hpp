#pragma once

#include <algorithm>
#include <boost/circular_buffer.hpp>
#include <utility>

namespace jumar::hal {

/// A first-in, first-out queue that, unlike std::deque, allocates nothing once it has grown.
template <class T>
class Ring {
 public:
  bool empty() const { return items_.empty(); }
  size_t size() const { return items_.size(); }

  void push(T item) {
    if (items_.full()) items_.set_capacity(std::max(kFirstCapacity, 2 * items_.size()));
    items_.push_back(std::move(item));
  }

  T pop() {
    T item = std::move(items_.front());
    items_.pop_front();
    return item;
  }

 private:
  static constexpr size_t kFirstCapacity = 8;

  boost::circular_buffer<T> items_;
};

}  // namespace jumar::hal
