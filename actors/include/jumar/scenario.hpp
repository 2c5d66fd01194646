#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <jumar/model.hpp>

namespace jumar {

struct ScenarioRun {
  bool passed = true;
  int line = 0;                  // of the step that failed; 0 for a check at the end
  std::string failure;           // what was expected, and what happened
  std::vector<std::string> log;  // as Simulation::log
};

/// A script of calls, faults and expectations, which docs/scenarios.md describes. Loading throws an Error with the line
/// and column of a mistake.
class JUMAR_API Scenario {
 public:
  struct Script;

  static Scenario from_file(const std::string& path, const LoadOptions& options = {});
  /// Paths in `text` are relative to `folder`.
  static Scenario from_text(std::string_view text, const std::string& folder = ".", const LoadOptions& options = {});

  /// Runs it in a Simulation. The same seed gives the same run.
  ScenarioRun run(uint64_t seed) const;

 private:
  explicit Scenario(std::shared_ptr<const Script> script) : script_(std::move(script)) {}

  std::shared_ptr<const Script> script_;
};

}  // namespace jumar
