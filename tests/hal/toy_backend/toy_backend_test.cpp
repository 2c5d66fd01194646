#include "tests/hal/toy_backend/toy_backend.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <nlohmann/json.hpp>

#include <jumar/session.hpp>

#include "tests/actors/session/fixtures.hpp"

using namespace jumar;
using Catch::Matchers::ContainsSubstring;

namespace {

const bool kRegistered = [] {
  hal::register_backend(toy::make_backend());
  return true;
}();

Model two_layers() {
  return testing::model_of(R"(g (float[N, 2] x) => (float[N, 1] y)
    <float[2, 2] w = {1, 2, 3, -4}, float[2] b = {10, 1}, float[2, 1] v = {2, 100}> {
    p = MatMul(x, w)
    s = Add(p, b)
    r = Relu(s)
    y = MatMul(r, v) })");
}

Inputs rows() { return {Tensor::of<float>({2, 2}, {1, 1, 2, 0})}; }

/// The engine of each kernel, in order.
std::vector<std::string> engines_on(const std::string& device) {
  Session session({.devices = {device}});
  const nlohmann::json plan = nlohmann::json::parse(session.add("g", two_layers()).explain(rows()));
  std::vector<std::string> engines;
  for (const nlohmann::json& task : plan["slices"][0]["tasks"]) {
    if (task["engine"] != "local") engines.push_back(task["engine"]);
  }
  return engines;
}

}  // namespace

TEST_CASE("a back end from outside hal runs a model") {
  Session session({.devices = {"toy:0"}});
  const int before = toy::products_computed();
  CHECK(testing::floats_in(session.add("g", two_layers()).run(rows())[0]) == testing::Floats{28, 524});
  CHECK(toy::products_computed() == before + 2);
}

TEST_CASE("the planner fuses what the back end takes, and the simulator borrows its model") {
  const std::vector<std::string> expected = {"beads", "host", "beads"};
  CHECK(engines_on("toy:0") == expected);
  CHECK(engines_on("sim:abacus") == expected);
}

TEST_CASE("a back end's refusal reaches the user") {
  Session session({.devices = {"toy:0"}});
  GraphOptions options;
  options.compile.host_fallback = false;
  CHECK_THROWS_WITH(session.add("g", two_layers(), options).run(rows()),
                    ContainsSubstring("beads: it only multiplies"));
}

TEST_CASE("a back end's devices are listed, and its name is its own") {
  const std::vector<DeviceStatus> listed = list_devices();
  for (const char* name : {"cpu", "toy:1", "sim:abacus"})
    CHECK(std::ranges::count(listed, name, &DeviceStatus::name) == 1);
  CHECK(Session({.devices = {"toy:all"}}).devices().size() == 2);
  CHECK_THROWS_WITH(hal::register_backend(toy::make_backend()), ContainsSubstring("'toy' already"));
}

TEST_CASE("cpu names the host") { CHECK(engines_on("cpu") == engines_on("sim")); }
