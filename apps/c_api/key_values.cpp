// ONNX Runtime's general container of string pairs.

#include "session_options.hpp"

struct OrtKeyValuePairs {
  /// Points `keys` and `values` at the entries, after each change to them.
  void update_lists() {
    keys.clear();
    values.clear();
    for (const auto& [key, value] : entries) {
      keys.push_back(key.c_str());
      values.push_back(value.c_str());
    }
  }

  jumar::bindings::ort::Entries entries;
  std::vector<const char*> keys;
  std::vector<const char*> values;
};

namespace jumar::c_api {

void define_key_values(OrtApi& api) {
  using Pairs = OrtKeyValuePairs;
  api.CreateKeyValuePairs = [](Pairs** out) noexcept { *out = new (std::nothrow) Pairs; };
  define_release(api.ReleaseKeyValuePairs);
  api.AddKeyValuePair = [](Pairs* pairs, const char* key, const char* value) noexcept {
    if (key == nullptr || value == nullptr || *key == '\0') return;
    pairs->entries[key] = value;
    pairs->update_lists();
  };
  api.RemoveKeyValuePair = [](Pairs* pairs, const char* key) noexcept {
    if (key == nullptr) return;
    pairs->entries.erase(key);
    pairs->update_lists();
  };
  api.GetKeyValue = [](const Pairs* pairs, const char* key) noexcept {
    const auto found = key == nullptr ? pairs->entries.end() : pairs->entries.find(key);
    return found == pairs->entries.end() ? nullptr : found->second.c_str();
  };
  api.GetKeyValuePairs = [](const Pairs* pairs, const char* const** keys, const char* const** values,
                            size_t* count) noexcept {
    *keys = pairs->keys.data();
    *values = pairs->values.data();
    *count = pairs->entries.size();
  };
  define(api.GetSessionOptionsConfigEntries, [](const OrtSessionOptions& options, Pairs*& out) {
    auto pairs = std::make_unique<Pairs>(options.settings.config);
    pairs->update_lists();
    out = pairs.release();
  });
}

}  // namespace jumar::c_api
