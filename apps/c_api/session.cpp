// Making a session, and what it tells about its model.

#include "session.hpp"

#include <algorithm>

#include "bindings/graphs.hpp"
#include "memory.hpp"
#include "session_options.hpp"
#include "types.hpp"

struct OrtModelMetadata : jumar::ModelMetadata {};

namespace jumar::c_api {
namespace {

namespace ort = bindings::ort;
using Declarations = std::vector<ValueInfo> OrtSession::*;

Logger logger_for(const OrtEnv& env, const OrtSessionOptions& options) {
  Logger logger = env.logger;
  if (options.logger.severity >= 0) logger.severity = options.logger.severity;
  if (!options.logger.id.empty()) logger.id = options.logger.id;
  if (options.logger.function) {
    logger.function = options.logger.function;
    logger.parameter = options.logger.parameter;
  }
  return logger;
}

/// `load` gives the model, from the Session and the LoadOptions. `given` may be null.
template <class Load>
OrtSession* new_session(const OrtEnv& env, const OrtSessionOptions* given, const Load& load) {
  OrtSessionOptions options = given ? *given : OrtSessionOptions();
  if (options.uses_global_threads) options.settings.intra_op_threads = env.global_threads;
  options.load.external_data_folder = ort::external_data_folder(options.settings);
  SessionOptions session_options = ort::session_options(options.settings);
  session_options.log = logger_for(env, options);

  Session session(std::move(session_options));
  const Model model = load(session, options.load);
  const GraphHandle graph = session.add("model", model);
  bindings::load_if_fixed(graph);

  auto made = std::make_unique<OrtSession>(std::move(session), graph);
  made->output_names = graph.outputs();
  for (const std::string& name : graph.inputs()) {
    const ValueInfo& input = *std::ranges::find(model.inputs(), name, &ValueInfo::name);
    (input.has_default ? made->initializers : made->inputs).push_back(input);
  }
  for (const std::string& name : made->output_names) {
    made->outputs.push_back(*std::ranges::find(model.outputs(), name, &ValueInfo::name));
  }
  return made.release();
}

OrtSession* session_from_file(const OrtEnv& env, std::string_view path, const OrtSessionOptions* options) {
  return new_session(env, options, [&](const Session& session, const LoadOptions& load) {
    return session.load(std::string(path), load);
  });
}

OrtSession* session_from_bytes(const OrtEnv& env, const void* data, size_t length, const OrtSessionOptions* options) {
  require(data != nullptr, "the model's data is null");
  return new_session(env, options, [&](const Session& /*session*/, const LoadOptions& load) {
    return Model::from_bytes({static_cast<const std::byte*>(data), length}, load);
  });
}

void define_creation(OrtApi& api) {
  using Container = OrtPrepackedWeightsContainer;
  define(api.CreateSession, [](const OrtEnv& env, std::string_view path, const OrtSessionOptions* options,
                               OrtSession*& out) { out = session_from_file(env, path, options); });
  define(api.CreateSessionWithPrepackedWeightsContainer,
         [](const OrtEnv& env, std::string_view path, const OrtSessionOptions* options, Container* /*container*/,
            OrtSession*& out) { out = session_from_file(env, path, options); });
  define(api.CreateSessionFromArray,
         [](const OrtEnv& env, const void* data, size_t length, const OrtSessionOptions* options, OrtSession*& out) {
           out = session_from_bytes(env, data, length, options);
         });
  define(api.CreateSessionFromArrayWithPrepackedWeightsContainer,
         [](const OrtEnv& env, const void* data, size_t length, const OrtSessionOptions* options,
            Container* /*container*/, OrtSession*& out) { out = session_from_bytes(env, data, length, options); });
  define_release(api.ReleaseSession);
}

const ValueInfo& declaration_at(const std::vector<ValueInfo>& declarations, size_t index) {
  require(index < declarations.size(), "the index is past the last input or output");
  return declarations[index];
}

/// Inputs, outputs and overridable initialisers each have the same three entries.
template <Declarations kList>
void define_list(decltype(OrtApi::SessionGetInputCount)& count, decltype(OrtApi::SessionGetInputName)& name,
                 decltype(OrtApi::SessionGetInputTypeInfo)& type) {
  define(count, [](const OrtSession& session, size_t& out) { out = (session.*kList).size(); });
  define(name, [](const OrtSession& session, size_t index, OrtAllocator& allocator, char*& out) {
    out = copy_text(allocator, declaration_at(session.*kList, index).name);
  });
  define(type, [](const OrtSession& session, size_t index, OrtTypeInfo*& out) {
    out = new OrtTypeInfo(type_of(declaration_at(session.*kList, index)));
  });
}

template <Declarations kList>
void define_memory_of(decltype(OrtApi::SessionGetMemoryInfoForInputs)& entry) {
  define(entry, [](const OrtSession& session, const OrtMemoryInfo** out, size_t count) {
    require(count == (session.*kList).size() && (out != nullptr || count == 0), "give one place for each value");
    std::fill_n(out, count, &host_memory());
  });
}

template <std::string ModelMetadata::* kField>
void define_text(decltype(OrtApi::ModelMetadataGetDomain)& entry) {
  define(entry, [](const OrtModelMetadata& metadata, OrtAllocator& allocator, char*& out) {
    out = copy_text(allocator, metadata.*kField);
  });
}

void define_metadata(OrtApi& api) {
  define(api.SessionGetModelMetadata, [](const OrtSession& session, OrtModelMetadata*& out) {
    out = new OrtModelMetadata{session.graph.model().metadata()};
  });
  define_release(api.ReleaseModelMetadata);
  define_text<&ModelMetadata::producer_name>(api.ModelMetadataGetProducerName);
  define_text<&ModelMetadata::graph_name>(api.ModelMetadataGetGraphName);
  define_text<&ModelMetadata::domain>(api.ModelMetadataGetDomain);
  define_text<&ModelMetadata::description>(api.ModelMetadataGetDescription);
  define_text<&ModelMetadata::graph_description>(api.ModelMetadataGetGraphDescription);
  define(api.ModelMetadataGetVersion,
         [](const OrtModelMetadata& metadata, int64_t& out) { out = metadata.model_version; });
  define(api.ModelMetadataLookupCustomMetadataMap,
         [](const OrtModelMetadata& metadata, OrtAllocator& allocator, std::string_view key, char*& out) {
           const auto found = metadata.properties.find(std::string(key));
           out = found == metadata.properties.end() ? nullptr : copy_text(allocator, found->second);
         });
  define(api.ModelMetadataGetCustomMetadataMapKeys,
         [](const OrtModelMetadata& metadata, OrtAllocator& allocator, char**& keys, int64_t& count) {
           Handover handover(allocator);
           keys = handover.array<char*>(metadata.properties.size());
           count = 0;
           for (const auto& [key, value] : metadata.properties) keys[count++] = handover.text(key);
           handover.keep();
         });
}

}  // namespace

void define_sessions(OrtApi& api) {
  define_creation(api);
  define_list<&OrtSession::inputs>(api.SessionGetInputCount, api.SessionGetInputName, api.SessionGetInputTypeInfo);
  define_list<&OrtSession::outputs>(api.SessionGetOutputCount, api.SessionGetOutputName, api.SessionGetOutputTypeInfo);
  define_list<&OrtSession::initializers>(api.SessionGetOverridableInitializerCount,
                                         api.SessionGetOverridableInitializerName,
                                         api.SessionGetOverridableInitializerTypeInfo);
  define_memory_of<&OrtSession::inputs>(api.SessionGetMemoryInfoForInputs);
  define_memory_of<&OrtSession::outputs>(api.SessionGetMemoryInfoForOutputs);
  define_metadata(api);
  // A session with profiling cannot be made, and these are ONNX Runtime's answers for a session without it.
  define(api.SessionEndProfiling,
         [](OrtSession& /*session*/, OrtAllocator& allocator, char*& out) { out = copy_text(allocator, ""); });
  define(api.SessionGetProfilingStartTimeNs, [](const OrtSession& /*session*/, uint64_t& out) { out = 0; });
}

}  // namespace jumar::c_api
