#pragma once

#include <map>
#include <mutex>

#include <jumar/scenario.hpp>
#include <jumar/simulation.hpp>

// A scenario file, checked and with its models and tensors loaded.

namespace jumar::scenario {

// clang-format off
enum class Verb : uint8_t {
  Add, Replace, Remove, Compile, Load, Run, Submit, Cancel, Wait, SetVariable, Trim, Shutdown,
  Jobs, Settle, Advance, Fault, Withhold, ClearFaults, Expect,
};
// clang-format on

struct Range {
  uint64_t low = 0;
  uint64_t high = UINT64_MAX;
  std::string text;
};

/// "ok", or an error's code.
struct Outcome {
  std::optional<ErrorCode> code;

  bool operator==(const Outcome&) const = default;
};

/// Numbers written in the file stay float64 until the model says which type they have.
struct TensorLiteral {
  Tensor tensor;
  bool typed = false;
};

/// The keys that may stand beside a verb.
struct Arguments {
  std::string as;    // add: the id, where it is not the graph's name
  std::string with;  // replace
  std::string name;  // submit
  int count = 1;
  std::map<std::string, TensorLiteral> inputs;
  std::map<std::string, TensorLiteral> outputs;
  double rtol = 1e-3;
  double atol = 1e-5;
  std::optional<std::chrono::nanoseconds> timeout;
  std::optional<int> device;
  std::string stream;
  int priority = 0;
  std::vector<Outcome> error = {Outcome()};  // any of these
  std::vector<std::string> says;             // parts of the error's message
  TensorLiteral value;
  std::string node;
  std::string peer;
  int skip = 0;
  int times = 1;
  std::map<std::string, Range> counts;
  std::map<std::string, TensorLiteral> variables;
  std::vector<std::string> pending;
  std::vector<std::string> ended;
  std::vector<std::string> messages;
  std::vector<std::string> never;
};

struct Step {
  Verb verb = Verb::Settle;
  int line = 0;
  std::string subject;
  Arguments arguments;
  Fault::Kind fault = Fault::Kind::KernelFails;
  std::chrono::nanoseconds span{0};
  int jobs = 0;
};

struct DeclaredGraph {
  Model model;
  GraphOptions options;
};

/// The names that `counts` takes.
const std::vector<std::string>& graph_count_names();
const std::vector<std::string>& session_count_names();
/// All counts of the session, and of `graph` where that is not empty.
std::map<std::string, uint64_t> take_counts(Simulation& simulation, const std::string& graph);

/// `literal` in the type that `declared` asks for.
Tensor typed_as(const TensorLiteral& literal, DType declared);
/// How `got` differs from `expected`; empty if it does not. NaN equals NaN.
std::string difference(const Value& got, const Value& expected, double rtol, double atol);

}  // namespace jumar::scenario

struct jumar::Scenario::Script {
  SessionOptions session;
  bool cache = false;
  bool reference = true;
  std::map<std::string, scenario::DeclaredGraph> graphs;
  std::vector<scenario::Step> steps;

  /// What a run without faults gives, by step and graph. Seeds share it.
  mutable std::map<std::pair<const scenario::Step*, const scenario::DeclaredGraph*>, Outputs> references;
  mutable std::mutex mutex;
};
