#include "runtime/onnx/custom.hpp"

#include <dlfcn.h>

#include <random>

#include "messages/plan/host_function.hpp"

namespace jumar {

struct Extent::State {
  Size size;
  Symbols* symbols = nullptr;  // null for a plain number
};

namespace {

Extent extent_of(Size size, Symbols* symbols) {
  return Extent(std::make_shared<const Extent::State>(std::move(size), symbols));
}

Extent result_of(Size size, const Extent& a, const Extent& b) {
  return extent_of(std::move(size), a.state().symbols ? a.state().symbols : b.state().symbols);
}

}  // namespace

Extent::Extent(int64_t value) : state_(std::make_shared<const State>(value)) {}
int64_t Extent::value() const { return state_->symbols ? state_->symbols->pin(state_->size) : state_->size.value(); }

Extent operator+(const Extent& a, const Extent& b) { return result_of(a.state().size + b.state().size, a, b); }
Extent operator-(const Extent& a, const Extent& b) { return result_of(a.state().size - b.state().size, a, b); }
Extent operator*(const Extent& a, const Extent& b) { return result_of(a.state().size * b.state().size, a, b); }
Extent operator/(const Extent& a, const Extent& b) {
  return result_of(floor_div(a.state().size, b.state().size), a, b);
}

std::vector<CustomOperator> load_plugin(const std::string& path) {
  // dlopen would search the system's folders for a name without a slash.
  const std::string file = path.find('/') == std::string::npos ? "./" + path : path;
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) fail(ErrorCode::NotFound, "cannot load the plugin: {}", dlerror());
  const auto entry = reinterpret_cast<void (*)(std::vector<CustomOperator>&)>(dlsym(library, "jumar_plugin_operators"));
  if (!entry) {
    dlclose(library);
    fail(ErrorCode::InvalidArgument, "'{}' is not a plugin: it does not define JUMAR_PLUGIN", path);
  }
  std::vector<CustomOperator> operators;
  entry(operators);
  return operators;
}

namespace frontend {
namespace {

/// A HostCall has no absent inputs, so this attribute carries their positions.
constexpr const char* kAbsentInputs = "__absent_inputs";

template <class Call>
auto call_user(const std::string& name, const Call& call) try {
  return call();
} catch (const Error&) {
  throw;
} catch (const std::exception& error) {
  fail(ErrorCode::InvalidArgument, "the custom operator {} failed: {}", name, error.what());
} catch (...) {
  fail(ErrorCode::InvalidArgument, "the custom operator {} threw something other than an exception", name);
}

/// Nothing tells two operators without a version apart, so their plans are never shared.
std::string unique_version() {
  std::random_device random;
  std::string version = "unversioned";
  for (int word = 0; word < 4; ++word) version += "-" + std::to_string(random());
  return version;
}

std::vector<Type> infer_types(Context& node, const std::vector<TensorType>& inputs) {
  const CustomOperator& custom = *node.op().definition->custom;
  if (!custom.infer) return std::vector<Type>(node.output_count(), Type{.sized = false});
  std::vector<Type> types;
  for (const TensorType& output :
       call_user(custom.op_type, [&] { return custom.infer(inputs, node.op().attributes); })) {
    Type& type = types.emplace_back(output.dtype);
    require(type.dtype != DType::Undefined && output.shape.size() <= kMaxRank, "`infer` gave a type that is not valid");
    for (const Extent& extent : output.shape) {
      type.shape.push_back(extent.state().size);
      require(node.symbols().less_or_equal(0, type.shape.back()), "`infer` gave a negative size");
    }
  }
  return types;
}

std::vector<Var> lower_custom(Context& node) {
  std::vector<Var> inputs;
  std::vector<TensorType> input_types(node.input_count());
  Dims absent;
  for (size_t i = 0; i < node.input_count(); ++i) {
    const Var input = node.optional_input(i);
    if (!input) {
      absent.push_back(static_cast<int64_t>(i));
      continue;
    }
    inputs.push_back(input);
    input_types[i].dtype = input.dtype();
    for (const Size& size : input.shape()) input_types[i].shape.push_back(extent_of(size, &node.symbols()));
  }
  HostCall call{node.op().op_type, node.all_attributes(), node.op().definition->kernel};
  call.attributes.erase(kAbsentInputs);
  if (!absent.empty()) call.attributes[kAbsentInputs] = absent;
  return node.builder().add_verbatim(std::move(call), inputs, infer_types(node, input_types));
}

void run_custom(const CustomOperator& custom, std::span<const Tensor> given, const Attributes& attributes,
                std::span<Tensor> outputs) {
  std::vector<Tensor> inputs(given.begin(), given.end());
  if (const auto absent = attributes.find(kAbsentInputs); absent != attributes.end()) {
    for (const int64_t position : std::get<Dims>(absent->second)) inputs.insert(inputs.begin() + position, Tensor());
  }
  call_user(custom.op_type, [&] { custom.run(inputs, attributes, outputs); });
}

}  // namespace

std::shared_ptr<const OperatorDefinition> define_custom_operator(const std::string& name,
                                                                 const CustomOperator& custom) {
  if (!custom.run) fail(ErrorCode::InvalidArgument, "the custom operator '{}' has no `run`", name);
  const auto shared = std::make_shared<const CustomOperator>(custom);
  HostFunction kernel{name + "@" + (custom.version.empty() ? unique_version() : custom.version),
                      [shared](std::span<const Tensor> inputs, const Attributes& attributes,
                               std::span<Tensor> outputs) { run_custom(*shared, inputs, attributes, outputs); }};
  return std::make_shared<const OperatorDefinition>(OperatorDefinition{
      .many = lower_custom, .custom = shared, .kernel = std::make_shared<const HostFunction>(std::move(kernel))});
}

}  // namespace frontend
}  // namespace jumar
