#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "console.hpp"
#include "inputs.hpp"
#include "settings.hpp"

namespace jumar::cli {
namespace {

GraphCounters load_plans(const Arguments& arguments, const SessionOptions& options, const char* work) {
  const OpenModel open(arguments, options);
  const Progress progress(work);
  open.graph.load(options.graph.gears.empty() ? std::optional(gather_inputs(open.graph, arguments)) : std::nullopt);
  return open.graph.counters();
}

/// A session only warns when it cannot store a plan, and a later plan may push out an earlier one. So the proof that
/// the cache is complete is a new session that compiles nothing.
void check_cache(const Arguments& arguments, SessionOptions options) {
  options.log = nullptr;
  options.trace.clear();
  const GraphCounters counters = load_plans(arguments, options, "checking the cache");
  if (counters.compiles == 0) return;
  throw Error(ErrorCode::Unavailable,
              fmt::format("the cache in '{}' lacks {}. Check that the folder is writable and has room, that "
                          "max_cache_bytes is large enough, and that each custom operator has a version",
                          options.cache_dir, counted(counters.compiles, "plan")));
}

}  // namespace

int compile(const Arguments& arguments) {
  const SessionOptions options = session_options(arguments.session);
  if (options.cache_dir.empty()) note("without --cache-dir, the compiled plans are not kept");
  const GraphCounters counters = load_plans(arguments, options, "compiling");
  if (!options.cache_dir.empty() && counters.compiles > 0) check_cache(arguments, options);
  if (arguments.json) {
    print_json(
        {{"compiles", counters.compiles}, {"cache_hits", counters.cache_hits}, {"cache_dir", options.cache_dir}});
  } else {
    print(fmt::format("{} compiled, {} read from the cache", counted(counters.compiles, "plan"), counters.cache_hits));
  }
  return 0;
}

}  // namespace jumar::cli
