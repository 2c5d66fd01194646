#pragma once

#include "hal/device/profile.hpp"
#include "runtime/compile.hpp"
#include "tests/support/traced.hpp"

namespace jumar::testing {

/// Compiles first slices for one profile.
struct Compiler {
  explicit Compiler(std::string_view name = "host") : profile(hal::load_profile(name, 2)) {}
  Compiler(const Compiler&) = delete;

  PreparedSlice prepare(const std::string& graph, const std::vector<Value>& inputs) {
    const Model model = graph_text(graph);
    check_options(options, *model.state().graph, target);
    const Region region = root_region(model.state().graph, std::vector<bool>(inputs.size(), true));
    return prepare_slice(region, inputs, options, target, constants);
  }

  CompiledSlice compile(const std::string& graph, const std::vector<Value>& inputs) {
    return finish_slice(prepare(graph, inputs), {}, options, target, constants);
  }

  hal::Profile profile;
  Target target{&profile};
  CompileOptions options;
  ConstantStore constants;
};

/// Such as "Copy MatMul@cube Copy", in launch order.
inline std::string tasks_of(const CompiledSlice& slice) {
  std::string text;
  auto task = slice.report.tasks.begin();
  for (const Command& command : slice.plan.commands) {
    if (command.event >= 0) continue;
    const std::string& engine = slice.report.engines[task++->engine];
    text += text.empty() ? "" : " ";
    text += command.kernel < 0 ? "Copy" : name_of(slice.plan.kernels[command.kernel].op) + "@" + engine;
  }
  return text;
}

}  // namespace jumar::testing
