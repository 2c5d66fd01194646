#include <fmt/format.h>

#include <fstream>
#include <jumar/scenario.hpp>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "console.hpp"
#include "settings.hpp"

namespace jumar::cli {
namespace {

constexpr size_t kMessagesShown = 12;

struct Verdict {
  std::string file;
  uint64_t seed = 0;  // the last that ran
  uint64_t runs = 0;
  int line = 0;
  std::vector<std::string> report;  // empty if it passed
};

std::string shell_word(const std::string& text) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '/' || c == '.' || c == '_' || c == '-';
  };
  if (std::ranges::all_of(text, plain)) return text;
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

std::string xml_text(const std::string& text) {
  // Through JSON, which replaces bytes that are not UTF-8.
  const std::string valid = Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace));
  std::string escaped;
  for (const unsigned char c : valid) {
    const bool special = c == '<' || c == '>' || c == '&' || c == '"' || c == '\n';
    escaped += special ? fmt::format("&#{};", c) : std::string(1, c < ' ' ? '?' : static_cast<char>(c));
  }
  return escaped;
}

std::vector<std::string> report_of(const Verdict& verdict, const ScenarioRun& run, const Arguments& arguments) {
  const std::string place = run.line > 0 ? fmt::format("line {}", run.line) : "at the end";
  std::vector<std::string> report{fmt::format("{}: {}, seed {}: {}", verdict.file, place, verdict.seed, run.failure)};
  report.emplace_back("  last messages:");
  for (size_t i = run.log.size() - std::min(run.log.size(), kMessagesShown); i < run.log.size(); ++i) {
    report.push_back("    " + run.log[i]);
  }
  report.push_back(fmt::format("  replay: jumar scenario {} --seed {} --log", shell_word(verdict.file), verdict.seed));
  for (const std::string& plugin : arguments.session.plugins) report.back() += " --plugin " + shell_word(plugin);
  return report;
}

/// Stops at the first seed that fails.
Verdict judge(const std::string& file, const Arguments& arguments, const LoadOptions& options) {
  Verdict verdict{file};
  try {
    const Scenario scenario = Scenario::from_file(file, options);
    while (verdict.runs < arguments.seeds && verdict.report.empty()) {
      verdict.seed = arguments.session.seed.value_or(0) + verdict.runs++;
      const ScenarioRun run = scenario.run(verdict.seed);
      if (arguments.log) std::ranges::for_each(run.log, arguments.json ? note : print);
      verdict.line = run.line;
      if (!run.passed) verdict.report = report_of(verdict, run, arguments);
    }
  } catch (const Error& error) {
    const bool names_file = std::string_view(error.what()).starts_with(file);
    verdict.report = {names_file ? error.what() : error.within(file).what()};
  }
  return verdict;
}

void write_junit(const std::string& path, const std::vector<Verdict>& verdicts, size_t failed) {
  std::ofstream file(path);
  file << "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
       << fmt::format("<testsuite name=\"jumar scenario\" tests=\"{}\" failures=\"{}\">\n", verdicts.size(), failed);
  for (const Verdict& verdict : verdicts) {
    file << fmt::format(R"(  <testcase classname="scenario" name="{}">)", xml_text(verdict.file));
    if (!verdict.report.empty()) {
      file << fmt::format("<failure message=\"{}\">", xml_text(verdict.report.front()));
      for (const std::string& line : verdict.report) file << xml_text(line) << '\n';
      file << "</failure>";
    }
    file << "</testcase>\n";
  }
  if (!(file << "</testsuite>\n" << std::flush)) throw Error(ErrorCode::InvalidArgument, "cannot write '" + path + "'");
}

}  // namespace

int scenario(const Arguments& arguments) {
  const LoadOptions options = load_options(arguments.session);
  std::vector<Verdict> verdicts;
  Json cases = Json::array();
  size_t failed = 0;
  for (const std::string& file : arguments.paths) {
    const Verdict& verdict = verdicts.emplace_back(judge(file, arguments, options));
    const bool passed = verdict.report.empty();
    failed += passed ? 0 : 1;
    cases.push_back({{"name", file}, {"status", passed ? "pass" : "fail"}, {"runs", verdict.runs}});
    if (!passed) cases.back().update({{"seed", verdict.seed}, {"line", verdict.line}, {"report", verdict.report}});
    if (arguments.json) continue;
    if (passed) print(fmt::format("pass  {} ({})", file, counted(verdict.runs, "seed")));
    for (const std::string& line : verdict.report) print(&line == verdict.report.data() ? "FAIL  " + line : line);
  }
  if (!arguments.junit_file.empty()) write_junit(arguments.junit_file, verdicts, failed);
  const size_t passed = verdicts.size() - failed;
  arguments.json ? print_json({{"passed", passed}, {"failed", failed}, {"cases", cases}})
                 : print(fmt::format("{} passed, {} failed", passed, failed));
  return failed == 0 ? 0 : 1;
}

}  // namespace jumar::cli
