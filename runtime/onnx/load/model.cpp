#include <set>

#include "hal/cpu/lent_workers.hpp"
#include "messages/base/pages.hpp"
#include "runtime/onnx/custom.hpp"
#include "runtime/onnx/export/export.hpp"
#include "runtime/onnx/load/import.hpp"
#include "runtime/onnx/load/interface.hpp"
#include "runtime/onnx/load/load.hpp"
#include "runtime/onnx/load/model_state.hpp"
#include "runtime/onnx/load/parse.hpp"

namespace jumar {
namespace frontend {
namespace {

ModelMetadata metadata_of(const onnx::ModelProto& proto) {
  ModelMetadata metadata{.graph_name = proto.graph().name(),
                         .producer_name = proto.producer_name(),
                         .producer_version = proto.producer_version(),
                         .domain = proto.domain(),
                         .description = proto.doc_string(),
                         .model_version = proto.model_version(),
                         .ir_version = proto.ir_version(),
                         .opsets = opsets_of(proto.opset_import()),
                         .graph_description = proto.graph().doc_string()};
  if (proto.opset_import().empty()) {
    require(proto.ir_version() == 1 || proto.ir_version() == 2, "the model imports no opset; it may be truncated");
    metadata.opsets[""] = 1;
  }
  for (const auto& entry : proto.metadata_props()) metadata.properties[entry.key()] = entry.value();
  return metadata;
}

void describe_interface(Model::State& state) {
  std::set<std::string> seen;
  for (const int input : state.graph->inputs) {
    const SourceValue& value = state.graph->values[input];
    state.inputs.push_back(info_of(value));
    state.inputs.back().has_default = value.constant != nullptr;
    if (!value.type.shape) continue;
    for (const SourceDim& dim : *value.type.shape) {
      if (!dim.symbol.empty() && seen.insert(dim.symbol).second) state.symbols.push_back(dim.symbol);
    }
  }
  for (const int output : state.graph->outputs) state.outputs.push_back(info_of(state.graph->values[output]));
}

void collect_kernels(const SourceGraph& graph, std::set<const SourceGraph*>& seen,
                     std::set<std::shared_ptr<const HostFunction>>& kernels) {
  if (!seen.insert(&graph).second) return;
  for (const SourceNode& node : graph.nodes) {
    const SourceFunction* function = node.op->function.get();
    const SourceOperator& op = function && !function->body ? *function->stated.op : *node.op;
    if (op.definition && op.definition->kernel) kernels.insert(op.definition->kernel);
    if (function && function->body) collect_kernels(*function->body, seen, kernels);
    for (const auto& [name, body] : op.bodies) collect_kernels(*body, seen, kernels);
  }
}

template <class Source>
Model parse_and_load(const Source& source, DataSources sources, const LoadOptions& options) {
  google::protobuf::Arena arena;
  onnx::ModelProto& proto = *google::protobuf::Arena::Create<onnx::ModelProto>(&arena);
  parse_model(source, proto);
  return load_model(proto, std::move(sources), options);
}

}  // namespace

ValueInfo info_of(const SourceValue& value) {
  ValueInfo info{.name = value.name, .dtype = value.type.dtype, .kind = value.type.kind};
  if (!value.type.shape) return info;
  info.shape.emplace();
  for (const SourceDim& dim : *value.type.shape) info.shape->push_back({dim.size, dim.symbol});
  return info;
}

Model load_model(onnx::ModelProto& proto, DataSources sources, const LoadOptions& options) {
  apply_overrides(options, *proto.mutable_graph());
  PagePool pages(hal::cpu::LentWorkers::spread);
  const PagePool::Use use(pages);
  sources.memory.insert(options.external_data.begin(), options.external_data.end());
  if (!options.external_data_folder.empty()) sources.folder = options.external_data_folder;
  const auto environment = std::make_shared<Environment>(std::move(sources));
  environment->ir_version = proto.ir_version();
  environment->defer_weights = options.defer_weights;
  for (const onnx::FunctionProto& function : proto.functions()) {
    const std::string name = qualified_name(function.domain(), function.name());
    const bool is_new = environment->functions.try_emplace({name, function.overload()}, function).second;
    require(is_new, "the function '{}' is defined twice", name);
  }

  auto state = std::make_shared<Model::State>();
  for (const CustomOperator& custom : options.operators) {
    const std::string name = qualified_name(custom.domain, custom.op_type);
    const auto [entry, is_new] = environment->custom.emplace(name, define_custom_operator(name, custom));
    if (!is_new) fail(ErrorCode::AlreadyExists, "the custom operator '{}' is given twice", name);
    state->host_functions.push_back(entry->second->kernel);
  }
  state->metadata = metadata_of(proto);
  state->graph = Importer(environment).import_model(proto.graph(), state->metadata.opsets);
  environment->tensors.seal();
  describe_interface(*state);
  describe_containers(proto.graph().input(), state->inputs);
  describe_containers(proto.graph().output(), state->outputs);
  return Model(std::move(state));
}

Model import_graph(std::span<const std::byte> bytes, const std::vector<ConstantPtr>& weights,
                   const LoadOptions& options) {
  DataSources sources{.memory = {{std::string(kInsideModel), bytes}}};
  for (const ConstantPtr& constant : weights) sources.constants.emplace(to_hex(constant->key()), constant);
  return parse_and_load(bytes, std::move(sources), {.operators = options.operators});
}

Model model_of(std::shared_ptr<const SourceGraph> graph) {
  auto state = std::make_shared<Model::State>(std::move(graph));
  describe_interface(*state);
  std::set<const SourceGraph*> seen;
  std::set<std::shared_ptr<const HostFunction>> kernels;
  collect_kernels(*state->graph, seen, kernels);
  state->host_functions.assign(kernels.begin(), kernels.end());
  return Model(std::move(state));
}

}  // namespace frontend

Model Model::from_file(const std::string& path, const LoadOptions& options) {
  const auto file = std::make_shared<const frontend::DataFile>(path);
  const size_t slash = path.rfind('/');
  const std::string folder = slash == std::string::npos ? "." : path.substr(0, slash + 1);
  try {
    return frontend::parse_and_load(*file, {.model_file = file, .folder = folder}, options);
  } catch (const Error& error) {
    throw error.within(path);
  }
}

Model Model::from_bytes(std::span<const std::byte> bytes, const LoadOptions& options) {
  return frontend::parse_and_load(bytes, {.memory = {{std::string(frontend::kInsideModel), bytes}}}, options);
}

Model Model::from_text(std::string_view text, const LoadOptions& options) {
  return frontend::parse_and_load(text, {}, options);
}

const std::vector<ValueInfo>& Model::inputs() const { return state_->inputs; }
const std::vector<ValueInfo>& Model::outputs() const { return state_->outputs; }
const std::vector<std::string>& Model::symbols() const { return state_->symbols; }
const ModelMetadata& Model::metadata() const { return state_->metadata; }

std::vector<NodeInfo> Model::nodes() const {
  const frontend::SourceGraph& graph = *state_->graph;
  const auto append = [&](std::vector<std::string>& names, const std::vector<int>& values) {
    for (const int value : values) {
      if (value != frontend::kAbsent) names.push_back(graph.values[value].name);
    }
  };
  std::vector<NodeInfo> nodes;
  for (const frontend::SourceNode& node : graph.nodes) {
    NodeInfo& info = nodes.emplace_back(node.op->name, node.op->op_type);
    append(info.inputs, node.inputs);
    for (const auto& [body, captured] : node.captures) append(info.inputs, captured);
    append(info.outputs, node.outputs);
  }
  return nodes;
}

Model Model::with_outputs(const std::vector<std::string>& values) const {
  auto graph = std::make_shared<frontend::SourceGraph>(*state_->graph);
  std::unordered_map<std::string_view, int> by_name;
  for (int value = 0; value < std::ssize(graph->values); ++value) by_name.emplace(graph->values[value].name, value);
  auto state = std::make_shared<State>(*state_);
  graph->outputs.clear();
  state->outputs.clear();
  for (const std::string& name : values) {
    const auto found = by_name.find(name);
    if (found == by_name.end()) fail(ErrorCode::NotFound, "the model has no value '{}'", name);
    graph->outputs.push_back(found->second);
    const auto declared = std::ranges::find(outputs(), name, &ValueInfo::name);
    state->outputs.push_back(declared != outputs().end() ? *declared : frontend::info_of(graph->values[found->second]));
  }
  state->graph = std::move(graph);
  return Model(std::move(state));
}

std::string ValueInfo::describe() const {
  static constexpr const char* kKinds[] = {"", "sequence of ", "optional ", "map to "};
  std::string text = kKinds[static_cast<int>(kind)];
  text += dtype == DType::Undefined ? "any type" : name_of(dtype);
  if (!shape) return text;
  text += '[';
  for (const Dimension& dim : *shape) {
    if (&dim != &shape->front()) text += ',';
    text += dim.size >= 0 ? std::to_string(dim.size) : dim.symbol.empty() ? "?" : dim.symbol;
  }
  return text + ']';
}

}  // namespace jumar
