#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <filesystem>
#include <jumar/numpy.hpp>

#include "actors/api/options.hpp"
#include "actors/api/yaml_reader.hpp"
#include "actors/scenario/script.hpp"

namespace jumar {
namespace scenario {
namespace {

namespace fs = std::filesystem;
using yaml::fail_at;

constexpr int kMaxCount = 100'000;
constexpr int64_t kMaxLiteralElements = 1 << 24;

struct VerbSyntax {
  std::string_view name;
  Verb verb;
  bool needs_subject;
  std::string_view keys;
};

constexpr std::array kVerbs = std::to_array<VerbSyntax>({
    {"add", Verb::Add, true, "as, error, says"},
    {"replace", Verb::Replace, true, "with, error, says"},
    {"remove", Verb::Remove, true, "error, says"},
    {"compile", Verb::Compile, true, "inputs, error, says"},
    {"load", Verb::Load, true, "inputs, error, says"},
    {"run", Verb::Run, true, "inputs, outputs, rtol, atol, timeout, device, stream, priority, error, says"},
    {"submit", Verb::Submit, true,
     "name, count, inputs, outputs, rtol, atol, timeout, device, stream, priority, error, says"},
    {"cancel", Verb::Cancel, true, ""},
    {"wait", Verb::Wait, true, ""},
    {"set_variable", Verb::SetVariable, true, "value, error, says"},
    {"trim", Verb::Trim, false, "error, says"},
    {"shutdown", Verb::Shutdown, false, ""},
    {"jobs", Verb::Jobs, true, ""},
    {"settle", Verb::Settle, false, ""},
    {"advance", Verb::Advance, true, ""},
    {"fault", Verb::Fault, true, "node, peer, skip, times"},
    {"withhold", Verb::Withhold, true, ""},
    {"clear_faults", Verb::ClearFaults, false, ""},
    {"expect", Verb::Expect, true, "counts, variables, rtol, atol, pending, ended, messages, never"},
});

/// In the order of Fault::Kind.
const std::vector<std::string> kFaultNames{
    "kernel_fails",  "kernel_hangs",  "device_lost",   "no_memory",    "no_streams",   "no_events",    "worker_crashes",
    "worker_stalls", "slow_consumer", "cache_damaged", "node_crashes", "node_freezes", "node_cut_off", "node_drains"};

size_t choose(const YAML::Node& node, const std::vector<std::string>& names, const char* what) {
  const auto found = std::ranges::find(names, yaml::scalar(node));
  if (found != names.end()) return found - names.begin();
  fail_at(node, fmt::format("unknown {} '{}'; the choices are: {}{}", what, node.Scalar(), fmt::join(names, ", "),
                            yaml::suggestion(node.Scalar(), names)));
}

/// Reports what `load` throws at `node`.
auto at_node(const YAML::Node& node, const auto& load) {
  try {
    return load();
  } catch (const Error& error) {
    fail_at(node, error.what());
  }
}

void flatten(const YAML::Node& node, size_t depth, const Dims& shape, std::vector<double>& numbers) {
  if (depth == shape.size()) {
    double number = 0;
    bool flag = false;
    if (YAML::convert<double>::decode(node, number)) return numbers.push_back(number);
    if (!YAML::convert<bool>::decode(node, flag)) fail_at(node, "expected a number");
    return numbers.push_back(flag ? 1 : 0);
  }
  if (!node.IsSequence() || node.size() != shape[depth]) {
    fail_at(node, fmt::format("expected a list of {}", shape[depth]));
  }
  for (const YAML::Node& item : node) flatten(item, depth + 1, shape, numbers);
}

Tensor read_lists(const YAML::Node& node) {
  Dims shape;
  for (YAML::Node level = node; level.IsSequence(); level.reset(level[0])) {
    shape.push_back(static_cast<int64_t>(level.size()));
    if (level.size() == 0) break;
  }
  std::vector<double> numbers;
  flatten(node, 0, shape, numbers);
  return at_node(node, [&] { return Tensor::of(shape, numbers); });
}

struct TensorFields {
  Dims shape;
  std::vector<double> values = {0};  // repeated to fill the shape
  std::string dtype;
};

TensorLiteral read_fields_of_tensor(const YAML::Node& node) {
  TensorFields fields;
  yaml::read(node, fields);
  return at_node(node, [&] {
    const int64_t count = element_count(fields.shape);
    if (count > kMaxLiteralElements) fail(ErrorCode::LimitExceeded, "use a .npy file for a tensor this large");
    if (fields.values.empty() && count > 0) fail(ErrorCode::InvalidArgument, "the tensor has no values");
    std::vector<double> numbers(count);
    for (int64_t i = 0; i < count; ++i) numbers[i] = fields.values[i % fields.values.size()];
    TensorLiteral plain{Tensor::of(fields.shape, numbers)};
    if (fields.dtype.empty()) return plain;
    const std::optional<DType> dtype = dtype_named(fields.dtype);
    if (!dtype) fail(ErrorCode::InvalidArgument, "unknown dtype '{}'", fields.dtype);
    return TensorLiteral{typed_as(plain, *dtype), true};
  });
}

bool names_file(const YAML::Node& node) { return node.IsScalar() && node.Scalar().ends_with(".npy"); }

}  // namespace
}  // namespace scenario

template <>
struct yaml::Syntax<scenario::TensorLiteral> {
  static void read(const YAML::Node& node, scenario::TensorLiteral& literal) {
    if (scenario::names_file(node)) return;  // ScriptReader, which knows the folder, reads it
    literal =
        node.IsMap() ? scenario::read_fields_of_tensor(node) : scenario::TensorLiteral{scenario::read_lists(node)};
  }
};

template <>
struct yaml::Syntax<std::chrono::nanoseconds> {
  static void read(const YAML::Node& node, std::chrono::nanoseconds& span) {
    const std::string text = scalar(node);
    double number = -1;
    const std::string_view unit = std::from_chars(text.data(), text.data() + text.size(), number).ptr;
    constexpr double kMaxNanoseconds = 1e15;
    const std::map<std::string_view, double> scales{{"ns", 1}, {"us", 1e3}, {"ms", 1e6}, {"s", 1e9}};
    const auto scale = scales.find(unit);
    const bool is_valid = scale != scales.end() && number >= 0 && number * scale->second <= kMaxNanoseconds;
    if (!is_valid) fail_at(node, "expected a time such as 250us, 5ms or 2s");
    span = std::chrono::nanoseconds(std::llround(number * scale->second));
  }
};

template <>
struct yaml::Syntax<scenario::Range> {
  static void read(const YAML::Node& node, scenario::Range& range) {
    const std::string_view text = range.text = scalar(node);
    const auto number = [&](std::string_view part, uint64_t& value) {
      const auto [end, error] = std::from_chars(part.begin(), part.end(), value);
      return part.empty() || (error == std::errc() && end == part.end());
    };
    const size_t dots = text.find("..");
    const std::string_view high = dots == std::string_view::npos ? text : text.substr(dots + 2);
    if (text.empty() || !number(text.substr(0, dots), range.low) || !number(high, range.high)) {
      fail_at(node, "expected a count such as 3, 2..5, 1.. or ..4");
    }
  }
};

template <>
struct yaml::Syntax<scenario::Outcome> {
  static void read(const YAML::Node& node, scenario::Outcome& outcome) {
    std::vector<std::string> names{"ok"};
    for (int code = 0; code <= static_cast<int>(ErrorCode::Internal); ++code) {
      names.emplace_back(name_of(ErrorCode(code)));
    }
    if (const size_t index = scenario::choose(node, names, "outcome"); index > 0) outcome.code = ErrorCode(index - 1);
  }
};

namespace scenario {
namespace {

class ScriptReader {
 public:
  ScriptReader(Scenario::Script& script, fs::path folder, const LoadOptions& options)
      : script_(script), folder_(std::move(folder)), options_(options) {}

  void read(const YAML::Node& root) {
    yaml::for_each_entry(root, [](const std::string&, const YAML::Node& key, const YAML::Node&) {
      choose(key, {"session", "cache", "reference", "graphs", "steps"}, "key");
    });
    if (!root["steps"] || !root["steps"].IsSequence()) fail_at(root, "a scenario needs a list of steps");
    if (const YAML::Node session = root["session"]) {
      actors::read_options(session, script_.session);
      if (!script_.session.cache_dir.empty() || !script_.session.trace.empty()) {
        fail_at(session, "a scenario writes no files of yours; `cache: true` gives each run a cache of its own");
      }
      for (std::string& device : script_.session.devices) {
        if (device.starts_with("sim:") && device.ends_with(".json")) {
          device = "sim:" + (folder_ / device.substr(4)).native();
        }
      }
    }
    if (root["cache"]) yaml::read(root["cache"], script_.cache);
    if (root["reference"]) yaml::read(root["reference"], script_.reference);
    if (root["graphs"]) {
      yaml::for_each_entry(root["graphs"], [&](const std::string& name, const YAML::Node&, const YAML::Node& node) {
        script_.graphs.emplace(name, read_graph(node));
        graph_names_.push_back(name);
      });
    }
    for (const YAML::Node& node : root["steps"]) script_.steps.push_back(read_step(node));
  }

 private:
  DeclaredGraph read_graph(const YAML::Node& node) const {
    std::optional<Model> model;
    GraphOptions options = script_.session.graph;
    const auto read_model = [&](const YAML::Node& source, bool is_file) {
      const std::string text = yaml::scalar(source);
      model = at_node(source, [&] {
        return is_file ? Model::from_file(folder_ / text, options_) : Model::from_text(text, options_);
      });
    };
    if (node.IsScalar()) {
      read_model(node, true);
    } else {
      yaml::for_each_entry(node, [&](const std::string& name, const YAML::Node& key, const YAML::Node& value) {
        choose(key, {"file", "text", "options"}, "key");
        if (name == "options") {
          actors::read_options(value, options);
        } else {
          read_model(value, name == "file");
        }
      });
    }
    if (!model) fail_at(node, "a graph needs a `file` or a `text`");
    return {*model, options};
  }

  Step read_step(const YAML::Node& node) {
    if (!node.IsScalar() && (!node.IsMap() || node.size() == 0)) fail_at(node, "expected a step, such as `run: graph`");
    const YAML::Node verb = node.IsMap() ? node.begin()->first : node;
    const YAML::Node subject = node.IsMap() ? node.begin()->second : YAML::Node();
    std::vector<std::string> names;
    for (const VerbSyntax& syntax : kVerbs) names.emplace_back(syntax.name);
    const VerbSyntax& syntax = kVerbs[choose(verb, names, "step")];
    if (syntax.needs_subject && subject.IsNull()) fail_at(verb, fmt::format("`{}` needs a value", syntax.name));

    Step step{syntax.verb, node.Mark().line + 1, subject.IsNull() ? "" : yaml::scalar(subject)};
    if (step.verb == Verb::Expect && step.subject == "session") step.subject.clear();
    if (node.IsMap()) {
      yaml::for_each_entry(node, [&](const std::string& key, const YAML::Node& key_node, const YAML::Node& value) {
        if (key == syntax.name) return;
        if (key.empty() || fmt::format(" {},", syntax.keys).find(" " + key + ",") == std::string::npos ||
            !read_argument(key, value, step)) {
          fail_at(key_node, fmt::format("`{}` takes no key '{}'; its keys are: {}", syntax.name, key, syntax.keys));
        }
      });
    }
    read_subject(node, subject, step);
    return step;
  }

  bool read_argument(const std::string& key, const YAML::Node& node, Step& step) const {
    Arguments& arguments = step.arguments;
    std::vector<std::string> known;
    if (!yaml::read_field(key, node, arguments, known)) return false;
    const auto read_files = [&](std::map<std::string, TensorLiteral>& tensors) {
      for (auto& [name, literal] : tensors) read_file(node[name], literal);
    };
    if (key == "inputs") read_files(arguments.inputs);
    if (key == "outputs") read_files(arguments.outputs);
    if (key == "variables") read_files(arguments.variables);
    if (key == "value") read_file(node, arguments.value);
    if (key == "with") choose(node, graph_names_, "graph");
    if (key == "count" && (arguments.count < 1 || arguments.count > kMaxCount)) {
      fail_at(node, fmt::format("expected a count from 1 to {}", kMaxCount));
    }
    if (key == "pending" || key == "ended") {
      if (node.IsScalar()) choose(node, request_names_, "request");
      for (const YAML::Node& name : node) choose(name, request_names_, "request");
    }
    if (key == "counts") {
      std::vector<std::string> names = session_count_names();
      if (!step.subject.empty()) names.insert(names.end(), graph_count_names().begin(), graph_count_names().end());
      for (const auto& entry : node) choose(entry.first, names, "count");
    }
    return true;
  }

  void read_file(const YAML::Node& node, TensorLiteral& literal) const {
    if (names_file(node)) literal = {at_node(node, [&] { return read_npy(folder_ / node.Scalar()); }), true};
  }

  void read_subject(const YAML::Node& node, const YAML::Node& subject, Step& step) {
    const Arguments& arguments = step.arguments;
    switch (step.verb) {
      case Verb::Add: choose(subject, graph_names_, "graph"); break;
      case Verb::Submit:
        if (!arguments.name.empty()) request_names_.push_back(arguments.name);
        break;
      case Verb::Cancel:
      case Verb::Wait: choose(subject, request_names_, "request"); break;
      case Verb::Jobs: yaml::read(subject, step.jobs); break;
      case Verb::Advance: yaml::read(subject, step.span); break;
      case Verb::Fault: step.fault = static_cast<Fault::Kind>(choose(subject, kFaultNames, "fault")); break;
      case Verb::Replace:
        if (arguments.with.empty()) fail_at(node, "`replace` needs the key `with`");
        break;
      case Verb::SetVariable:
        if (!node["value"]) fail_at(node, "`set_variable` needs the key `value`");
        break;
      default: break;
    }
    if (step.verb == Verb::Fault && step.fault == Fault::Kind::CacheDamaged && !script_.cache) {
      fail_at(subject, "this fault needs `cache: true`");
    }
  }

  Scenario::Script& script_;
  fs::path folder_;
  const LoadOptions& options_;
  std::vector<std::string> graph_names_;
  std::vector<std::string> request_names_;
};

}  // namespace
}  // namespace scenario

Scenario Scenario::from_text(std::string_view text, const std::string& folder, const LoadOptions& options) {
  auto script = std::make_shared<Script>();
  scenario::ScriptReader(*script, folder, options).read(yaml::parse(text));
  return Scenario(std::move(script));
}

Scenario Scenario::from_file(const std::string& path, const LoadOptions& options) {
  try {
    return from_text(yaml::read_file(path), std::filesystem::path(path).parent_path(), options);
  } catch (const Error& error) {
    throw error.within(path);
  }
}

}  // namespace jumar
