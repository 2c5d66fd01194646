#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <limits>
#include <numeric>

#include "tests/support/vector_runs.hpp"

using namespace jumar;
using namespace jumar::testing;
using enum DType;

namespace {

class Draws {
 public:
  int below(int64_t limit) { return static_cast<int>(random_() % limit); }
  DType dtype() { return std::vector{F32, F32, F32, U8, F16, I64, I4, U2}[below(8)]; }
  /// Short axes, odd tails, and now and then more than one tile.
  Dims shape() {
    const Dims sizes = {1, 2, 3, 4, 5, 8, 16, 17, 33, 70, 1500};
    Dims shape(1 + below(4));
    int64_t room = 5000;
    for (int64_t& size : shape) room /= size = std::min(sizes[below(std::ssize(sizes))], room);
    std::ranges::shuffle(shape, random_);
    return shape;
  }
  Tensor tensor(DType dtype, const Dims& shape) { return small_numbers(dtype, shape, random_); }
  std::mt19937& random() { return random_; }

 private:
  std::mt19937 random_{1};
};

Dims index_of(int64_t flat, const Dims& shape) {
  Dims index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; flat /= shape[axis]) index[axis] = flat % shape[axis];
  return index;
}

/// Broadcasts along the axes of size 1.
int64_t flat_of(const Dims& index, const Dims& shape) {
  int64_t flat = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) flat = flat * shape[axis] + (shape[axis] == 1 ? 0 : index[axis]);
  return flat;
}

double at(const Tensor& tensor, const Dims& index) { return tensor.number_at(flat_of(index, tensor.shape())); }

template <class Element>
void expect(const Op& op, const std::vector<Tensor>& inputs, DType dtype, const Dims& shape, const Element& element) {
  const Tensor expected = fenced(dtype, shape);
  for (int64_t i = 0; i < expected.size(); ++i) store_number(dtype, expected.data(), i, element(index_of(i, shape)));
  INFO(name_of(op) << " of " << (inputs.empty() ? "nothing" : inputs[0].describe()));
  for (const std::string& name : hal::cpu::simd_targets()) {
    const SimdTarget target(name);
    REQUIRE(difference(run_primitive(op, inputs, dtype, shape), expected) == kNoDifference);
  }
}

}  // namespace

TEST_CASE("views transpose, slice, reverse and broadcast") {
  Draws draws;
  for (int trial = 0; trial < 400; ++trial) {
    const Tensor x = draws.tensor(draws.dtype(), draws.shape());
    View view{std::vector<int>(x.rank()), {}, Shape(x.rank())};
    std::iota(view.source.begin(), view.source.end(), 0);
    if (draws.below(3) != 0) std::ranges::shuffle(view.source, draws.random());
    Dims shape;
    for (const int source : view.source) {
      const int64_t size = x.shape()[source];
      const int64_t step = draws.below(3) == 0 ? Dims{-1, 2, 3, -2, 4}[draws.below(5)] : 1;
      const int64_t skip = draws.below(4) == 0 ? draws.below(size) : 0;
      view.step.push_back(step);
      view.start[source] = step > 0 ? skip : size - 1 - skip;
      shape.push_back((size - skip - 1) / std::abs(step) + 1);
    }
    if (draws.below(4) == 0) {
      const int axis = draws.below(x.rank() + 1);
      view.source.insert(view.source.begin() + axis, -1);
      view.step.insert(view.step.begin() + axis, 0);
      shape.insert(shape.begin() + axis, 2 + draws.below(3));
    }
    expect(view, {x}, x.dtype(), shape, [&](const Dims& index) {
      Dims from = evaluate(view.start);
      for (size_t axis = 0; axis < index.size(); ++axis) {
        if (view.source[axis] >= 0) from[view.source[axis]] += index[axis] * view.step[axis];
      }
      return at(x, from);
    });
  }
}

TEST_CASE("concat, pad, gather, iota and select work at any shape") {
  Draws draws;
  for (int trial = 0; trial < 80; ++trial) {
    const DType dtype = draws.dtype();
    const Tensor x = draws.tensor(dtype, draws.shape());
    const int axis = draws.below(x.rank());
    const int64_t size = x.shape()[axis];
    auto resized = [&](int64_t to) {
      Dims shape = x.shape();
      shape[axis] = to;
      return shape;
    };

    const Tensor more = draws.tensor(dtype, resized(draws.below(4)));
    expect(Concat{axis}, {more, x}, dtype, resized(more.shape()[axis] + size), [&](Dims index) {
      if (index[axis] < more.shape()[axis]) return at(more, index);
      index[axis] -= more.shape()[axis];
      return at(x, index);
    });

    const Tensor fill = draws.tensor(dtype, {});
    Dims before;
    Dims padded = x.shape();
    for (int64_t& grown : padded) grown += before.emplace_back(draws.below(2)) + draws.below(2);
    expect(Pad{shape_of(before)}, {x, fill}, dtype, padded, [&](Dims index) {
      for (size_t i = 0; i < index.size(); ++i) {
        index[i] -= before[i];
        if (index[i] < 0 || index[i] >= x.shape()[i]) return fill.number_at(0);
      }
      return at(x, index);
    });

    const Tensor rows = fenced(draws.below(2) == 0 ? I32 : I64, {1 + draws.below(size + 2)});
    for (int64_t i = 0; i < rows.size(); ++i) store_integer(rows.dtype(), rows.data(), i, draws.below(2 * size) - size);
    expect(Gather{axis}, {x, rows}, dtype, resized(rows.size()), [&](Dims index) {
      index[axis] = (rows.integer_at(index[axis]) + size) % size;
      return at(x, index);
    });

    expect(Iota{axis}, {}, trial % 2 == 0 ? F32 : I64, x.shape(), [&](const Dims& index) { return index[axis]; });

    const Tensor condition = draws.tensor(Bool, trial % 2 == 0 ? resized(1) : x.shape());
    const Tensor other = draws.tensor(dtype, trial % 3 == 0 ? Dims(x.rank(), 1) : resized(1));
    expect(Select{}, {condition, x, other}, dtype, x.shape(),
           [&](const Dims& index) { return at(at(condition, index) != 0 ? x : other, index); });
  }
}

TEST_CASE("a gather whose choices lie close together reads the right ones, and nothing past its table") {
  Draws draws;
  for (int trial = 0; trial < 60; ++trial) {
    const int64_t size = 1 + draws.below(300);
    const Tensor x = fenced(F32, {2, size});
    std::iota(x.values<float>().begin(), x.values<float>().end(), 0.0F);
    const Tensor places = fenced(I64, {32 + draws.below(100)});
    const std::span chosen = places.values<int64_t>();
    for (int64_t i = 0; i < places.size(); ++i) chosen[i] = (i + 1) * (size - 1) / places.size();
    if (trial % 3 == 0) chosen[draws.below(places.size())] = draws.below(size);
    expect(Gather{1}, {x, places}, F32, {2, places.size()},
           [&](const Dims& index) { return index[0] * size + chosen[index[1]]; });
  }
}

TEST_CASE("reductions work over any axes") {
  using enum ReduceOp;
  Draws draws;
  for (int trial = 0; trial < 300; ++trial) {
    const DType dtype = std::vector{F32, F32, F64, I32, I64, I8}[draws.below(6)];
    const Tensor x =
        draws.tensor(dtype, trial % 30 == 0 ? Dims{1 + draws.below(3), 40001, 1 + draws.below(2)} : draws.shape());
    Reduce reduce{std::vector{Sum, Sum, Min, Max, ArgMin, ArgMax, ArgMinLast, ArgMaxLast}[draws.below(8)], {}};
    const bool positions = reduce.op >= ArgMin;
    Dims shape = x.shape();
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (!positions && draws.below(2) == 0) reduce.axes.push_back(axis);
    }
    if (reduce.axes.empty()) reduce.axes = {draws.below(x.rank())};
    for (const int axis : reduce.axes) shape[axis] = 1;
    std::vector<std::vector<double>> members(element_count(shape));
    for (int64_t i = 0; i < x.size(); ++i) members[flat_of(index_of(i, x.shape()), shape)].push_back(x.number_at(i));
    expect(reduce, {x}, positions ? I64 : dtype, shape, [&](const Dims& index) -> double {
      std::vector<double> all = members[flat_of(index, shape)];
      if (reduce.op == Sum) return std::accumulate(all.begin(), all.end(), 0.0);
      const bool last = reduce.op >= ArgMinLast;
      if (last) std::ranges::reverse(all);
      const bool least = reduce.op == Min || reduce.op == ArgMin || reduce.op == ArgMinLast;
      const auto best = least ? std::ranges::min_element(all) : std::ranges::max_element(all);
      return positions ? static_cast<double>(last ? all.end() - best - 1 : best - all.begin()) : *best;
    });
  }
}

TEST_CASE("a reduction of nothing gives its identity") {
  auto of_nothing = [](ReduceOp op, DType dtype) {
    return run_primitive(Reduce{op, {1}}, {fenced(dtype, {2, 0, 3})}, dtype, {2, 1, 3}).number_at(5);
  };
  CHECK(of_nothing(ReduceOp::Sum, F32) == 0);
  CHECK(of_nothing(ReduceOp::Prod, I64) == 1);
  CHECK(of_nothing(ReduceOp::Max, F16) == -std::numeric_limits<double>::infinity());
  CHECK(of_nothing(ReduceOp::Max, I8) == -128);
  CHECK(of_nothing(ReduceOp::Min, U32) == 4294967295.0);
  CHECK(of_nothing(ReduceOp::Min, Bool) == 1);
}

TEST_CASE("a NaN anywhere reaches a maximum, and is its position") {
  const SimdTarget target(GENERATE(from_range(hal::cpu::simd_targets())));
  Draws draws;
  for (const int64_t place : {0, 5, 40, 64, 98}) {
    const Tensor x = draws.tensor(F32, {99});
    x.values<float>()[place] = std::numeric_limits<float>::quiet_NaN();
    CHECK(std::isnan(run_primitive(Reduce{ReduceOp::Max, {0}}, {x}, F32, {1}).number_at(0)));
    CHECK(std::isnan(
        run_primitive(Reduce{ReduceOp::Min, {0}}, {x.reshaped({3, 33})}, F32, {1, 33}).number_at(place % 33)));
    CHECK(run_primitive(Reduce{ReduceOp::ArgMax, {0}}, {x}, I64, {1}).integer_at(0) == place);
  }
}

TEST_CASE("long sums stay accurate") {
  const SimdTarget target(GENERATE(from_range(hal::cpu::simd_targets())));
  constexpr int64_t kCount = 1 << 22;
  const Tensor x = fenced(F32, {kCount});
  std::fill_n(x.values<float>().data(), kCount, 0.1F);
  for (const int64_t columns : {1, 2, 16, 512}) {
    const Tensor sum =
        run_primitive(Reduce{ReduceOp::Sum, {0}}, {x.reshaped({kCount / columns, columns})}, F32, {1, columns});
    CHECK(std::abs(sum.number_at(0) / (0.1F * static_cast<double>(kCount) / static_cast<double>(columns)) - 1) < 1e-5);
  }
  const Tensor ones = fenced(F16, {30000});
  for (int64_t i = 0; i < ones.size(); ++i) store_number(F16, ones.data(), i, 1);
  CHECK(run_primitive(Reduce{ReduceOp::Sum, {0}}, {ones}, F16, {1}).number_at(0) == 30000);
}

TEST_CASE("moving data keeps every bit") {
  for (const DType dtype : {F16, F32, F8E5M2, C64, C128}) {
    const Tensor x = fenced(dtype, {19, 35});
    for (size_t i = 0; i < x.byte_size(); ++i) x.data()[i] = static_cast<std::byte>(i % 3 == 0 ? i : 0x7F - i % 4);
    const View swap{{1, 0}, {1, 1}, Shape(2)};
    CHECK(run_primitive(swap, {run_primitive(swap, {x}, dtype, {35, 19})}, dtype, {19, 35}) == x);
    if (bits_of(dtype) > 32) continue;
    const Tensor yes = Tensor::of<uint8_t>({1, 1}, {1});
    CHECK(run_primitive(Select{}, {Tensor(Bool, {1, 1}, yes.storage()), x, fenced(dtype, {1, 1})}, dtype, x.shape()) ==
          x);
  }
}

TEST_CASE("an index out of range is an error") {
  for (const int64_t index : {int64_t{4}, int64_t{-5}, INT64_MIN}) {
    CHECK_THROWS_AS(run_primitive(Gather{0}, {fenced(F32, {4, 8}), Tensor::of<int64_t>({2}, {0, index})}, F32, {2, 8}),
                    Error);
  }
  CHECK_THROWS_AS(run_primitive(Gather{0}, {fenced(F32, {0, 8}), Tensor::of<int64_t>({1}, {0})}, F32, {1, 8}), Error);
}

TEST_CASE("vectors lie along the long axis where the inner one is short") {
  auto tiles_of = [](const Dims& shape) {
    const Kernel sum{Reduce{ReduceOp::Sum, {1}}, {{F32, shape_of(shape)}}, {{F32, {shape[0], 1}}}};
    const std::string text = hal::cpu::prepare(sum, 1)->implementation();
    return text.substr(text.rfind(' ') + 1);
  };
  CHECK(tiles_of({400, 3}) == "3x400");
  CHECK(tiles_of({3, 400}) == "3x400");
}
