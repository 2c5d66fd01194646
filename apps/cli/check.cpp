#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "console.hpp"
#include "data_set.hpp"
#include "settings.hpp"

namespace jumar::cli {
namespace {

namespace fs = std::filesystem;

struct Case {
  std::string name;
  fs::path folder;
};

struct Verdict {
  std::string_view status = "pass";
  std::string error;
  double max_error = 0;
  uint64_t compiles = 0;
};

bool is_test(const fs::path& folder) {
  return fs::is_symlink(folder / "model.onnx") || fs::exists(folder / "model.onnx");
}

/// A case is named by its path below `root`, or by its folder if it is `root`.
std::vector<Case> cases_below(const fs::path& root) {
  if (!fs::is_directory(root)) throw Error(ErrorCode::NotFound, root.string() + " is not a directory");
  std::vector<Case> cases;
  if (is_test(root)) cases.push_back({fs::canonical(root).filename().string(), root});
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(root)) {
    if (entry.is_directory() && is_test(entry))
      cases.push_back({entry.path().lexically_relative(root).string(), entry});
  }
  if (cases.empty()) throw Error(ErrorCode::NotFound, "no folder at or below " + root.string() + " holds a model.onnx");
  std::ranges::sort(cases, {}, &Case::name);
  return cases;
}

Comparison run_data_sets(const fs::path& test, const GraphHandle& graph, Tolerance tolerance) {
  const std::vector<fs::path> data_sets = data_sets_in(test);
  if (data_sets.empty()) throw Error(ErrorCode::NotFound, "it has no test_data_set_N folder");
  Comparison result;
  for (const fs::path& data_set : data_sets) {
    try {
      if (!has_outputs(data_set)) throw Error(ErrorCode::NotFound, "it has no output_K.pb file to check against");
      const Outputs got = graph.run(read_inputs(data_set, graph));
      result.merge(compare_outputs(data_set, graph, got, tolerance), data_set.filename().string());
    } catch (const Error& error) {
      throw error.within(data_set.filename().string());
    }
    if (!result.difference.empty()) break;
  }
  return result;
}

Verdict judge(const Case& test, Session& session, const LoadOptions& load, const ToleranceFlags& flags) {
  Verdict verdict;
  std::optional<GraphHandle> graph;
  try {
    graph = session.add(test.name, session.load((test.folder / "model.onnx").string(), load));
    const Comparison result = run_data_sets(test.folder, *graph, tolerance_of(test.folder, flags));
    verdict = {result.difference.empty() ? "pass" : "wrong", result.difference, result.max_error};
  } catch (const std::exception& error) {
    verdict = {"refused", error.what()};
  }
  if (graph) {
    verdict.compiles = graph->counters().compiles;
    session.remove(test.name);
  }
  return verdict;
}

}  // namespace

int check(const Arguments& arguments) {
  std::vector<Case> cases;
  for (const std::string& path : arguments.paths) std::ranges::move(cases_below(path), std::back_inserter(cases));
  const LoadOptions load = load_options(arguments.session);
  Session session(session_options(arguments.session));

  Json reports = Json::array();
  size_t passed = 0;
  Progress progress("checking");
  for (const Case& test : cases) {
    progress.update(fmt::format("[{}/{}] {}", reports.size() + 1, cases.size(), test.name));
    if (arguments.session.verbose) note("checking " + test.name);
    const Verdict verdict = judge(test, session, load, arguments.tolerance);
    Json& report = reports.emplace_back(Json{{"name", test.name},
                                             {"status", verdict.status},
                                             {"compiles", verdict.compiles},
                                             {"max_error", verdict.max_error}});
    if (verdict.status == "pass") {
      ++passed;
    } else {
      report["error"] = verdict.error;
      if (!arguments.json) print(fmt::format("{:7} {}: {}", verdict.status, test.name, verdict.error));
    }
  }

  const size_t failed = cases.size() - passed;
  if (arguments.json) {
    print_json({{"passed", passed}, {"failed", failed}, {"cases", reports}});
  } else {
    print(fmt::format("{} passed, {} failed", passed, failed));
  }
  return failed == 0 ? 0 : 1;
}

}  // namespace jumar::cli
