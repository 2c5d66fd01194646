#include "bindings/graphs.hpp"

#include <algorithm>

namespace jumar::bindings {
namespace {

/// Integer inputs up to this size often hold sizes, such as a Reshape's. A plan that is compiled from a real request
/// can use their values, and is better than one compiled without them.
constexpr int64_t kMaxSizesPerInput = 16;

bool is_known_ahead(const ValueInfo& input) {
  if (input.has_default) return true;
  if (input.kind != ValueKind::Tensor || !input.shape) return false;
  Dims shape;
  for (const Dimension& dimension : *input.shape) {
    if (dimension.size < 0) return false;
    shape.push_back(dimension.size);
  }
  const bool is_whole_number = is_integer(input.dtype) || input.dtype == DType::Bool;
  return !is_whole_number || element_count(shape) > kMaxSizesPerInput;
}

}  // namespace

void load_if_fixed(const GraphHandle& graph) {
  try {
    // A variable's place and room are not known until it is set.
    if (!graph.options().variables.empty()) return;
    if (std::ranges::all_of(graph.model().inputs(), is_known_ahead)) graph.load();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a request that meets the same fault reports it
  }
}

size_t output_index(std::span<const std::string> outputs, std::string_view name) {
  const auto found = std::ranges::find(outputs, name);
  if (found != outputs.end()) return found - outputs.begin();
  std::string known;
  for (const std::string& output : outputs) known += (known.empty() ? "'" : ", '") + output + "'";
  throw Error(ErrorCode::InvalidArgument,
              "the model has no output '" + std::string(name) + "'; it has [" + known + "]");
}

}  // namespace jumar::bindings
