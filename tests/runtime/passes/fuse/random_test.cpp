#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <numeric>

#include "tests/runtime/passes/fuse/fusing.hpp"
#include "tests/support/case_count.hpp"

using namespace jumar;
using namespace jumar::ops;
using namespace jumar::testing;

namespace {

/// Vector work over two symbols. Its values stay exact, so the order of a sum cannot show.
class RandomGraph : public Fusing {
 public:
  explicit RandomGraph(int seed) {
    random.seed(seed);
    const Shape sizes = {symbols.add("a", Dims{2, 6, 300}[below(3)]), symbols.add("b", 5), 1, 2, 3, 4, 6, 20, 70, 330};
    Shape shape(1 + below(4));
    for (Size& size : shape) size = sizes[below(sizes.size())];
    while (symbols.hint(product(shape)) > 50000) shape.pop_back();
    values_.push_back(input(shape));
    for (int count = 2 + below(14); count > 0; --count) {
      const Var next = grow(pick());
      if (symbols.hint(next.type().elements()) < 1000000 && next.rank() <= 5) values_.push_back(bounded(next));
    }
    std::vector<Var> outputs = {values_.back()};
    for (int more = below(3); more > 0; --more) outputs.push_back(values_[below(values_.size())]);
    finish(outputs);
  }

  int below(size_t limit) { return static_cast<int>(random() % limit); }

  bool serves(const Dims& sizes) const {
    return std::ranges::all_of(symbols.guards(), [&](const Guard& guard) { return guard.holds(sizes); }) &&
           std::ranges::all_of(plain.values,
                               [&](const GraphValue& value) { return value.type.elements().evaluate(sizes) < 60000; });
  }

 private:
  Var pick() { return values_[below(2) == 0 ? values_.size() - 1 : below(values_.size())]; }

  /// Products and sums come back to small whole numbers.
  Var bounded(Var x) {
    const auto* fold = x.made_by<Reduce>();
    const auto* operation = x.made_by<Binary>();
    if (!(fold && fold->op == ReduceOp::Sum) && !(operation && operation->op == BinaryOp::Mul)) return x;
    return unary(UnaryOp::Floor, binary(BinaryOp::Max, binary(BinaryOp::Min, x, 8), -8));
  }

  /// Something that broadcasts to `x`.
  Var partner(Var x) {
    for (int attempt = 0; attempt < 4; ++attempt) {
      const Var other = pick();
      if (other.id != x.id && std::ranges::equal(other.shape(), x.shape(), [](const Size& a, const Size& b) {
            return a == b || a == 1 || b == 1;
          })) {
        return other;
      }
    }
    Shape shape = x.shape();
    for (Size& size : shape) size = below(3) == 0 ? 1 : size;
    return input(shape);
  }

  Var reshaped(Var x, int axis) {
    Shape shape = x.shape();
    if (const std::optional<Size> half = shape[axis].divided_exactly(2); half && below(2) == 0) {
      shape[axis] = *half;
      shape.insert(shape.begin() + axis + below(2), 2);
    } else if (axis > 0 && below(3) == 0) {
      std::swap(shape[axis - 1], shape[axis]);
    } else if (axis > 0) {
      shape[axis - 1] *= shape[axis];
      shape.erase(shape.begin() + axis);
    } else {
      shape.insert(shape.begin() + below(shape.size() + 1), 1);
    }
    return reshape(x, shape);
  }

  Var sliced(Var x, int axis) {
    const Size& size = x.dim(axis);
    if (!size.is_constant()) return below(2) == 0 ? flip(x, axis) : slice(x, axis, 0, floor_div(size, 2));
    const int start = below(size.value());
    const int step = 1 + below(2);
    return slice(x, axis, start, 1 + below((size.value() - start - 1) / step + 1), step);
  }

  Var grow(Var x) {
    const int axis = below(x.rank());
    Dims order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random);
    const Dims axes(order.begin(), order.begin() + 1 + below(std::min(x.rank(), 2)));
    Shape edge(x.rank());
    edge[axis] = 1;
    switch (below(17)) {
      case 0: return unary(below(2) == 0 ? UnaryOp::Abs : UnaryOp::Neg, x);
      case 1:
      case 2: return x + partner(x);
      case 3: return x * partner(x);
      case 4: return select(binary(BinaryOp::Less, partner(x), 1), below(2) == 0 ? x : -x, scalar_like(x, 1));
      case 5: return reduce(ReduceOp::Sum, x, axes);
      case 6: return x - bounded(reduce(ReduceOp::Sum, x, axes));
      case 7: return binary(BinaryOp::Max, reduce(ReduceOp::Max, x, axes), -9);
      case 8: return transpose(x, order);
      case 9:
      case 10: return reshaped(x, axis);
      case 11: return sliced(x, axis);
      case 12: return concat({-x, sliced(x, axis), x}, axis);
      case 13: return pad(x, edge, below(2) == 0 ? edge : Shape(x.rank()), scalar_like(x, 2));
      case 14: return x + cast(iota(builder, DType::I64, x.shape(), axis), DType::F32) * 0.25;
      case 15: return cumulative(ReduceOp::Sum, unary(UnaryOp::Sign, x), axis);
      default: return gather(input({17, 3}), cast(binary(BinaryOp::Fmod, x, 17), DType::I32));
    }
  }

  std::vector<Var> values_;
};

}  // namespace

TEST_CASE("fusion changes no result of a random graph, at any size that the graph serves") {
  const char* asked = std::getenv("JUMAR_RANDOM_GRAPHS");
  const int count = asked ? std::stoi(asked) : case_count(500, 50);
  size_t before = 0;
  size_t after = 0;
  for (int seed = 0; seed < count; ++seed) {
    RandomGraph graph(seed);
    before += graph.plain.nodes.size();
    after += graph.fused.graph.nodes.size();
    for (const Dims& sizes : {graph.symbols.hints(), Dims{graph.below(3), graph.below(3)},
                              Dims{2 + graph.below(70), 2 + graph.below(20)}}) {
      INFO("seed " << seed << ", a = " << sizes[0] << ", b = " << sizes[1]);
      if (graph.serves(sizes)) REQUIRE(graph.change(sizes, 1e-6) == kNoDifference);
    }
  }
  CHECK(after * 2 < before);
}
