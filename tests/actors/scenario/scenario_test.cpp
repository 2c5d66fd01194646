#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <filesystem>
#include <jumar/scenario.hpp>
#include <set>

namespace jumar {
namespace {

const std::string kFolder = JUMAR_TESTS_DIR "/scenarios";
const std::string kRelu = "graphs: {g: models/relu.onnxtxt}\nsteps:\n  - add: g\n";

std::string mistake_in(const std::string& text) {
  try {
    Scenario::from_text(text, kFolder);
    return "none";
  } catch (const Error& error) {
    return error.what();
  }
}

std::string failure_of(const std::string& steps) {
  const ScenarioRun run = Scenario::from_text(kRelu + steps, kFolder).run(0);
  return run.passed ? "none" : std::to_string(run.line) + ": " + run.failure;
}

TEST_CASE("every scenario passes under 20 seeds, and a seed replays its log byte for byte") {
  int scenarios = 0;
  for (const auto& entry : std::filesystem::directory_iterator(kFolder)) {
    if (entry.path().extension() != ".yaml") continue;
    ++scenarios;
    const Scenario scenario = Scenario::from_file(entry.path());
    std::set<std::vector<std::string>> logs;
    for (uint64_t seed = 0; seed < 20; ++seed) {
      const ScenarioRun run = scenario.run(seed);
      CAPTURE(entry.path(), seed, run.line, run.failure);
      CHECK(run.passed);
      if (!run.passed) break;
      if (seed % 10 == 0) CHECK((scenario.run(seed).log == run.log));
      logs.insert(run.log);
    }
    CAPTURE(entry.path());
    CHECK(logs.size() > 1);
  }
  CHECK(scenarios >= 30);
}

TEST_CASE("each kind of expectation can fail, and says where and how") {
  CHECK(failure_of("  - {run: g, inputs: {x: [1]}, outputs: {y: [2]}}") ==
        "4: output 'y': at element 0, expected 2, got 1");
  CHECK(failure_of("  - {run: g, inputs: {x: [1]}, outputs: {y: [2]}, atol: 1}") == "none");
  CHECK(failure_of("  - {submit: g, inputs: {x: [1]}, outputs: {y: [[1]]}}") ==
        "4: output 'y': expected float32[1,1], got float32[1]");
  CHECK(failure_of("  - {run: g, inputs: {x: [1]}, error: cancelled}") == "4: expected cancelled, got ok");
  CHECK(failure_of("  - {run: g, error: invalid_argument, says: late}").starts_with("4: expected an error that says"));
  CHECK(failure_of("  - {expect: g, counts: {compiles: 1..}}") == "4: expected compiles to be 1.., got 0");
  CHECK(failure_of("  - {expect: g, messages: Launch}") == "4: expected the message 'Launch', got none");
  CHECK(failure_of("  - {expect: g, never: AddGraph}").starts_with("4: expected no 'AddGraph'"));
  CHECK(failure_of("  - {submit: g, name: r, inputs: {x: [1]}}\n  - {expect: g, ended: r}") ==
        "5: expected 'r' to have ended");
  CHECK(failure_of("  - fault: kernel_hangs\n  - {run: g, inputs: {x: [1]}}").starts_with("5: deadlock"));
}

TEST_CASE("a mistake in a scenario gets its line and column") {
  CHECK(mistake_in(kRelu + "  - rnu: g").starts_with("line 4, column 5: unknown step 'rnu'"));
  CHECK(mistake_in(kRelu + "  - {run: g, count: 2}").starts_with("line 4, column 14: `run` takes no key 'count'"));
  CHECK(mistake_in(kRelu + "  - {run: g, inputs: {x: [[1], 2]}}") == "line 4, column 32: expected a list of 1");
  CHECK(mistake_in(kRelu + "  - {run: g, inputs: {x: none.npy}}").starts_with("line 4, column 26: "));
  CHECK(mistake_in(kRelu + "  - {run: g, error: broken}").starts_with("line 4, column 21: unknown outcome"));
  CHECK(mistake_in(kRelu + "  - cancel: r").starts_with("line 4, column 13: unknown request"));
  CHECK(mistake_in(kRelu + "  - advance: 5").starts_with("line 4, column 14: expected a time"));
  CHECK(mistake_in(kRelu + "  - {expect: g, counts: {compile: 1}}").starts_with("line 4, column 26: unknown count"));
  CHECK(mistake_in("graphs: {g: none.onnx}\nsteps: []").starts_with("line 1, column 13: "));
  CHECK(
      mistake_in("session: {cache_dir: here}\nsteps: []").starts_with("line 1, column 10: a scenario writes no files"));
  CHECK(mistake_in("").ends_with("needs a list of steps"));
  CHECK(mistake_in("\xEF\xBB\xBFgraphs:\r\n  g: models/relu.onnxtxt\r\nsteps:\r\n  - add: g\r\n  - settle\r\n") ==
        "none");
}

}  // namespace
}  // namespace jumar
