#include "random_tensor.hpp"

#include <bit>
#include <cstring>

#include "describe.hpp"

namespace jumar::cli {
namespace {

/// The bits of one element, or of one byte of packed elements.
uint64_t element_bits(DType dtype, uint64_t draw) {
  const double real = static_cast<double>(draw >> 11) * 0x1p-52 - 1;
  switch (dtype) {
    case DType::F64: return std::bit_cast<uint64_t>(real);
    case DType::F32: return std::bit_cast<uint32_t>(static_cast<float>(real));
    case DType::BF16: return std::bit_cast<uint32_t>(static_cast<float>(real)) >> 16;
    case DType::F16: return 0x3400 + (draw & 0x87ff);  // either sign, from 1/4 to 1
    case DType::F8E8M0: return 124 + draw % 4;
    case DType::Bool: return draw & 1;
    default:
      if (bits_of(dtype) > 8) return draw & 1;
      return is_float(dtype) ? draw & 0x37 : draw;
  }
}

}  // namespace

Tensor random_tensor(DType dtype, const Dims& shape, std::mt19937_64& random) {
  Tensor tensor(dtype, shape);
  if (dtype == DType::String) {
    std::vector<std::string> words(tensor.size());
    for (std::string& word : words) word = std::string(1 + random() % 4, static_cast<char>('a' + random() % 26));
    return Tensor::of_strings(shape, words);
  }
  const DType real = as_real(tensor).dtype();
  const size_t width = (bits_of(real) + 7) / 8;
  for (size_t offset = 0, end = tensor.byte_size(); offset < end; offset += width) {
    // The first integer is 1, so that a lone length or count is not zero.
    const uint64_t bits = offset == 0 && is_integer(real) ? 1 : element_bits(real, random());
    std::memcpy(tensor.data() + offset, &bits, width);
  }
  return tensor;
}

}  // namespace jumar::cli
