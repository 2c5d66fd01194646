#include "settings.hpp"

#include <array>
#include <atomic>

#include <fmt/format.h>

#include "console.hpp"

namespace jumar::cli {
namespace {

std::atomic<bool> trace_failed = false;

}  // namespace

void check_trace_written() {
  if (trace_failed) throw Error(ErrorCode::Unavailable, "the trace is incomplete");
}

std::pair<std::string, std::string> split_assignment(const std::string& text, const char* form) {
  const size_t equals = text.find('=');
  if (equals == std::string::npos) throw UsageError(fmt::format("expected {}, but got '{}'", form, text));
  return {text.substr(0, equals), text.substr(equals + 1)};
}

void apply_settings(std::span<const std::string> settings, SessionOptions& options) {
  for (const std::string& setting : settings) {
    const auto [key, value] = split_assignment(setting, "KEY=VALUE");
    if (key == "device") {
      options.devices = {value};
      continue;
    }
    try {
      read_options(fmt::format("{}: {}", key, value), options);
    } catch (const Error& error) {
      throw UsageError(error.within(setting).what());
    }
  }
}

SessionOptions session_options(const SessionFlags& flags, SessionOptions defaults) {
  SessionOptions options = std::move(defaults);
  if (!flags.options_file.empty()) read_options_file(flags.options_file, options);
  apply_settings(flags.settings, options);

  if (!flags.devices.empty()) options.devices = flags.devices;
  if (!flags.nodes.empty()) options.nodes = flags.nodes;
  options.distribute = flags.distribute.value_or(options.distribute);
  options.credentials = flags.credentials.value_or(options.credentials);
  if (flags.device_memory) apply_settings(std::array{"device_memory=" + *flags.device_memory}, options);
  options.threads = flags.threads.value_or(options.threads);
  options.strict |= flags.strict;
  options.seed = flags.seed.value_or(options.seed);
  options.cache_dir = flags.cache_dir.value_or(options.cache_dir);
  options.trace = flags.trace.value_or(options.trace);
  options.graph.max_batch = flags.max_batch.value_or(options.graph.max_batch);
  options.log = [verbose = flags.verbose](LogLevel level, std::string_view line) {
    if (line.starts_with("cannot write the trace")) trace_failed = true;
    if (verbose || level == LogLevel::Warning) note(line);
  };

  CompileOptions& compile = options.graph.compile;
  compile.precision = flags.precision.value_or(compile.precision);
  compile.streams = flags.streams.value_or(compile.streams);
  compile.fuse &= !flags.no_fuse;
  for (const std::string& node : flags.fp32_nodes) compile.nodes[node].fp32 = true;
  return options;
}

LoadOptions load_options(const SessionFlags& flags) {
  LoadOptions options;
  for (const std::string& plugin : flags.plugins) {
    for (CustomOperator& op : load_plugin(plugin)) options.operators.push_back(std::move(op));
  }
  return options;
}

OpenModel::OpenModel(const std::string& id, const Model& model, SessionOptions options)
    : session(std::move(options)), graph(session.add(id, model)) {}

OpenModel::OpenModel(const Arguments& arguments, SessionOptions options)
    : session(std::move(options)), graph([&] {
        const Progress progress("loading " + arguments.model);
        return session.add(arguments.model, session.load(arguments.model, load_options(arguments.session)));
      }()) {}

}  // namespace jumar::cli
