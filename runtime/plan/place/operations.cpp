#include "runtime/plan/place/operations.hpp"

#include <algorithm>

#include "messages/plan/archive.hpp"
#include "runtime/plan/place/engines.hpp"

namespace jumar {
namespace {

constexpr std::array kPoolModes = {"max", "mean", "mean_with_pads"};

/// The parameters of a bound primitive, under ONNX's names where it has them. None for the primitives that have
/// parameters and are not listed.
struct AttributesOf {
  using Result = std::optional<Attributes>;

  static Attributes of(const Window& window) {
    return {
        {"strides", window.strides}, {"dilations", window.dilations}, {"pads_before", evaluate(window.pads_before)}};
  }

  Result operator()(const Conv& conv) const {
    Attributes attributes = of(conv.window);
    attributes.insert({{"group", conv.groups}, {"transposed", int64_t{conv.transposed}}});
    return attributes;
  }
  Result operator()(const Pool& pool) const {
    Attributes attributes = of(pool.window);
    attributes.insert({{"mode", kPoolModes[static_cast<int>(pool.kind)]},
                       {"kernel_shape", pool.kernel},
                       {"pads_after", evaluate(pool.pads_after)}});
    return attributes;
  }
  Result operator()(const Reduce& reduce) const {
    return Attributes{{"axes", Dims(reduce.axes.begin(), reduce.axes.end())}};
  }
  Result operator()(const Normalize& normalize) const {
    return Attributes{{"epsilon", normalize.epsilon}, {"center", int64_t{normalize.center}}};
  }
  Result operator()(const Attention& attention) const {
    return Attributes{{"scale", attention.scale}, {"zero_nan_rows", int64_t{attention.zero_nan_rows}}};
  }
  Result operator()(const TopK& top) const {
    return Attributes{{"axis", int64_t{top.axis}}, {"largest", int64_t{top.largest}}};
  }
  template <class T>
  Result operator()(const T& op) const {
    if constexpr (std::same_as<T, Softmax> || std::same_as<T, Concat> || std::same_as<T, Gather>) {
      return Attributes{{"axis", int64_t{op.axis}}};
    } else if constexpr (std::same_as<T, Unary> || std::same_as<T, Binary> || std::same_as<T, Select> ||
                         std::same_as<T, MatMul>) {
      return Attributes();
    } else {
      return std::nullopt;
    }
  }
};

std::vector<Tensor> tensors_of(const std::vector<Type>& types, std::span<const int64_t> symbols) {
  std::vector<Tensor> tensors;
  for (const Type& type : types) tensors.emplace_back(type.dtype, evaluate(type.shape, symbols), nullptr);
  return tensors;
}

std::string identity_prefix(const Engine& engine) { return "engine '" + engine.name + "': "; }

std::shared_ptr<const HostFunction> kernel_for(const Engine& engine, const std::string& primitive) {
  const auto run = [name = engine.name, kernel = engine.run, primitive](
                       std::span<const Tensor> inputs, const Attributes& attributes, std::span<Tensor> outputs) {
    call_extension("the kernel of engine", name, [&] {
      kernel({primitive, {inputs.begin(), inputs.end()}, {outputs.begin(), outputs.end()}, attributes});
    });
  };
  return std::make_shared<const HostFunction>(HostFunction{identity_prefix(engine) + primitive, run});
}

}  // namespace

Operation operation_of(const Kernel& kernel, std::span<const int64_t> symbols) {
  Operation operation{name_of(kernel.op), tensors_of(kernel.inputs, symbols), tensors_of(kernel.outputs, symbols)};
  if (const auto* call = std::get_if<HostCall>(&kernel.op)) {
    operation.attributes = call->attributes;
  } else {
    operation.attributes = std::visit(AttributesOf(), jumar::bind(kernel.op, symbols)).value_or(Attributes());
  }
  return operation;
}

bool has_fixed_attributes(const Op& op) { return is_bound(op) && std::visit(AttributesOf(), op); }

Graph call_engine_kernels(Graph graph, const Engine& engine) {
  std::map<std::string, std::shared_ptr<const HostFunction>> kernels;
  for (Node& node : graph.nodes) {
    if (!has_fixed_attributes(node.op)) continue;  // a view that has joined the partition
    const std::string primitive = name_of(node.op);
    auto& kernel = kernels[primitive];
    if (!kernel) kernel = kernel_for(engine, primitive);
    node.op = HostCall{primitive, std::visit(AttributesOf(), node.op).value_or(Attributes()), kernel};
  }
  return graph;
}

std::shared_ptr<const HostFunction> find_engine_kernel(std::span<const Engine> engines, std::string_view identity) {
  for (const Engine& engine : engines) {
    const std::string prefix = identity_prefix(engine);
    if (engine.run && identity.starts_with(prefix))
      return kernel_for(engine, std::string(identity.substr(prefix.size())));
  }
  return nullptr;
}

}  // namespace jumar
