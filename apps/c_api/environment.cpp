#include "environment.hpp"

#include <cstdio>

#include "bindings/onnxruntime.hpp"

struct OrtThreadingOptions {
  int intra_op_threads = 0;
};

namespace jumar::c_api {
namespace {

OrtLoggingLevel severity_of(LogLevel level) {
  switch (level) {
    case LogLevel::Debug: return ORT_LOGGING_LEVEL_VERBOSE;
    case LogLevel::Info: return ORT_LOGGING_LEVEL_INFO;
    case LogLevel::Warning: break;
  }
  return ORT_LOGGING_LEVEL_WARNING;
}

/// Each of the pointers may be null.
OrtEnv* new_environment(int severity, const char* id, OrtLoggingFunction function, void* parameter,
                        const OrtThreadingOptions* threading) {
  return new OrtEnv{{severity, id ? id : "", function, parameter}, threading ? threading->intra_op_threads : 0};
}

void define_threading(OrtApi& api) {
  define(api.CreateThreadingOptions, [](OrtThreadingOptions*& out) { out = new OrtThreadingOptions; });
  define_release(api.ReleaseThreadingOptions);
  define(api.SetGlobalIntraOpNumThreads,
         [](OrtThreadingOptions& options, int threads) { options.intra_op_threads = threads; });
  define_hint(api.SetGlobalInterOpNumThreads);
  define_hint(api.SetGlobalSpinControl);
  define_hint(api.SetGlobalDenormalAsZero);
  define_hint(api.SetGlobalIntraOpThreadAffinity);
}

}  // namespace

void Logger::operator()(LogLevel level, std::string_view text) const {
  const OrtLoggingLevel line_severity = severity_of(level);
  if (line_severity < severity) return;
  const std::string line(text);
  if (function) {
    function(parameter, line_severity, "jumar", id.c_str(), "", line.c_str());
  } else {
    std::fprintf(stderr, "[%c:jumar:%s] %s\n", "VIW"[line_severity], id.c_str(), line.c_str());
  }
}

void define_environments(OrtApi& api) {
  define(api.CreateEnv, [](OrtLoggingLevel severity, const char* id, OrtEnv*& out) {
    out = new_environment(severity, id, nullptr, nullptr, nullptr);
  });
  define(api.CreateEnvWithCustomLogger,
         [](OrtLoggingFunction function, void* parameter, OrtLoggingLevel severity, const char* id, OrtEnv*& out) {
           out = new_environment(severity, id, function, parameter, nullptr);
         });
  define(api.CreateEnvWithGlobalThreadPools,
         [](OrtLoggingLevel severity, const char* id, const OrtThreadingOptions* threading, OrtEnv*& out) {
           out = new_environment(severity, id, nullptr, nullptr, threading);
         });
  define(api.CreateEnvWithCustomLoggerAndGlobalThreadPools,
         [](OrtLoggingFunction function, void* parameter, OrtLoggingLevel severity, const char* id,
            const OrtThreadingOptions* threading,
            OrtEnv*& out) { out = new_environment(severity, id, function, parameter, threading); });
  define(api.CreateEnvWithOptions, [](const OrtEnvCreationOptions& options, OrtEnv*& out) {
    out = new_environment(options.logging_severity_level, options.log_id, options.custom_logging_function,
                          options.custom_logging_param, options.threading_options);
  });
  define_release(api.ReleaseEnv);
  define(api.UpdateEnvWithCustomLogLevel,
         [](OrtEnv& env, OrtLoggingLevel severity) { env.logger.severity = severity; });
  define_hint(api.EnableTelemetryEvents);
  define_hint(api.DisableTelemetryEvents);
  define_hint(api.SetLanguageProjection);
  api.GetBuildInfoString = [] { return bindings::ort::kBuildInfo; };
  define_threading(api);
}

}  // namespace jumar::c_api
