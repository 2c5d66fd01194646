#pragma once

#include <boost/container/deque.hpp>

namespace jumar {

/// A list whose elements stay in place as it grows. The small blocks of a std::deque would lie between a graph's own
/// allocations, and leave holes in the heap there that slow every later pass over a large graph.
template <class T>
using StableList =
    boost::container::deque<T, void, boost::container::deque_options_t<boost::container::block_size<256>>>;

}  // namespace jumar
