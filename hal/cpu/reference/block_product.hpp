#pragma once

#include <jumar/dtype.hpp>

namespace jumar::hal::cpu {

/// A few rows of a matrix product. `a` is [rows, depth], `b` [depth, columns] and `c` [rows, columns].
struct ProductBlock {
  static constexpr int64_t kMaxRows = 6;

  const void* a;
  const void* b;
  void* c;
  int64_t rows;
  int64_t depth;
  int64_t columns;
  int64_t b_stride;
  int64_t c_stride;
};

using BlockProduct = void (*)(const ProductBlock&);

/// The best version for this CPU. `dtype` is one that ring_type_for gives.
BlockProduct block_product_for(DType dtype);

}  // namespace jumar::hal::cpu
