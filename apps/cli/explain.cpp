#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "inputs.hpp"
#include "plan_text.hpp"
#include "settings.hpp"

namespace jumar::cli {

int explain(const Arguments& arguments) {
  const OpenModel open(arguments);
  const Inputs inputs = gather_inputs(open.graph, arguments);
  const Json plan = [&] {
    const Progress progress("compiling and running");
    return Json::parse(open.graph.explain(inputs));
  }();
  if (arguments.json) {
    print_json(plan);
  } else {
    print_plan(plan);
  }
  return 0;
}

}  // namespace jumar::cli
