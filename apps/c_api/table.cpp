// The function tables, and the library's entry point.

#include "table.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <utility>

#include "bindings/onnxruntime.hpp"
#include "entries.inc"

namespace jumar::c_api {
namespace {

/// A program that was built for a newer ONNX Runtime reads entries past the end of the table that the header declares.
/// A release adds about ten.
constexpr size_t kNewerEntries = 512;

OrtStatus* not_implemented(const char* name) noexcept {
  std::array<char, 256> message{};
  std::snprintf(message.data(), message.size(), "%s is not implemented by Jumar", name);
  return make_status(ORT_NOT_IMPLEMENTED, message.data());
}

/// An entry that cannot return a status does nothing, and returns zero or null.
template <class Result, class... Arguments, bool kNoexcept, class Name>
void define_stub(Result (*&entry)(Arguments...) noexcept(kNoexcept), Name /*name*/) {
  entry = [](Arguments... /*ignored*/) noexcept -> Result {
    if constexpr (std::is_same_v<Result, OrtStatus*>) {
      return not_implemented(Name()());
    } else {
      return Result();
    }
  };
}

/// The header has no name or signature for such an entry. Most entries return a status, and under the C calling
/// conventions a function may ignore its arguments.
template <size_t kIndex>
OrtStatus* newer_entry() noexcept {
  std::array<char, 128> name{};
  std::snprintf(name.data(), name.size(), "Function %zu of those added after API version %d", kIndex + 1,
                ORT_API_VERSION);
  return not_implemented(name.data());
}

template <size_t... kIndices>
constexpr auto newer_entries(std::index_sequence<kIndices...> /*indices*/) {
  return std::array{&newer_entry<kIndices>...};
}

template <class Table>
struct Extended {
  Table table{};
  std::array<OrtStatus* (*)() noexcept, kNewerEntries> newer = newer_entries(std::make_index_sequence<kNewerEntries>());
};

#define JUMAR_STUB(member) define_stub(stubs.table.member, [] { return #member; });
#define JUMAR_COUNT(member) +1  // NOLINT(bugprone-macro-parentheses): each member adds a term to a sum
/// A table of ONNX Runtime's in which every entry is a stub.
#define JUMAR_STUBS(Table)                                                           \
  [] {                                                                               \
    static_assert(sizeof(Table) == sizeof(void*) * (0 Table##_ENTRIES(JUMAR_COUNT)), \
                  "list_entries.py missed a member of " #Table);                     \
    Extended<Table> stubs;                                                           \
    Table##_ENTRIES(JUMAR_STUB) return stubs;                                        \
  }()

/// Bindings such as C#'s read these tables as they start, so none may be null.
void define_other_tables(OrtApi& api) {
  static const auto compile = JUMAR_STUBS(OrtCompileApi);
  static const auto providers = JUMAR_STUBS(OrtEpApi);
  static const auto interop = JUMAR_STUBS(OrtInteropApi);
  static const auto model_editor = JUMAR_STUBS(OrtModelEditorApi);
  api.GetCompileApi = []() noexcept { return &compile.table; };
  api.GetEpApi = []() noexcept { return &providers.table; };
  api.GetInteropApi = []() noexcept { return &interop.table; };
  api.GetModelEditorApi = []() noexcept { return &model_editor.table; };
}

Extended<OrtApi> make_api() {
  Extended<OrtApi> api = JUMAR_STUBS(OrtApi);
  for (const auto define_subject :
       {define_other_tables, define_statuses, define_environments, define_memory, define_session_options,
        define_key_values, define_providers, define_types, define_tensors, define_strings, define_containers,
        define_sessions, define_runs, define_bindings}) {
    define_subject(api.table);
  }
  return api;
}

/// Each version's table begins with that of the version before, so one table serves them all.
const OrtApi* get_api(uint32_t version) noexcept {
  static const Extended<OrtApi> api = make_api();
  return version == 0 ? nullptr : &api.table;
}

}  // namespace
}  // namespace jumar::c_api

JUMAR_API const OrtApiBase* OrtGetApiBase() noexcept {
  static constexpr OrtApiBase kBase{jumar::c_api::get_api, []() noexcept { return jumar::bindings::ort::kVersion; }};
  return &kBase;
}
