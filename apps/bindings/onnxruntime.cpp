#include "bindings/onnxruntime.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <string_view>

#include <jumar/session.hpp>

namespace jumar::bindings::ort {
namespace {

/// A config entry or provider option that Jumar lacks, unless it has the value that changes nothing.
struct Lacking {
  std::string_view key;
  std::string_view harmless_value;
  std::string_view advice;
};

constexpr std::string_view kUseCache = "the option cache_dir keeps compiled plans between processes";
constexpr std::string_view kUseExplain = "`jumar explain` shows the compiled graph";

constexpr std::array kLackingConfig = {
    Lacking{"session.load_model_format", "ONNX", "load the original .onnx file"},
    Lacking{"session.gqa_value_layout", "BNSH", "keep the value cache in the standard layout"},
    Lacking{"session.compile_only", "0", kUseCache},
    Lacking{"ep.context_enable", "0", kUseCache},
    Lacking{"session.debug_layout_transformation", "0", kUseExplain},
    Lacking{"session.collect_node_memory_stats_to_file", "", kUseExplain},
};

constexpr std::array kLackingCannOptions = {
    Lacking{"dump_graphs", "0", kUseExplain},
    Lacking{"dump_om_model", "0", kUseCache},
};

[[noreturn]] void refuse(std::string_view setting, std::string_view advice) {
  throw Error(ErrorCode::Unsupported, "Jumar does not support " + std::string(setting) + "; " + std::string(advice));
}

std::string entry(const Entries& entries, std::string_view key) {
  const auto found = entries.find(std::string(key));
  return found == entries.end() ? "" : found->second;
}

void refuse_lacking(const Entries& entries, std::span<const Lacking> lacking) {
  for (const auto& [key, harmless_value, advice] : lacking) {
    const std::string value = entry(entries, key);
    const bool is_off = harmless_value == "0" && (value == "False" || value == "false");
    if (!value.empty() && value != harmless_value && !is_off) refuse(std::string(key) + "=" + value, advice);
  }
}

/// A missing entry is 0.
uint64_t number(const Entries& entries, std::string_view key) {
  const std::string text = entry(entries, key);
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (!text.empty() && (error != std::errc() || end != text.data() + text.size())) {
    throw Error(ErrorCode::InvalidArgument, std::string(key) + " must be a whole number, not '" + text + "'");
  }
  return value;
}

void use_cann(const Entries& cann, SessionOptions& options) {
  refuse_lacking(cann, kLackingCannOptions);
  options.devices = {"ascend:" + std::to_string(number(cann, "device_id"))};
  const uint64_t memory_limit = number(cann, "npu_mem_limit");
  if (memory_limit != UINT64_MAX) options.device_memory = memory_limit;
  // The other modes allow a lower precision without demanding it, so the model's own types satisfy them.
  const std::string precision_mode = entry(cann, "precision_mode");
  if (precision_mode == "force_fp16") options.graph.compile.precision = "fp16";
  if (precision_mode == "force_fp32") options.graph.compile.precision = "fp32";
}

bool is_ascend(const std::string& device) { return device.starts_with("ascend"); }

bool has_ascend_card() {
  return std::ranges::any_of(list_devices(),
                             [](const DeviceStatus& device) { return is_ascend(device.name) && device.available; });
}

bool prefers_npu(int selection_policy) {
  enum Policy { Default = 0, PreferCpu = 1, PreferGpu = 3 };
  return selection_policy != Default && selection_policy != PreferCpu && selection_policy != PreferGpu;
}

void choose_provider(const Settings& settings, SessionOptions& options) {
  std::vector<Provider> providers = settings.providers;
  if (prefers_npu(settings.selection_policy)) providers.push_back({kCannProvider});
  for (const Provider& provider : providers) {
    if (provider.name == kCpuProvider) return;
    if (provider.name == kCannProvider && has_ascend_card()) return use_cann(provider.options, options);
  }
}

}  // namespace

SessionOptions session_options(const Settings& settings) {
  if (settings.profiling) refuse("ONNX Runtime's profiling", "the option trace writes a Perfetto trace");
  if (!settings.optimized_model_path.empty()) refuse("saving an optimised model", kUseCache);
  refuse_lacking(settings.config, kLackingConfig);

  SessionOptions options;
  options.threads = std::max(settings.intra_op_threads, 0);
  choose_provider(settings, options);
  if (entry(settings.config, "session.disable_cpu_ep_fallback") == "1") {
    if (options.devices.empty()) {
      throw Error(ErrorCode::InvalidArgument, "session.disable_cpu_ep_fallback is set, but only the CPU can be used");
    }
    options.graph.compile.host_fallback = false;
  }

  if (const std::string text = entry(settings.config, "jumar.options"); !text.empty()) read_options(text, options);
  const char* file = std::getenv("JUMAR_OPTIONS");
  if (file != nullptr && *file != '\0') read_options_file(file, options);
  return options;
}

std::string external_data_folder(const Settings& settings) {
  return entry(settings.config, "session.model_external_initializers_file_folder_path");
}

std::vector<std::string> available_providers() {
  if (has_ascend_card()) return {kCannProvider, kCpuProvider};
  return {kCpuProvider};
}

std::vector<std::string> providers_of(const SessionOptions& options) {
  if (std::ranges::any_of(options.devices, is_ascend)) return {kCannProvider, kCpuProvider};
  return {kCpuProvider};
}

Status status_of(const Error& error) {
  const std::string_view message = error.what();
  switch (error.code()) {
    case ErrorCode::InvalidArgument: return Status::InvalidArgument;
    case ErrorCode::InvalidModel: {
      // Programs download a model again on InvalidProtobuf, which means that the file itself is damaged.
      const bool is_damaged = message.find("not an ONNX model") != std::string_view::npos ||
                              message.find("Git LFS pointer") != std::string_view::npos;
      return is_damaged ? Status::InvalidProtobuf : Status::InvalidGraph;
    }
    case ErrorCode::Unsupported: return Status::NotImplemented;
    case ErrorCode::NotFound: return Status::NoSuchFile;
    case ErrorCode::DeviceFault: return Status::ProviderFailed;
    default: return Status::Fail;
  }
}

}  // namespace jumar::bindings::ort
