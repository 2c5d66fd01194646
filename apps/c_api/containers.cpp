// Sequences and maps. Values are copied on their way in and out.

#include <algorithm>
#include <numeric>

#include "values.hpp"

namespace jumar::c_api {
namespace {

const std::vector<Value>& items_of(const OrtValue& value) {
  const ValueKind kind = value.content.kind;
  require(kind == ValueKind::Sequence || kind == ValueKind::Map, "the value is neither a sequence nor a map");
  return value.content.items;
}

/// The positions of `keys`, from the least key to the greatest.
std::vector<int64_t> sorted_order(const Tensor& keys) {
  std::vector<int64_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  if (keys.dtype() == DType::String) {
    std::ranges::stable_sort(order, {}, [&](int64_t index) { return keys.string_at(index); });
  } else {
    std::ranges::stable_sort(order, {}, [&](int64_t index) { return keys.integer_at(index); });
  }
  return order;
}

Tensor reordered(const Tensor& tensor, const std::vector<int64_t>& order) {
  if (tensor.dtype() == DType::String) {
    std::vector<std::string> texts;
    for (const int64_t index : order) texts.emplace_back(tensor.string_at(index));
    return Tensor::of_strings(tensor.shape(), texts);
  }
  Tensor result(tensor.dtype(), tensor.shape());
  const int64_t width = bits_of(tensor.dtype()) / 8;
  std::byte* next = result.data();
  for (const int64_t index : order) next = std::copy_n(tensor.data() + index * width, width, next);
  return result;
}

/// A map's item 0 is its keys, and item 1 its values. ONNX Runtime gives both in the order of the keys.
Value item_at(const OrtValue& container, int index) {
  const std::vector<Value>& items = items_of(container);
  require(index >= 0 && index < std::ssize(items), "the index is outside the sequence or map");
  if (container.content.kind == ValueKind::Sequence) return clone(items[index]);
  return reordered(items[index].tensor, sorted_order(items[0].tensor));
}

Value make_map(const std::vector<Value>& items) {
  require(items.size() == 2 && items[0].kind == ValueKind::Tensor && items[1].kind == ValueKind::Tensor,
          "a map is made of two tensors: its keys and its values");
  const Tensor& keys = items[0].tensor;
  const Tensor& values = items[1].tensor;
  require(keys.dtype() == DType::String || keys.dtype() == DType::I64, "a map's keys must be strings or int64");
  require(values.dtype() == DType::String || bits_of(values.dtype()) >= 8, "a map's values must fill whole bytes");
  require(keys.size() == values.size(), "a map needs as many values as keys");
  return {ValueKind::Map, {keys.reshaped({keys.size()}), values.reshaped({values.size()})}};
}

Value make_sequence(std::vector<Value> items) {
  require(!items.empty(), "a sequence needs at least one element, which gives it its type");
  for (const Value& item : items) {
    require(item.kind == ValueKind::Tensor || item.kind == ValueKind::Map, "a sequence holds tensors or maps");
    require(item.kind == items[0].kind && item.tensor.dtype() == items[0].tensor.dtype(),
            "the elements of a sequence must have one type");
  }
  return {ValueKind::Sequence, std::move(items)};
}

}  // namespace

void define_containers(OrtApi& api) {
  define(api.GetValueCount, [](const OrtValue& value, size_t& out) { out = items_of(value).size(); });
  define(api.GetValue, [](const OrtValue& value, int index, OrtAllocator* /*allocator*/, OrtValue*& out) {
    out = new OrtValue(item_at(value, index));
  });
  define(api.CreateValue, [](const OrtValue* const* values, size_t count, ONNXType kind, OrtValue*& out) {
    require(kind == ONNX_TYPE_SEQUENCE || kind == ONNX_TYPE_MAP, "only a sequence or a map can be made from values");
    std::vector<Value> items;
    for (size_t i = 0; i < count; ++i) items.push_back(clone(value_at(values, i).to_jumar()));
    out = new OrtValue(kind == ONNX_TYPE_MAP ? make_map(items) : make_sequence(std::move(items)));
  });
}

}  // namespace jumar::c_api
