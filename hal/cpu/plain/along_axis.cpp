#include <utility>

#include "hal/cpu/plain/elements.hpp"
#include "hal/cpu/plain/plain.hpp"

namespace jumar::hal::cpu {
namespace {

/// Lanes that run side by side, where the axis is not the last.
constexpr int64_t kLanes = 256;

template <class T, class Fold>
void accumulate(const Cumulative& op, const T* x, T* y, const AxisSplit& split, int64_t lanes, T identity, Fold fold) {
  const int64_t step = op.reverse ? -split.inner : split.inner;
  int64_t at = op.reverse ? (split.length - 1) * split.inner : 0;
  if (lanes == 1) {
    T total = identity;
    for (int64_t i = 0; i < split.length; ++i, at += step) {
      const T before = std::exchange(total, fold(total, x[at]));
      y[at] = op.exclusive ? before : total;
    }
    return;
  }
  T totals[kLanes];
  std::fill_n(totals, lanes, identity);
  for (int64_t i = 0; i < split.length; ++i, at += step) {
    T next[kLanes];
    for (int64_t lane = 0; lane < lanes; ++lane) next[lane] = fold(totals[lane], x[at + lane]);
    std::copy_n(op.exclusive ? totals : next, lanes, y + at);
    std::copy_n(next, lanes, totals);
  }
}

/// (key, index): the least pair is the best element.
using Candidate = std::pair<uint64_t, int64_t>;

/// Leaves the `k` least keys in `best`, in order. Candidates collect until they are twice as many as needed, and each
/// cull lowers the bar for the rest, so the time is linear whatever the order of the input.
void select_least(std::span<const uint64_t> keys, int64_t k, std::vector<Candidate>& best) {
  auto cull = [&] {
    std::nth_element(best.begin(), best.begin() + k - 1, best.end());
    best.resize(k);
    return best.back().first;
  };
  best.clear();
  const int64_t size = std::ssize(keys);
  for (int64_t i = 0; i < k; ++i) best.emplace_back(keys[i], i);
  uint64_t bar = std::ranges::max(best).first;
  for (int64_t i = k; i < size; ++i) {
    if (keys[i] >= bar) continue;
    best.emplace_back(keys[i], i);
    if (std::ssize(best) >= 2 * k + 8) bar = cull();
  }
  cull();
  std::sort(best.begin(), best.end());
}

}  // namespace

KernelBody plain_cumulative(const Cumulative& op) {
  return [op](const Operands& io) {
    const DType dtype = ring_type_for(io.output_type(0).dtype);
    const Tensor x = converted(io.input(0), dtype);
    const Tensor y = io.staging(0, dtype);
    const AxisSplit split(x.shape(), op.axis);
    const int64_t blocks = (split.inner + kLanes - 1) / kLanes;
    with_ring_type(dtype, [&]<class T>(T) {
      io.for_ranges(
          split.outer * blocks, split.length * std::min(split.inner, kLanes), [&](int64_t begin, int64_t end) {
            for (int64_t item = begin; item < end; ++item) {
              const int64_t lane = item % blocks * kLanes;
              const int64_t first = item / blocks * split.length * split.inner + lane;
              const int64_t lanes = std::min(kLanes, split.inner - lane);
              if (op.op == ReduceOp::Sum) {
                accumulate(op, data_of<T>(x) + first, data_of<T>(y) + first, split, lanes, T{0}, std::plus<T>());
              } else {
                accumulate(op, data_of<T>(x) + first, data_of<T>(y) + first, split, lanes, T{1}, std::multiplies<T>());
              }
            }
          });
    });
    io.set_output(0, y);
  };
}

KernelBody plain_top_k(const TopK& op) {
  return [op](const Operands& io) {
    // Packed elements share bytes, which threads cannot write apart.
    const DType dtype = bits_of(io.output_type(0).dtype) < 8 ? DType::F32 : io.output_type(0).dtype;
    const Tensor x = converted(io.input(0), dtype);
    const Tensor values = io.staging(0, dtype);
    int64_t* indices = data_of<int64_t>(io.output(1));
    const AxisSplit split(x.shape(), op.axis);
    const int64_t k = values.shape()[op.axis];
    io.for_ranges(split.outer * split.inner, 4.0 * split.length, [&](int64_t begin, int64_t end) {
      std::vector<uint64_t> keys(split.length);
      std::vector<Candidate> best;
      for (int64_t lane = begin; lane < end; ++lane) {
        const int64_t outer = lane / split.inner;
        const int64_t first = outer * split.length * split.inner + lane % split.inner;
        order_keys(x, first, split.inner, split.length, keys.data());
        if (op.largest) std::ranges::transform(keys, keys.begin(), std::bit_not<>());
        select_least(keys, k, best);
        for (int64_t i = 0; i < k; ++i) {
          const int64_t to = (outer * k + i) * split.inner + lane % split.inner;
          indices[to] = best[i].second;
          copy_elements(x, first + best[i].second * split.inner, values, to, 1);
        }
      }
    });
    io.set_output(0, values);
  };
}

}  // namespace jumar::hal::cpu
