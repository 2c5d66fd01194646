// clang-format off
#include "hal/cpu/simd/targets.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hal/cpu/tile/simd/folds.cpp"
#include <hwy/foreach_target.h>
// clang-format on

#include "hal/cpu/tile/operators-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {
namespace {

// Totals are the second operand: Min and Max test the first for NaN, which then delays nothing.

template <BinaryOp kOp, class T>
void fold_across(const Step& step, const Slot* slots, Extent extent) {
  const hn::ScalableTag<T> d;
  const Operator<kOp> op;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  const auto none = identity<kOp>(d);
  const int64_t columns = extent.columns;
  T* out = row_of<T>(step.out, slots);
  const T* in = row_of<const T>(step.in[0], slots);
  const int64_t pitch = step.in[0].row;
  hn::Vec<decltype(d)> totals[kLanes];
  for (int64_t row = 0; row < extent.rows; ++row, in = offset_by(in, pitch)) {
    auto total = none;
    int64_t i = 0;
    if (columns >= 4 * kLanes) {
      auto a = hn::LoadU(d, in), b = hn::LoadU(d, in + kLanes);
      auto c = hn::LoadU(d, in + 2 * kLanes), e = hn::LoadU(d, in + 3 * kLanes);
      for (i = 4 * kLanes; i + 4 * kLanes <= columns; i += 4 * kLanes) {
        a = op(hn::LoadU(d, in + i), a);
        b = op(hn::LoadU(d, in + i + kLanes), b);
        c = op(hn::LoadU(d, in + i + 2 * kLanes), c);
        e = op(hn::LoadU(d, in + i + 3 * kLanes), e);
      }
      total = op(op(a, b), op(c, e));
    }
    for (; i + kLanes <= columns; i += kLanes) total = op(hn::LoadU(d, in + i), total);
    if (i < columns) total = op(hn::LoadNOr(none, d, in + i, columns - i), total);
    const int64_t place = row & (kLanes - 1);
    totals[place] = total;
    if (place + 1 == kLanes || row + 1 == extent.rows) fold_each<kOp>(d, totals, place + 1, out + row - place);
  }
}

template <BinaryOp kOp, class T>
void fold_down(const Step& step, const Slot* slots, Extent extent) {
  const hn::ScalableTag<T> d;
  const Operator<kOp> op;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  T* out = row_of<T>(step.out, slots);
  const T* first = row_of<const T>(step.in[0], slots);
  const int64_t pitch = step.in[0].row;
  int64_t i = 0;
  for (; i + 4 * kLanes <= extent.columns; i += 4 * kLanes) {
    const T* in = first + i;
    auto a = hn::LoadU(d, in), b = hn::LoadU(d, in + kLanes);
    auto c = hn::LoadU(d, in + 2 * kLanes), e = hn::LoadU(d, in + 3 * kLanes);
    for (int64_t row = 1; row < extent.rows; ++row) {
      in = offset_by(in, pitch);
      a = op(hn::LoadU(d, in), a);
      b = op(hn::LoadU(d, in + kLanes), b);
      c = op(hn::LoadU(d, in + 2 * kLanes), c);
      e = op(hn::LoadU(d, in + 3 * kLanes), e);
    }
    hn::StoreU(a, d, out + i);
    hn::StoreU(b, d, out + i + kLanes);
    hn::StoreU(c, d, out + i + 2 * kLanes);
    hn::StoreU(e, d, out + i + 3 * kLanes);
  }
  for (; i < extent.columns; i += kLanes) {
    const size_t count = HWY_MIN(kLanes, extent.columns - i);
    auto total = identity<kOp>(d);
    for (int64_t row = 0; row < extent.rows; ++row) {
      total = op(hn::LoadN(d, offset_by(first + i, row * pitch), count), total);
    }
    hn::StoreN(total, d, out + i, count);
  }
}

template <BinaryOp kOp, class T>
Routine directed(bool down) {
  return down ? fold_down<kOp, T> : fold_across<kOp, T>;
}

template <class T, class Wrapping = T>
Routine fold_in(ReduceOp op, bool down) {
  switch (op) {
    case ReduceOp::Sum: return directed<BinaryOp::Add, Wrapping>(down);
    case ReduceOp::Prod: return directed<BinaryOp::Mul, Wrapping>(down);
    case ReduceOp::Min: return directed<BinaryOp::Min, T>(down);
    default: return directed<BinaryOp::Max, T>(down);
  }
}

}  // namespace

Routine fold_routine(ReduceOp op, DType lane, bool down) {
  switch (lane) {
    case DType::F32: return fold_in<float>(op, down);
    case DType::F64: return fold_in<double>(op, down);
    case DType::I32: return fold_in<int32_t>(op, down);
    case DType::I64: return fold_in<int64_t>(op, down);
    default: return fold_in<uint64_t, int64_t>(op, down);
  }
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
