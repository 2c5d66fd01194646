#include <fmt/ranges.h>

#include <set>

#include "messages/plan/reflect.hpp"
#include "runtime/compile.hpp"
#include "runtime/onnx/load/node_names.hpp"
#include "runtime/plan/place/precision.hpp"
#include "runtime/plan/streams/streams.hpp"

namespace jumar {
namespace {

using Names = std::set<std::string, std::less<>>;

/// Says how to hash the parts of a target that are code.
struct HashCode {
  void write(auto& writer, const hal::DeviceModel& model) { writer(model.identity()); }

  /// An engine's functions are covered by Extensions::version.
  template <class Signature>
  void write(auto& writer, const std::function<Signature>& function) {
    writer(static_cast<bool>(function));
  }
};

}  // namespace

void check_options(const CompileOptions& options, const frontend::SourceGraph& model, const Target& target) {
  narrowed_type(options);
  StreamPolicy::parse(options.streams);

  const Engines engines(target);
  Names engine_names;
  for (int engine = 0; engine < engines.size(); ++engine) {
    engine_names.insert(engines[engine].name);
    if (!engines[engine].composite.empty()) engine_names.insert(engines[engine].composite);
  }
  const auto expect_engine = [&](std::string_view option, const std::string& name) {
    if (engine_names.contains(name)) return;
    fail(ErrorCode::InvalidArgument, "{} names the engine '{}', but this device has only {}", option, name,
         fmt::join(engine_names, ", "));
  };
  for (const std::string& name : options.exclude_engines) expect_engine("exclude_engines", name);
  for (const auto& [name, limit] : options.engine_streams) {
    expect_engine("engine_streams", name);
    if (limit < 1)
      fail(ErrorCode::InvalidArgument, "engine_streams gives '{}' {} streams; give 1 or more", name, limit);
  }
  for (const StreamPass& pass : target.extensions.stream_passes) {
    if (!pass.run) fail(ErrorCode::InvalidArgument, "the stream pass '{}' has no function", pass.name);
  }

  const Names node_names = options.nodes.empty() ? Names() : frontend::node_names(model);
  const auto expect_node = [&](const std::string& name) {
    if (node_names.contains(name)) return;
    fail(ErrorCode::InvalidArgument, "the options name the node '{}', which the model does not have", name);
  };
  for (const auto& [name, node] : options.nodes) {
    expect_node(name);
    if (!node.engine.empty()) expect_engine("the pin of node '" + name + "'", node.engine);
    for (const std::string& first : node.after) {
      expect_node(first);
      if (first == name) fail(ErrorCode::InvalidArgument, "node '{}' cannot run after itself", name);
    }
  }
}

Digest digest_of(const CompileOptions& options, const Target& target) {
  reflect::Writer<HashCode> writer;
  writer(options);
  writer(*target.profile);
  writer(target.extensions);
  writer(target.threads);
  writer(target.boundary);
  writer(stream_limit(target));
  return digest_text(writer.bytes);
}

}  // namespace jumar
