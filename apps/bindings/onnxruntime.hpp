#pragma once

#include <map>
#include <string>
#include <vector>

#include <jumar/options.hpp>

// What ONNX Runtime's options, providers and errors mean in Jumar's terms. jumar.onnxruntime and
// libjumar_onnxruntime.so both follow these rules.

namespace jumar::bindings::ort {

/// The release whose behaviour is followed. Programs compare it with the least version that they need.
inline constexpr const char* kVersion = "1.32.0";
inline constexpr const char* kBuildInfo = "Jumar " JUMAR_VERSION ", with the interface of ONNX Runtime";
inline constexpr const char* kCpuProvider = "CPUExecutionProvider";
inline constexpr const char* kCannProvider = "CANNExecutionProvider";

using Entries = std::map<std::string, std::string>;

struct Provider {
  std::string name;
  Entries options;
};

/// The session options that matter to Jumar. The rest only tune ONNX Runtime, and are accepted without effect.
struct Settings {
  int intra_op_threads = 0;
  bool profiling = false;
  std::string optimized_model_path;
  Entries config;
  /// In order of preference. The first that is available is used.
  std::vector<Provider> providers;
  /// An OrtExecutionProviderDevicePolicy. It chooses the provider when none is listed.
  int selection_policy = 0;
};

/// Throws ErrorCode::Unsupported for a setting that would change results or write files, and that Jumar lacks.
/// Jumar's own options come last: those in the config entry "jumar.options", then those in the file $JUMAR_OPTIONS.
SessionOptions session_options(const Settings& settings);
/// Where a model that is loaded from bytes finds its external data. It is empty if the settings name no folder.
std::string external_data_folder(const Settings& settings);

/// CANN is among them only where this machine has an Ascend card.
std::vector<std::string> available_providers();
/// The providers that a session with these options runs on.
std::vector<std::string> providers_of(const SessionOptions& options);

/// Numbered as OrtErrorCode.
enum class Status {
  Fail = 1,
  InvalidArgument = 2,
  NoSuchFile = 3,
  InvalidProtobuf = 7,
  NotImplemented = 9,
  InvalidGraph = 10,
  ProviderFailed = 11,
};
Status status_of(const Error& error);

}  // namespace jumar::bindings::ort
