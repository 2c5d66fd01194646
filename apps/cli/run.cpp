#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "fallbacks.hpp"
#include "inputs.hpp"
#include "outputs.hpp"
#include "settings.hpp"

namespace jumar::cli {

int run(const Arguments& arguments) {
  const SessionOptions options = session_options(arguments.session);
  const OpenModel open(arguments, options);
  const Inputs inputs = gather_inputs(open.graph, arguments);
  const Outputs outputs = [&] {
    const Progress progress("compiling and running");
    return open.graph.run(inputs);
  }();
  warn_of_heavy_fallbacks(open.graph, options);
  if (!arguments.output_folder.empty()) write_outputs(arguments.output_folder, outputs);
  if (arguments.json) {
    print_json({{"outputs", summarise_outputs(open.graph.outputs(), outputs)}});
  } else {
    print_outputs(open.graph.outputs(), outputs);
  }
  return 0;
}

}  // namespace jumar::cli
