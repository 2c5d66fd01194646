// Execution providers. Jumar has the CPU's, and CANN's where there is an Ascend card.

#include <algorithm>

#include "memory.hpp"
#include "session_options.hpp"

namespace ort = jumar::bindings::ort;

struct OrtCANNProviderOptions {
  ort::Entries entries;
};

namespace jumar::c_api {
namespace {

/// ONNX Runtime's C interface refuses an unavailable provider at once, and programs then go on with the CPU.
void append_provider(OrtSessionOptions& options, ort::Provider provider) {
  if (provider.name != ort::kCpuProvider && std::ranges::count(ort::available_providers(), provider.name) == 0) {
    throw Error(ErrorCode::InvalidArgument, "the provider '" + provider.name + "' is not available");
  }
  options.settings.providers.push_back(std::move(provider));
}

void add_entries(ort::Entries& entries, const char* const* keys, const char* const* values, size_t count) {
  for (size_t i = 0; i < count; ++i) entries[text_at(keys, i)] = text_at(values, i);
}

void define_cann(OrtApi& api) {
  using Cann = OrtCANNProviderOptions;
  define(api.CreateCANNProviderOptions, [](Cann*& out) { out = new Cann; });
  define_release(api.ReleaseCANNProviderOptions);
  define(api.UpdateCANNProviderOptions, [](Cann& cann, const char* const* keys, const char* const* values,
                                           size_t count) { add_entries(cann.entries, keys, values, count); });
  define(api.GetCANNProviderOptionsAsString, [](const Cann& cann, OrtAllocator& allocator, char*& out) {
    std::string text;
    for (const auto& [key, value] : cann.entries) text += (text.empty() ? "" : ";") + key + "=" + value;
    out = copy_text(allocator, text);
  });
  define(api.SessionOptionsAppendExecutionProvider_CANN, [](OrtSessionOptions& options, const Cann& cann) {
    append_provider(options, {ort::kCannProvider, cann.entries});
  });
}

}  // namespace

void define_providers(OrtApi& api) {
  define(api.GetAvailableProviders, [](char**& out, int& count) {
    const std::vector<std::string> providers = ort::available_providers();
    Handover handover(default_allocator());
    out = handover.array<char*>(providers.size());
    std::ranges::transform(providers, out, [&](const std::string& name) { return handover.text(name); });
    count = static_cast<int>(providers.size());
    handover.keep();
  });
  define(api.ReleaseAvailableProviders, [](char** providers, int count) {
    OrtAllocator& allocator = default_allocator();
    for (int i = 0; providers && i < count; ++i) allocator.Free(&allocator, providers[i]);
    allocator.Free(&allocator, static_cast<void*>(providers));
  });
  define(api.SessionOptionsAppendExecutionProvider,
         [](OrtSessionOptions& options, std::string_view name, const char* const* keys, const char* const* values,
            size_t count) {
           ort::Provider provider{std::string(name)};
           if (!name.ends_with("ExecutionProvider")) provider.name += "ExecutionProvider";
           add_entries(provider.options, keys, values, count);
           append_provider(options, std::move(provider));
         });
  define(api.SessionOptionsSetEpSelectionPolicy,
         [](OrtSessionOptions& options, OrtExecutionProviderDevicePolicy policy) {
           options.settings.selection_policy = policy;
         });
  define_hint(api.SetEpDynamicOptions);
  define_cann(api);
}

}  // namespace jumar::c_api

/// The bindings for Java and C# link to this function by name.
extern "C" JUMAR_API OrtStatus* OrtSessionOptionsAppendExecutionProvider_CPU(OrtSessionOptions* options,
                                                                             int /*use_arena*/) noexcept {
  return OrtGetApiBase()->GetApi(1)->SessionOptionsAppendExecutionProvider(options, "CPU", nullptr, nullptr, 0);
}
