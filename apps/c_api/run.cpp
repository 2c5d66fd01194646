// Blocking and asynchronous runs, and their options.

#include "call.hpp"

namespace jumar::c_api {
namespace {

using Names = const char* const*;
using Values = const OrtValue* const*;

Call make_call(const OrtSession& session, Names input_names, Values inputs, size_t input_count, Names output_names,
               std::span<OrtValue*> outputs) {
  Call call(session);
  for (size_t i = 0; i < input_count; ++i) call.add_input(text_at(input_names, i), value_at(inputs, i));
  for (size_t i = 0; i < outputs.size(); ++i) call.add_output(text_at(output_names, i), outputs[i]);
  return call;
}

/// Each null place gets a new value, which the caller releases.
void hand_over(std::vector<OrtValue> results, std::span<OrtValue*> outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i] == nullptr) {
      outputs[i] = new OrtValue(std::move(results[i]));
    } else if (outputs[i]->content.kind != ValueKind::Tensor) {
      *outputs[i] = std::move(results[i]);
    }
  }
}

/// A null status means success. The callback owns any other.
OrtStatus* finish(const Call& call, const Result& result, const bindings::StopFlag* stop,
                  std::span<OrtValue*> outputs) noexcept {
  try {
    if (stop) stop->check();  // a quick run may have ended before it could be cancelled
    if (result.error) throw Error(*result.error);
    hand_over(call.results(result.outputs), outputs);
    return nullptr;
  } catch (...) {
    return current_status();
  }
}

void start(Call call, const OrtRunOptions* options, std::span<OrtValue*> outputs, RunAsyncCallbackFn callback,
           void* user_data) {
  // The caller may release the options as soon as the callback has run, which can be before submit() returns.
  const std::shared_ptr<bindings::StopFlag> stop = options ? options->terminate : nullptr;
  const auto shared = std::make_shared<Call>(std::move(call));
  const Request request = shared->submit([=](const Result& result) {
    OrtStatus* status = finish(*shared, result, stop.get(), outputs);
    callback(user_data, outputs.data(), status ? 0 : outputs.size(), status);
  });
  if (stop) stop->watch(request);
}

void define_run_options(OrtApi& api) {
  using Options = OrtRunOptions;
  define(api.CreateRunOptions, [](Options*& out) { out = new Options; });
  define_release(api.ReleaseRunOptions);
  define(api.RunOptionsSetTerminate, [](Options& options) { options.terminate->set(true); });
  define(api.RunOptionsUnsetTerminate, [](Options& options) { options.terminate->set(false); });
  define(api.RunOptionsSetRunTag, [](Options& options, const char* tag) { options.tag = tag ? tag : ""; });
  define(api.RunOptionsGetRunTag, [](const Options& options, const char*& out) { out = options.tag.c_str(); });
  define(api.RunOptionsSetRunLogSeverityLevel, [](Options& options, int level) { options.log_severity = level; });
  define(api.RunOptionsGetRunLogSeverityLevel, [](const Options& options, int& out) { out = options.log_severity; });
  define(api.RunOptionsSetRunLogVerbosityLevel, [](Options& options, int level) { options.log_verbosity = level; });
  define(api.RunOptionsGetRunLogVerbosityLevel, [](const Options& options, int& out) { out = options.log_verbosity; });
  define(api.AddRunConfigEntry, [](Options& options, std::string_view key, std::string_view value) {
    options.config[std::string(key)] = value;
  });
  api.GetRunConfigEntry = [](const Options* options, const char* key) noexcept -> const char* {
    for (const auto& [name, value] : options->config) {
      if (name == key) return value.c_str();
    }
    return nullptr;
  };
}

}  // namespace

void define_runs(OrtApi& api) {
  define(api.Run, [](OrtSession& session, const OrtRunOptions* options, Names input_names, Values inputs,
                     size_t input_count, Names output_names, size_t output_count, OrtValue*& first_output) {
    const std::span outputs(&first_output, output_count);
    hand_over(make_call(session, input_names, inputs, input_count, output_names, outputs).run(options), outputs);
  });
  define(api.RunAsync, [](OrtSession& session, const OrtRunOptions* options, Names input_names, Values inputs,
                          size_t input_count, Names output_names, size_t output_count, OrtValue*& first_output,
                          RunAsyncCallbackFn callback, void* user_data) {
    require(callback != nullptr, "the callback is null");
    const std::span outputs(&first_output, output_count);
    start(make_call(session, input_names, inputs, input_count, output_names, outputs), options, outputs, callback,
          user_data);
  });
  define_run_options(api);
}

}  // namespace jumar::c_api
