#include "hal/ascend/operators/lowering.hpp"

// Casts. aclnnCast is not exact for every pair of types, and has no integers narrower than a byte.

namespace jumar::hal::ascend {
namespace {

/// How integers narrower than a byte lie in one, the first in the lowest bits.
struct Packing {
  explicit Packing(DType dtype) : bits(bits_of(dtype)), per_byte(8 / bits), mask((1 << bits) - 1) {}

  int64_t bytes_for(int64_t count) const { return (count + per_byte - 1) / per_byte; }

  int bits;
  int64_t per_byte;
  int64_t mask;
};

/// Each field is cut out by a mask, and moved down by a multiplication in float16, which holds any byte exactly.
void unpack(Lowering& to, const AclTensor& x, const AclTensor& y) {
  const Packing packing(x.dtype);
  const int64_t count = element_count(x.shape);
  AclTensor bytes = dense(x.operand, DType::U8, {packing.bytes_for(count), 1});
  // Flipping the sign bit of a signed field adds this bias to it, and makes it unsigned.
  const int64_t bias = is_signed(x.dtype) ? (packing.mask + 1) / 2 : 0;
  if (bias != 0) {
    const int64_t sign_bits = 0xff / packing.mask * bias;
    const AclTensor flipped = to.temporary_like(bytes);
    to.call("BitwiseXorScalar", bytes, integer(sign_bits), flipped);
    bytes = flipped;
  }
  const AclTensor fields = to.temporary(DType::F16, {bytes.shape[0], packing.per_byte});
  const AclTensor masked = to.temporary_like(bytes);
  const AclTensor real = to.temporary(DType::F16, bytes.shape);
  for (int field = 0; field < packing.per_byte; ++field) {
    const int shift = field * packing.bits;
    to.call("BitwiseAndScalar", bytes, integer(packing.mask << shift), masked);
    convert(to, masked, real);
    to.call("Muls", real, scalar(real, 1.0 / (1 << shift)), slice_of(fields, 1, field, 1));
  }
  const AclTensor all = reshaped(fields, {element_count(fields.shape)});
  const AclTensor values = to.temporary(DType::F16, {count});
  to.call("Adds", slice_of(all, 0, 0, count), scalar(all, static_cast<double>(-bias)), scalar(all, 1), values);
  // A negative value must wrap in an unsigned type, which a cast from a float does not promise.
  convert(to, is_float(y.dtype) ? values : converted(to, values, DType::I32), reshaped(y, {count}));
}

/// It keeps the lowest bits of each value.
void pack(Lowering& to, const AclTensor& x, const AclTensor& y) {
  const Packing packing(y.dtype);
  const int64_t count = element_count(x.shape);
  const int64_t bytes = packing.bytes_for(count);
  const AclTensor all = to.temporary(DType::I32, {bytes * packing.per_byte});
  to.call("InplaceFillScalar", all, integer(0));
  to.call("BitwiseAndScalar", converted(to, reshaped(x, {count}), DType::I32), integer(packing.mask),
          slice_of(all, 0, 0, count));
  const AclTensor fields = reshaped(all, {bytes, packing.per_byte});
  AclTensor sum = slice_of(fields, 1, 0, 1);
  for (int field = 1; field < packing.per_byte; ++field) {
    const AclTensor next = to.temporary(DType::I32, {bytes, 1});
    to.call("Add", sum, slice_of(fields, 1, field, 1), integer(1 << (field * packing.bits)), next);
    sum = next;
  }
  convert(to, sum, dense(y.operand, DType::U8, {bytes, 1}));
}

}  // namespace

void convert(Lowering& to, const AclTensor& x, const AclTensor& y) {
  if (x.dtype == y.dtype) return to.call("InplaceCopy", y, x);
  AclTensor from = x;
  const auto between = [&](DType a, DType b) {
    return (x.dtype == a && y.dtype == b) || (x.dtype == b && y.dtype == a);
  };
  if (to.is_310() && between(DType::F32, DType::I64)) {
    // On a 310P the direct cast is exact only within 32 bits.
    from = converted(to, x, DType::F64);
  } else if (y.dtype == DType::I8 && (x.dtype == DType::I32 || x.dtype == DType::I64)) {
    // The direct cast wraps rightly only between -2048 and 1920.
    from = to.temporary_like(x);
    to.call("BitwiseAndScalar", x, integer(0xff), from);
  }
  to.call("Cast", from, acl_type(y.dtype), y);
}

AclTensor converted(Lowering& to, const AclTensor& x, DType dtype) {
  if (x.dtype == dtype) return x;
  const AclTensor copy = to.temporary(dtype, x.shape);
  convert(to, x, copy);
  return copy;
}

void lower(Lowering& to, const Cast& /*cast*/) {
  const AclTensor x = to.in(0);
  const AclTensor y = to.out();
  const bool from_packed = bits_of(x.dtype) < 8;
  const bool to_packed = bits_of(y.dtype) < 8;
  if (!from_packed && !to_packed) return convert(to, x, y);
  if (!to_packed) return unpack(to, x, y);
  if (!from_packed) return pack(to, x, y);
  const AclTensor whole = to.temporary(DType::I32, x.shape);
  unpack(to, x, whole);
  pack(to, whole, y);
}

}  // namespace jumar::hal::ascend
