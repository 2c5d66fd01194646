// Inputs and outputs that stay bound from run to run.

#include <algorithm>

#include "call.hpp"

struct OrtIoBinding {
  struct Output {
    std::string name;
    OrtValue value;           // the caller's tensor, or else the latest result
    bool is_callers = false;  // otherwise each run allocates the output
  };

  const OrtSession& session;
  std::map<std::string, OrtValue> inputs;
  /// In the order of binding. RunWithBinding gets the binding as const, and stores the results here.
  mutable std::vector<Output> outputs;
};

namespace jumar::c_api {
namespace {

void bind_input(OrtIoBinding& binding, const std::string& name, const OrtValue& value) {
  const auto declares = [&](const std::vector<ValueInfo>& inputs) {
    return std::ranges::count(inputs, name, &ValueInfo::name) > 0;
  };
  if (!declares(binding.session.inputs) && !declares(binding.session.initializers)) {
    throw Error(ErrorCode::InvalidArgument, "the model has no input '" + name + "'");
  }
  binding.inputs.insert_or_assign(name, value);
}

void bind_output(OrtIoBinding& binding, OrtIoBinding::Output output) {
  const auto bound = std::ranges::find(binding.outputs, output.name, &OrtIoBinding::Output::name);
  if (bound == binding.outputs.end()) {
    binding.outputs.push_back(std::move(output));
  } else {
    *bound = std::move(output);
  }
}

void run(const OrtSession& session, const OrtRunOptions* options, const OrtIoBinding& binding) {
  Call call(session);
  for (const auto& [name, value] : binding.inputs) call.add_input(name, value);
  for (const auto& output : binding.outputs) call.add_output(output.name, output.is_callers ? &output.value : nullptr);
  std::vector<OrtValue> results = call.run(options);
  for (size_t i = 0; i < results.size(); ++i) binding.outputs[i].value = std::move(results[i]);
}

}  // namespace

void define_bindings(OrtApi& api) {
  define(api.CreateIoBinding, [](OrtSession& session, OrtIoBinding*& out) { out = new OrtIoBinding{session}; });
  define_release(api.ReleaseIoBinding);
  define(api.BindInput, [](OrtIoBinding& binding, std::string_view name, const OrtValue& value) {
    bind_input(binding, std::string(name), value);
  });
  define(api.BindOutput, [](OrtIoBinding& binding, std::string_view name, const OrtValue& value) {
    bind_output(binding, {std::string(name), value, true});
  });
  define(api.BindOutputToDevice, [](OrtIoBinding& binding, std::string_view name, const OrtMemoryInfo& memory) {
    require_host(memory);
    bind_output(binding, {std::string(name)});
  });
  api.ClearBoundInputs = [](OrtIoBinding* binding) noexcept { binding->inputs.clear(); };
  api.ClearBoundOutputs = [](OrtIoBinding* binding) noexcept { binding->outputs.clear(); };
  // Values are in the host's memory, and a run returns only when its outputs are complete.
  define_hint(api.SynchronizeBoundInputs);
  define_hint(api.SynchronizeBoundOutputs);
  define(api.RunWithBinding, [](OrtSession& session, const OrtRunOptions* options, const OrtIoBinding& binding) {
    run(session, options, binding);
  });

  // The names follow one another in one buffer, with nothing between them.
  define(api.GetBoundOutputNames,
         [](const OrtIoBinding& binding, OrtAllocator& allocator, char*& buffer, size_t*& lengths, size_t& count) {
           Handover handover(allocator);
           count = binding.outputs.size();
           lengths = handover.array<size_t>(count);
           std::string names;
           for (size_t i = 0; i < count; ++i) {
             names += binding.outputs[i].name;
             lengths[i] = binding.outputs[i].name.size();
           }
           buffer = count == 0 ? nullptr : handover.text(names);
           handover.keep();
         });
  define(api.GetBoundOutputValues,
         [](const OrtIoBinding& binding, OrtAllocator& allocator, OrtValue**& values, size_t& count) {
           Handover handover(allocator);
           count = binding.outputs.size();
           values = handover.array<OrtValue*>(count);
           for (size_t i = 0; i < count; ++i) values[i] = new OrtValue(binding.outputs[i].value);
           handover.keep();
         });
}

}  // namespace jumar::c_api
