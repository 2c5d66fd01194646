#pragma once

#include <vector>

#include "hal/device/device_tensor.hpp"

// A plan may write only some rows of a variable, such as the new ones in a cache of fixed length. It cannot write them
// in place: other states and readers may share the variable's bytes, and a request that fails must change nothing. So
// it writes into a copy.
//
// The copy is cheap. Once nobody uses a version of the variable any more, its memory becomes the spare of the next
// version, and differs from that only in the rows that were written between the two.

namespace jumar::actors {

struct ByteRange {
  size_t begin = 0;
  size_t end = 0;
};

/// The making of one such copy.
class Rewrite {
 public:
  /// The copy gets `shape`, and the plan will write `written`. If it needs new memory, that has `room` bytes or more.
  /// It takes the spare of `original`, and is quick.
  Rewrite(Tensor original, Dims shape, ByteRange written, size_t room);

  size_t bytes_to_copy() const;
  /// Returns the copy, which lies as the original does. It may block.
  Tensor carry_out(hal::Device& device, hal::Traffic& traffic) const;

 private:
  void copy_unless_written(ByteRange range);

  Tensor original_;
  Dims shape_;
  ByteRange written_;
  size_t room_;
  std::optional<hal::Holding> spare_;
  std::vector<ByteRange> to_copy_;
};

/// As hal::allocate_tensor, with a capacity of `room` bytes if the device has them, and otherwise of `needed`.
Tensor allocate_with_room(hal::Device& device, DType dtype, const Dims& shape, int leading_axis, size_t needed,
                          size_t room);

}  // namespace jumar::actors
