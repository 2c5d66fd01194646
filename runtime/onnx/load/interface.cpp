#include "runtime/onnx/load/interface.hpp"

#include <algorithm>

#include "messages/values/fail.hpp"
#include "runtime/onnx/dtype_code.hpp"
#include "runtime/onnx/export/write.hpp"

namespace jumar::frontend {
namespace {

/// Gives the dimension the size that `sizes` holds for `name`, if it holds one.
void fix_dimension(const std::map<std::string, int64_t>& sizes, const std::string& name,
                   onnx::TensorShapeProto::Dimension& dimension) {
  const auto found = sizes.find(name);
  if (name.empty() || found == sizes.end()) return;
  const int64_t size = found->second;
  if (size < 0) fail(ErrorCode::InvalidArgument, "the dimension '{}' cannot be {}", name, size);
  if (dimension.has_dim_value() && dimension.dim_value() >= 0 && dimension.dim_value() != size) {
    fail(ErrorCode::InvalidArgument, "the dimension '{}' is fixed at {}, so it cannot be {}", name,
         dimension.dim_value(), size);
  }
  dimension.set_dim_value(size);
}

void fix_dimensions(const LoadOptions& options, Declarations& declarations) {
  for (onnx::ValueInfoProto& declaration : declarations) {
    if (!declaration.type().tensor_type().has_shape()) continue;
    for (auto& dimension : *declaration.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim()) {
      const std::string symbol = dimension.dim_param();  // setting the size clears it
      fix_dimension(options.dimensions, symbol, dimension);
      fix_dimension(options.denoted_dimensions, dimension.denotation(), dimension);
    }
  }
}

void replace_initializer(const Tensor& tensor, onnx::TensorProto& initializer) {
  const std::string name = initializer.name();
  if (initializer.data_type() != static_cast<int>(tensor.dtype()) ||
      !std::ranges::equal(initializer.dims(), tensor.shape())) {
    const Tensor original(dtype_from_code(initializer.data_type()),
                          {initializer.dims().begin(), initializer.dims().end()}, nullptr);
    fail(ErrorCode::InvalidArgument, "the initialiser '{}' is {}, so {} cannot replace it", name, original.describe(),
         tensor.describe());
  }
  initializer = proto_of(tensor);
  initializer.set_name(name);
}

std::vector<Container> containers_of(const onnx::TypeProto& outermost) {
  std::vector<Container> containers;
  for (const onnx::TypeProto* type = &outermost;;) {
    if (type->has_sequence_type()) {
      containers.push_back({ValueKind::Sequence});
      type = &type->sequence_type().elem_type();
    } else if (type->has_optional_type()) {
      containers.push_back({ValueKind::Optional});
      type = &type->optional_type().elem_type();
    } else if (type->has_map_type()) {
      const int key = type->map_type().key_type();
      containers.push_back({ValueKind::Map, key == 0 ? DType::Undefined : dtype_from_code(key)});
      type = &type->map_type().value_type();
    } else {
      return containers;
    }
  }
}

}  // namespace

void apply_overrides(const LoadOptions& options, onnx::GraphProto& graph) {
  fix_dimensions(options, *graph.mutable_input());
  fix_dimensions(options, *graph.mutable_output());
  for (onnx::TensorProto& initializer : *graph.mutable_initializer()) {
    const auto found = options.initializers.find(initializer.name());
    if (found != options.initializers.end()) replace_initializer(found->second, initializer);
  }
}

void describe_containers(const Declarations& declarations, std::vector<ValueInfo>& values) {
  JUMAR_ASSERT(declarations.size() == std::ssize(values));
  for (int i = 0; i < declarations.size(); ++i) values[i].containers = containers_of(declarations[i].type());
}

}  // namespace jumar::frontend
