#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "console.hpp"
#include "inputs.hpp"
#include "settings.hpp"

namespace jumar::cli {

int compile(const Arguments& arguments) {
  const SessionOptions options = session_options(arguments.session);
  if (options.cache_dir.empty()) note("without --cache-dir, the compiled plans are not kept");
  const OpenModel open(arguments, options);
  {
    const Progress progress("compiling");
    open.graph.load(options.graph.gears.empty() ? std::optional(gather_inputs(open.graph, arguments)) : std::nullopt);
  }
  const GraphCounters counters = open.graph.counters();
  if (arguments.json) {
    print_json(
        {{"compiles", counters.compiles}, {"cache_hits", counters.cache_hits}, {"cache_dir", options.cache_dir}});
  } else {
    print(fmt::format("{} compiled, {} read from the cache", counted(counters.compiles, "plan"), counters.cache_hits));
  }
  return 0;
}

}  // namespace jumar::cli
