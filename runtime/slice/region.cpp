#include "runtime/slice/region.hpp"

#include <algorithm>

#include "messages/plan/host_function.hpp"
#include "messages/plan/reflect.hpp"
#include "runtime/onnx/load/function.hpp"
#include "runtime/onnx/load/model_state.hpp"
#include "runtime/onnx/registry.hpp"

namespace jumar {
namespace {

using frontend::SourceGraph;

Digest digest_graph(const SourceGraph& graph, std::unordered_map<const SourceGraph*, Digest>& bodies);

struct KeyHooks {
  std::unordered_map<const SourceGraph*, Digest>& bodies;  // function calls share them

  static void write(auto& writer, const ConstantPtr& constant) { writer(constant ? constant->key() : Digest()); }
  /// A tree ensemble's lists fill megabytes, which are better hashed where they lie.
  static void write(auto& writer, const std::same_as<Attribute> auto& attribute) {
    writer(attribute.index());
    std::visit(
        [&]<class T>(const T& value) {
          if constexpr (reflect::kIsNumberList<T>) {
            writer(digest_bytes(std::as_bytes(std::span(value))));
          } else {
            writer(value);
          }
        },
        attribute);
  }
  static void write(auto& writer, const std::shared_ptr<const frontend::OperatorDefinition>& definition) {
    writer(definition && definition->kernel ? definition->kernel->identity : "");
  }
  static void write(auto& writer, const std::shared_ptr<const frontend::SourceFunction>& function) {
    writer(function ? function->key : Digest());
    writer(function && function->key == Digest() ? function->body : nullptr);
  }
  void write(auto& writer, const std::shared_ptr<const SourceGraph>& body) const {
    if (body && !bodies.contains(body.get())) bodies.emplace(body.get(), digest_graph(*body, bodies));
    writer(body ? bodies.at(body.get()) : Digest());
  }
};

Digest digest_graph(const SourceGraph& graph, std::unordered_map<const SourceGraph*, Digest>& bodies) {
  reflect::Writer<KeyHooks> writer{{bodies}};
  writer(graph);
  return digest_text(writer.bytes);
}

}  // namespace

Region region_of(std::shared_ptr<const SourceGraph> graph) {
  std::unordered_map<const SourceGraph*, Digest> bodies;
  const Digest key = digest_graph(*graph, bodies);
  return {std::move(graph), key};
}

std::string Model::digest() const { return to_hex(region_of(state_->graph).key); }

Region root_region(const std::shared_ptr<const SourceGraph>& model, const std::vector<bool>& given) {
  JUMAR_ASSERT(given.size() == model->inputs.size());
  auto has_default = [&](int input) { return model->values[input].constant != nullptr; };
  if (std::ranges::count(given, false) == 0 && std::ranges::none_of(model->inputs, has_default))
    return region_of(model);
  auto graph = std::make_shared<SourceGraph>(*model);
  graph->inputs.clear();
  for (size_t i = 0; i < given.size(); ++i) {
    frontend::SourceValue& input = graph->values[model->inputs[i]];
    if (given[i]) {
      input.constant = nullptr;
      graph->inputs.push_back(model->inputs[i]);
    } else if (!input.constant) {
      fail(ErrorCode::InvalidArgument, "the input '{}' is missing", input.name);
    }
  }
  return region_of(std::move(graph));
}

}  // namespace jumar
