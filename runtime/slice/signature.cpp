#include <fmt/format.h>

#include <algorithm>

#include "messages/values/fail.hpp"
#include "runtime/slice/slice.hpp"

namespace jumar {
namespace {

std::string describe(const Value& value) {
  if (value.kind == ValueKind::Tensor) return value.tensor.describe();
  return "a " + Type{.kind = value.kind}.describe();
}

std::string describe(const frontend::SourceDim& dim) {
  if (dim.size >= 0) return std::to_string(dim.size);
  return dim.symbol.empty() ? "?" : dim.symbol;
}

std::string describe(const frontend::SourceType& type) {
  if (type.kind == ValueKind::Sequence || type.kind == ValueKind::Map) return "a " + Type{.kind = type.kind}.describe();
  std::string dims;
  for (const auto& dim : type.shape.value_or(std::vector<frontend::SourceDim>())) {
    dims += (dims.empty() ? "" : ",") + describe(dim);
  }
  return std::string(name_of(type.dtype)) + (type.shape ? '[' + dims + ']' : "");
}

bool has_type(const Tensor& tensor, DType dtype) { return dtype == DType::Undefined || tensor.dtype() == dtype; }

bool fits(const frontend::SourceType& type, const Value& value) {
  if (value.kind == ValueKind::Tensor && value.tensor.dtype() == DType::Undefined) return false;
  switch (type.kind) {
    case ValueKind::Optional:
      // A value may also be given bare, as ONNX Runtime's users do.
      if (value.kind == ValueKind::Optional) {
        return value.items.empty() ||
               (value.items.size() == 1 && value.items[0].kind != ValueKind::Optional && fits(type, value.items[0]));
      }
      return value.kind != ValueKind::Tensor || has_type(value.tensor, type.dtype);
    case ValueKind::Sequence:
      return value.kind == type.kind && std::ranges::all_of(value.items, [&](const Value& item) {
               return item.kind == value.items[0].kind && item.tensor.dtype() == value.items[0].tensor.dtype() &&
                      (item.kind != ValueKind::Tensor || has_type(item.tensor, type.dtype));
             });
    case ValueKind::Map:
      return value.kind == type.kind && value.items.size() == 2 && value.items[0].tensor.rank() == 1 &&
             value.items[0].tensor.shape() == value.items[1].tensor.shape();
    case ValueKind::Tensor: break;
  }
  if (type.dtype == DType::Undefined && !type.shape) return true;  // nothing was declared
  auto has_size = [](const frontend::SourceDim& dim, int64_t size) { return dim.size < 0 || dim.size == size; };
  return value.kind == type.kind && has_type(value.tensor, type.dtype) &&
         (!type.shape || is_scalar_as_list(type, value.tensor) ||
          std::ranges::equal(*type.shape, value.tensor.shape(), has_size));
}

/// Whether `given` fits `input`, whose symbols it sets in `bound`. Symbols first appear in the order of their indices,
/// and `next` is the index of the first one that is not set yet.
bool bind_input(const Signature::Input& input, const Value& given, std::vector<int64_t>& bound, int& next) {
  if (input.filled && (given.kind != ValueKind::Optional || given.items.size() != 1)) return false;
  const Value& value = input.filled ? given.items[0] : given;
  if (value.kind != input.type.kind) return false;
  switch (value.kind) {
    case ValueKind::Optional: return value.items.empty();
    case ValueKind::Map: return value.items.size() == 2 && value.items[1].tensor.dtype() == input.type.dtype;
    case ValueKind::Sequence:
      return std::ranges::all_of(value.items, [&](const Value& item) {
        return item.kind != ValueKind::Tensor || item.tensor.dtype() == input.type.dtype;
      });
    case ValueKind::Tensor: break;
  }
  const Tensor& tensor = value.tensor;
  if (tensor.dtype() != input.type.dtype || tensor.rank() != input.type.rank()) return false;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const Size& size = input.type.shape[axis];
    if (size.as_symbol() == next) bound[next++] = tensor.shape()[axis];
    if (size.evaluate(bound) != tensor.shape()[axis]) return false;
  }
  if (input.elements.empty()) return !input.pinned || *input.pinned == tensor;
  if (!tensor.has_data() || tensor.size() != input.elements.size()) return false;
  for (int64_t i = 0; i < tensor.size(); ++i) bound[*input.elements[i].as_symbol()] = tensor.integer_at(i);
  return !input.pinned || *input.pinned == tensor;
}

bool holds(const Guard& guard, std::span<const int64_t> bound) {
  try {
    return guard.holds(bound);
  } catch (const Error&) {
    return false;  // it overflows
  }
}

}  // namespace

bool is_scalar_as_list(const frontend::SourceType& declared, const Tensor& tensor) {
  return declared.shape && declared.shape->empty() && tensor.rank() == 1 && tensor.size() == 1;
}

void check_input(const frontend::SourceValue& declared, const Value& value) {
  if (fits(declared.type, value)) return;
  fail(ErrorCode::InvalidArgument, "the input '{}' should be {}, but is {}", declared.name, describe(declared.type),
       describe(value));
}

bool Signature::match(std::span<const Value> values, std::vector<int64_t>& bound, std::string* miss) const {
  JUMAR_ASSERT(values.size() == inputs.size());
  bound.assign(symbols.size(), 0);
  int next = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (bind_input(inputs[i], values[i], bound, next)) continue;
    if (miss) {
      *miss = fmt::format("'{}' is {}, and the plan is for {}{}", inputs[i].name, describe(values[i]),
                          inputs[i].type.describe(symbols), inputs[i].pinned ? " with certain values" : "");
    }
    return false;
  }
  for (const Guard& guard : guards) {
    if (holds(guard, bound)) continue;
    if (miss) *miss = guard.describe(symbols) + " does not hold";
    return false;
  }
  return true;
}

}  // namespace jumar
