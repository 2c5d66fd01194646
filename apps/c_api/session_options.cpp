#include "session_options.hpp"

#include <algorithm>
#include <utility>

#include "values.hpp"

namespace jumar::c_api {
namespace {

using Options = OrtSessionOptions;

/// With a null buffer, this only reports the size that is needed.
void get_config_entry(const Options& options, const std::string& key, char* buffer, size_t& size) {
  const auto entry = options.settings.config.find(key);
  if (entry == options.settings.config.end()) {
    throw Error(ErrorCode::InvalidArgument, "the session options have no entry '" + key + "'");
  }
  const std::string& value = entry->second;
  const size_t room = std::exchange(size, value.size() + 1);
  if (buffer == nullptr) return;
  require(room >= size, "the buffer is too small for the entry");
  std::copy_n(value.c_str(), size, buffer);
}

void add_initializer(Options& options, const std::string& name, const OrtValue& value) {
  value.tensor();  // refuses other kinds of value
  options.load.initializers[name] = value.to_jumar().tensor;
}

void define_loading(OrtApi& api) {
  define(api.AddFreeDimensionOverrideByName, [](Options& options, std::string_view name, int64_t size) {
    options.load.dimensions[std::string(name)] = size;
  });
  define(api.AddFreeDimensionOverride, [](Options& options, std::string_view denotation, int64_t size) {
    options.load.denoted_dimensions[std::string(denotation)] = size;
  });
  define(api.AddInitializer, [](Options& options, std::string_view name, const OrtValue& value) {
    add_initializer(options, std::string(name), value);
  });
  define(api.AddExternalInitializers,
         [](Options& options, const char* const* names, const OrtValue* const* values, size_t count) {
           for (size_t i = 0; i < count; ++i) add_initializer(options, text_at(names, i), value_at(values, i));
         });
  define(api.AddExternalInitializersFromFilesInMemory,
         [](Options& options, const char* const* names, char* const* contents, const size_t* lengths, size_t count) {
           require(count == 0 || (contents && lengths), "a required array is null");
           for (size_t i = 0; i < count; ++i) {
             options.load.external_data[text_at(names, i)] = std::as_bytes(std::span(contents[i], lengths[i]));
           }
         });
}

void define_logging(OrtApi& api) {
  define(api.SetSessionLogId, [](Options& options, std::string_view id) { options.logger.id = id; });
  define(api.SetSessionLogSeverityLevel, [](Options& options, int severity) { options.logger.severity = severity; });
  define(api.SetUserLoggingFunction, [](Options& options, OrtLoggingFunction function, void* parameter) {
    options.logger.function = function;
    options.logger.parameter = parameter;
  });
  define_hint(api.SetSessionLogVerbosityLevel);
}

void define_config(OrtApi& api) {
  define(api.AddSessionConfigEntry, [](Options& options, std::string_view key, std::string_view value) {
    options.settings.config[std::string(key)] = value;
  });
  define(api.HasSessionConfigEntry, [](const Options& options, std::string_view key, int& out) {
    out = options.settings.config.contains(std::string(key));
  });
  define(api.GetSessionConfigEntry, [](const Options& options, std::string_view key, char* buffer, size_t& size) {
    get_config_entry(options, std::string(key), buffer, size);
  });
}

}  // namespace

void define_session_options(OrtApi& api) {
  define(api.CreateSessionOptions, [](Options*& out) { out = new Options; });
  define(api.CloneSessionOptions, [](const Options& options, Options*& out) { out = new Options(options); });
  define_release(api.ReleaseSessionOptions);

  define(api.SetIntraOpNumThreads, [](Options& options, int threads) { options.settings.intra_op_threads = threads; });
  define(api.DisablePerSessionThreads, [](Options& options) { options.uses_global_threads = true; });
  define(api.EnableProfiling, [](Options& options, const char* /*prefix*/) { options.settings.profiling = true; });
  define(api.DisableProfiling, [](Options& options) { options.settings.profiling = false; });
  define(api.SetOptimizedModelFilePath,
         [](Options& options, std::string_view path) { options.settings.optimized_model_path = path; });

  define_hint(api.SetInterOpNumThreads);
  define_hint(api.SetSessionExecutionMode);
  define_hint(api.SetSessionGraphOptimizationLevel);
  define_hint(api.EnableMemPattern);
  define_hint(api.DisableMemPattern);
  define_hint(api.EnableCpuMemArena);
  define_hint(api.DisableCpuMemArena);
  define_hint(api.SetDeterministicCompute);

  define_loading(api);
  define_logging(api);
  define_config(api);
}

}  // namespace jumar::c_api
