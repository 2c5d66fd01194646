#include <catch2/catch_test_macros.hpp>
#include <nlohmann/json.hpp>

#include <jumar/session.hpp>

using namespace jumar;
using nlohmann::json;

namespace {

constexpr const char* kThreeChains = R"(
  <ir_version: 10, opset_import: ["": 21]>
  g (float[rows, 2] a, float[rows, 3] b, float[rows, 1] c) => (float[rows, 6] y) {
    [a1] a1 = Neg(a)
    [a2] a2 = Relu(a1)
    [b1] b1 = Mul(b, b)
    [b2] b2 = Add(b1, b)
    [c1] c1 = Abs(c)
    [c2] c2 = Sqrt(c1)
    [join] y = Concat<axis = 1>(a2, b2, c2)
  })";

json tasks_of_three_chains(bool fuse) {
  SessionOptions options{.threads = 1};
  options.graph.compile.fuse = fuse;
  Session session(options);
  const GraphHandle graph = session.add("g", Model::from_text(kThreeChains));
  const Tensor a = Tensor::of<float>({2, 2}, {-1, 2, 3, -4});
  const Tensor b = Tensor::of<float>({2, 3}, {1, 2, 3, 4, 5, 6});
  const Tensor c = Tensor::of<float>({2, 1}, {-9, 16});
  CHECK(graph.run({a, b, c})[0].tensor == Tensor::of<float>({2, 6}, {1, 0, 2, 6, 12, 3, 0, 4, 20, 30, 42, 4}));
  return json::parse(graph.explain({a, b, c}))["slices"][0]["tasks"];
}

std::string axes_of(const json& group) {
  std::string text;
  for (const json& axis : group["axes"]) text += '[' + axis["expression"].get<std::string>() + ']';
  return text;
}

}  // namespace

TEST_CASE("a Concat of three chains runs as three schedule groups") {
  const json tasks = tasks_of_three_chains(true);
  REQUIRE(tasks.size() == 1);
  CHECK(tasks[0]["nodes"].size() == 7);
  const json& groups = tasks[0]["schedule_groups"];
  REQUIRE(groups.size() == 3);
  CHECK(axes_of(groups[0]) == "[rows][2]");
  CHECK(axes_of(groups[1]) == "[rows][3]");
  CHECK(axes_of(groups[2]) == "[rows]");
  CHECK(groups[1]["instructions"] == json{"Load", "Mul", "Add", "Store"});
}

TEST_CASE("without fusion, each operator is a task") { CHECK(tasks_of_three_chains(false).size() == 7); }
