#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <list>

#include "actors/scenario/script.hpp"
#include "messages/values/fail.hpp"

namespace jumar {
namespace scenario {
namespace {

/// An expectation that did not hold.
struct Failed {
  int line;
  std::string what;
};

class TemporaryFolder {
 public:
  TemporaryFolder() : path_(std::filesystem::temp_directory_path() / "jumar-scenario-XXXXXX") {
    if (!mkdtemp(path_.data())) fail(ErrorCode::Unavailable, "cannot create '{}'", path_);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

DType declared_type(const std::vector<ValueInfo>& values, const std::string& name) {
  const auto found = std::ranges::find(values, name, &ValueInfo::name);
  return found == values.end() ? DType::Undefined : found->dtype;
}

Inputs inputs_of(const Step& step, const Model& model) {
  Inputs inputs;
  for (const auto& [name, literal] : step.arguments.inputs) {
    inputs.add(name, typed_as(literal, declared_type(model.inputs(), name)));
  }
  return inputs;
}

void check_outcome(const Step& step, const std::optional<Error>& error) {
  const Arguments& expected = step.arguments;
  const auto name = [](const Outcome& outcome) { return outcome.code ? name_of(*outcome.code) : "ok"; };
  const Outcome outcome{error ? std::optional(error->code()) : std::nullopt};
  if (std::ranges::count(expected.error, outcome) == 0) {
    std::vector<std::string_view> names;
    std::ranges::transform(expected.error, std::back_inserter(names), name);
    const std::string reason = error ? std::string(": ") + error->what() : "";
    throw Failed{step.line, fmt::format("expected {}, got {}{}", fmt::join(names, " or "), name(outcome), reason)};
  }
  for (const std::string& part : expected.says) {
    if (!error || std::string_view(error->what()).find(part) != std::string_view::npos) continue;
    throw Failed{step.line, fmt::format("expected an error that says '{}', got: {}", part, error->what())};
  }
}

void check_value(const Step& step, const std::string& what, const Value& got, const Value& expected) {
  const std::string how = difference(got, expected, step.arguments.rtol, step.arguments.atol);
  if (!how.empty()) throw Failed{step.line, what + ": " + how};
}

class Player {
 public:
  Player(const Scenario::Script& script, Simulation& simulation) : script_(script), simulation_(simulation) {}

  void play() {
    for (const Step& step : script_.steps) {
      try {
        play(step);
      } catch (const Error& error) {
        throw Failed{step.line, error.what()};
      }
      check_ended_calls();
    }
    simulation_.finish();
    check_ended_calls();
    for (const Call& call : calls_) {
      if (call.endings != 1) throw Failed{call.step->line, fmt::format("the request ended {} times", call.endings)};
    }
    if (const uint64_t bytes = simulation_.bytes_in_use(); bytes != 0) {
      throw Failed{0, fmt::format("{} bytes of the devices' memory were never given back", bytes)};
    }
  }

 private:
  struct Target {
    GraphHandle handle;
    const DeclaredGraph* graph;
  };
  struct Call {
    const Step* step;
    const DeclaredGraph* graph;
    std::vector<std::string> output_names;
    std::optional<Request> request;
    int endings = 0;
    Result result;
  };

  Session& session() const { return simulation_.session(); }

  void play(const Step& step) {
    switch (step.verb) {
      case Verb::Run:
      case Verb::Submit: return submit(step);
      case Verb::Cancel: return for_each_named(step.subject, [](const Call& call) { call.request->cancel(); });
      case Verb::Wait: return for_each_named(step.subject, [](const Call& call) { call.request->wait(); });
      case Verb::Shutdown: return session().finalize();
      case Verb::Settle: return simulation_.settle();
      case Verb::Advance: return simulation_.advance(step.span);
      case Verb::Withhold: return simulation_.withhold(step.subject);
      case Verb::ClearFaults: return simulation_.clear_faults();
      case Verb::Expect: return expect(step);
      case Verb::Fault:
        return simulation_.inject(
            {step.fault, step.arguments.node, step.arguments.skip, step.arguments.times, step.arguments.peer});
      case Verb::Jobs: return run_some_jobs(step.jobs);
      default: break;
    }
    std::optional<Error> error;
    try {
      call_session(step);
    } catch (const Error& thrown) {
      error = thrown;
    }
    check_outcome(step, error);
  }

  void run_some_jobs(int at_most) {
    uint64_t left = simulation_.random(std::max(at_most, 0) + uint64_t{1});
    while (left > 0 && simulation_.step()) --left;
  }

  void call_session(const Step& step) {
    const Arguments& arguments = step.arguments;
    const std::string& id = arguments.as.empty() ? step.subject : arguments.as;
    if (step.verb == Verb::Add) {
      const DeclaredGraph& graph = script_.graphs.at(step.subject);
      targets_.insert_or_assign(id, Target{session().add(id, graph.model, graph.options), &graph});
    } else if (step.verb == Verb::Replace) {
      const DeclaredGraph& graph = script_.graphs.at(arguments.with);
      session().replace(id, graph.model, graph.options);
      targets_.at(id).graph = &graph;
    } else if (step.verb == Verb::Remove) {
      session().remove(id);
    } else if (step.verb == Verb::SetVariable) {
      session().set_variable(id, typed_as(arguments.value, variable_type(id)));
    } else if (step.verb == Verb::Trim) {
      session().trim();
    } else {
      const auto& [handle, graph] = target(id);
      const auto inputs = arguments.inputs.empty() ? std::nullopt : std::optional(inputs_of(step, graph->model));
      if (step.verb == Verb::Load) {
        handle.load(inputs);
      } else if (inputs) {
        handle.build(*inputs);
      } else {
        handle.compile();
      }
    }
  }

  const Target& target(const std::string& id) const {
    if (!targets_.contains(id)) fail(ErrorCode::NotFound, "no graph '{}' has been added", id);
    return targets_.at(id);
  }

  DType variable_type(const std::string& name) const {
    for (const auto& [id, graph] : script_.graphs) {
      for (const VariableBinding& variable : graph.options.variables) {
        if (variable.name == name && !variable.input.empty()) {
          return declared_type(graph.model.inputs(), variable.input);
        }
      }
    }
    return DType::Undefined;
  }

  void submit(const Step& step) {
    const Arguments& arguments = step.arguments;
    const auto& [handle, graph] = target(step.subject);
    const Inputs inputs = inputs_of(step, graph->model);
    RunOptions options{.timeout = arguments.timeout, .device = arguments.device, .priority = arguments.priority};
    if (!arguments.stream.empty()) {
      options.stream = streams_.try_emplace(arguments.stream, session().create_stream()).first->second;
    }
    for (int i = 0; i < arguments.count; ++i) {
      Call& call = calls_.emplace_back(&step, graph);
      for (const ValueInfo& output : graph->model.outputs()) {
        if (std::ranges::count(graph->options.variables, output.name, &VariableBinding::output) > 0) continue;
        call.output_names.push_back(output.name);
      }
      const auto ended = [this, &call](Result result) {
        call.result = std::move(result);
        if (++call.endings == 1) unchecked_.push_back(&call);
      };
      call.request = handle.submit(inputs, ended, options);
      if (step.verb == Verb::Run) call.request->wait();
    }
  }

  void for_each_named(const std::string& name, const std::function<void(const Call&)>& visit) const {
    for (const Call& call : calls_) {
      if (call.step->arguments.name == name) visit(call);
    }
  }

  void check_ended_calls() {
    for (Call* call : std::exchange(unchecked_, {})) {
      const Result result = std::exchange(call->result, {});
      check_outcome(*call->step, result.error);
      if (!result.error) check_outputs(*call, result.outputs);
    }
  }

  void check_outputs(const Call& call, const Outputs& outputs) const {
    const Step& step = *call.step;
    for (const auto& [name, literal] : step.arguments.outputs) {
      const auto index = std::ranges::find(call.output_names, name) - call.output_names.begin();
      if (index == std::ssize(outputs)) throw Failed{step.line, "the graph has no output '" + name + "'"};
      check_value(step, "output '" + name + "'", outputs[index], typed_as(literal, outputs[index].tensor.dtype()));
    }
    if (!script_.reference || !step.arguments.outputs.empty() || !call.graph->options.variables.empty()) return;
    const Outputs& expected = reference(step, *call.graph);
    for (size_t i = 0; i < outputs.size(); ++i) {
      check_value(step, "output '" + call.output_names[i] + "', beside a run without faults", outputs[i], expected[i]);
    }
  }

  const Outputs& reference(const Step& step, const DeclaredGraph& graph) const {
    const std::lock_guard lock(script_.mutex);
    if (const auto found = script_.references.find({&step, &graph}); found != script_.references.end()) {
      return found->second;
    }
    Simulation without_faults(0, script_.session);
    const GraphHandle alone =
        without_faults.session().add("reference", graph.model, GraphOptions{graph.options.compile});
    return script_.references[{&step, &graph}] =
               alone.run(inputs_of(step, graph.model), {.device = step.arguments.device});
  }

  void expect(const Step& step) {
    const Arguments& expected = step.arguments;
    for (const auto& [names, endings] : {std::pair{&expected.pending, 0}, {&expected.ended, 1}}) {
      for (const std::string& name : *names) {
        for_each_named(name, [&](const Call& call) {
          if (call.endings == endings) return;
          throw Failed{step.line, fmt::format("expected '{}' {}to have ended", name, endings == 0 ? "not " : "")};
        });
      }
    }
    if (!expected.messages.empty() || !expected.never.empty()) expect_messages(step);
    for (const auto& [name, literal] : expected.variables) {
      const Value value = session().variable(name);
      check_value(step, "variable '" + name + "'", value, typed_as(literal, value.tensor.dtype()));
    }
    if (expected.counts.empty()) return;
    const std::map<std::string, uint64_t> counts = take_counts(simulation_, step.subject);
    for (const auto& [name, range] : expected.counts) {
      if (counts.at(name) >= range.low && counts.at(name) <= range.high) continue;
      throw Failed{step.line, fmt::format("expected {} to be {}, got {}", name, range.text, counts.at(name))};
    }
  }

  /// A pattern is part of a log's line, or a message's kind alone.
  void expect_messages(const Step& step) {
    const std::span lines = std::span(simulation_.log()).subspan(std::exchange(seen_, simulation_.log().size()));
    const auto find = [&](auto from, const std::string& pattern) {
      const std::string part = pattern.find_first_of(" :") == std::string::npos ? ": " + pattern + " {" : pattern;
      return std::find_if(from, lines.end(), [&](const std::string& line) { return line.find(part) != line.npos; });
    };
    auto next = lines.begin();
    for (const std::string& pattern : step.arguments.messages) {
      const auto found = find(next, pattern);
      if (found == lines.end()) {
        throw Failed{step.line, fmt::format("expected the message '{}'{}, got none", pattern,
                                            next == lines.begin() ? "" : " after '" + next[-1] + "'")};
      }
      next = found + 1;
    }
    for (const std::string& pattern : step.arguments.never) {
      const auto found = find(lines.begin(), pattern);
      if (found != lines.end()) throw Failed{step.line, fmt::format("expected no '{}', got '{}'", pattern, *found)};
    }
  }

  const Scenario::Script& script_;
  Simulation& simulation_;
  std::map<std::string, Target> targets_;
  std::map<std::string, HostStream> streams_;
  std::list<Call> calls_;
  std::vector<Call*> unchecked_;
  size_t seen_ = 0;  // lines of the log
};

}  // namespace
}  // namespace scenario

ScenarioRun Scenario::run(uint64_t seed) const {
  SessionOptions options = script_->session;
  std::optional<scenario::TemporaryFolder> cache;
  if (script_->cache) options.cache_dir = cache.emplace().path();
  std::optional<scenario::Player> player;  // outlives the simulation, whose end may run its callbacks
  Simulation simulation(seed, options);
  ScenarioRun run;
  try {
    player.emplace(*script_, simulation).play();
  } catch (const scenario::Failed& failed) {
    run = {false, failed.line, failed.what};
  } catch (const Error& error) {
    run = {false, 0, error.what()};
  }
  run.log = simulation.log();
  return run;
}

}  // namespace jumar
