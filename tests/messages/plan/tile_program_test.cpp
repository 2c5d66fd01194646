#include "messages/plan/tile_program.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

using namespace jumar;
using enum DType;

namespace {

const Size kRows = Size::symbol(0);

/// Three chains, from inputs 0, 1 and 2, that each fill 4, 8 and 1 columns of a [rows, 13] output.
struct ThreeChains {
  ThreeChains() {
    nest.axes = {{kRows}, {13}, {7}};
    int start = 0;
    for (const int width : {4, 8, 1}) {
      const int x = nest.load(F32, {static_cast<int>(stores.size()), 0, {width, 1, 0}});
      const int y = nest.add(Unary{UnaryOp::Exp}, F32, {x});
      stores.push_back(nest.store(y, {0, start, {13, 1, 0}, {kRows, width, 1}}));
      start += width;
    }
  }

  LoopNest nest;
  std::vector<int> stores;
};

std::vector<Shape> sizes_of(const std::vector<LoopNest>& groups) {
  std::vector<Shape> sizes;
  for (const LoopNest& group : groups) {
    sizes.emplace_back();
    for (const LoopAxis& axis : group.axes) sizes.back().push_back(axis.size);
  }
  return sizes;
}

}  // namespace

TEST_CASE("each schedule group has only its own axes and sizes") {
  const std::vector<LoopNest> groups = schedule_groups(ThreeChains().nest);
  CHECK(sizes_of(groups) == std::vector<Shape>{{kRows, 4}, {kRows, 8}, {kRows}});
  CHECK(to_string(groups[1], std::vector<std::string>{"rows"}) ==
        "for [rows] [8]\n"
        "  %0 = Load float32 in1 by [8,1]\n"
        "  %1 = Exp float32 %0\n"
        "  %2 = Store float32 %1 out0 from 4 by [13,1]");
}

TEST_CASE("schedule groups follow a given root order") {
  const auto [nest, stores] = ThreeChains();
  const std::vector<int> roots = {stores[2], stores[0], stores[2], stores[1]};
  CHECK(sizes_of(schedule_groups(nest, roots)) == std::vector<Shape>{{kRows}, {kRows, 4}, {kRows, 8}});
}

TEST_CASE("a control edge keeps two chains in one group") {
  LoopNest nest{{{kRows}}};
  const int first = nest.store(nest.load(F32, {0, 0, {1}}), {0, 0, {1}});
  nest.store(nest.load(F32, {1, 0, {1}}), {1, 0, {1}});
  const int last = nest.store(nest.load(F32, {2, 0, {1}}), {2, 0, {1}});
  REQUIRE(schedule_groups(nest).size() == 3);
  nest.instructions[last].after = {first};
  const std::vector<LoopNest> groups = schedule_groups(nest);
  REQUIRE(groups.size() == 2);
  REQUIRE(groups[0].instructions.size() == 4);
  CHECK(groups[0].instructions[3].access.operand == 2);
  CHECK(groups[0].instructions[3].after == std::vector{1});
}

TEST_CASE("an instruction that no root reaches is an error") {
  const auto [nest, stores] = ThreeChains();
  CHECK_THROWS_WITH(schedule_groups(nest, std::vector{stores[0], stores[2]}),
                    Catch::Matchers::ContainsSubstring("%3 (Load) is left over"));
}

TEST_CASE("contiguous axes merge, and others do not") {
  const Type image{F32, {kRows, 3, 5, 7}};
  CHECK(sizes_of(lower_to_loops({Unary{UnaryOp::Abs}, {image}, {image}}).groups) == std::vector<Shape>{{kRows * 105}});
  const Kernel scale{Binary{BinaryOp::Mul}, {image, {F32, {1, 3, 1, 1}}}, {image}};
  CHECK(sizes_of(lower_to_loops(scale).groups) == std::vector<Shape>{{kRows, 3, 35}});
  CHECK(may_overwrite(scale, 0, 0));
  CHECK_FALSE(may_overwrite(scale, 1, 0));
  const Type square{F32, {4, 4}};
  CHECK_FALSE(may_overwrite({View{{1, 0}, {1, 1}, Shape(2)}, {square}, {square}}, 0, 0));
  CHECK_FALSE(may_overwrite({Cast{}, {square}, {{F64, {4, 4}}}}, 0, 0));
}
