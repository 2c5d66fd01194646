#include "values.hpp"

#include <algorithm>
#include <array>

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

namespace jumar::python {
namespace {

using Code = nb::dlpack::dtype_code;

struct SharedType {
  DType dtype;
  Code code;

  nb::dlpack::dtype dlpack() const { return {static_cast<uint8_t>(code), static_cast<uint8_t>(bits_of(dtype)), 1}; }
};

// The types that both DLPack and Jumar have. The rest go through jumar._arrays.
constexpr std::array<SharedType, 15> kSharedTypes = {{
    {DType::F32, Code::Float},
    {DType::I64, Code::Int},
    {DType::I32, Code::Int},
    {DType::U8, Code::UInt},
    {DType::Bool, Code::Bool},
    {DType::F16, Code::Float},
    {DType::F64, Code::Float},
    {DType::I8, Code::Int},
    {DType::I16, Code::Int},
    {DType::U16, Code::UInt},
    {DType::U32, Code::UInt},
    {DType::U64, Code::UInt},
    {DType::C64, Code::Complex},
    {DType::C128, Code::Complex},
    {DType::BF16, Code::Bfloat},
}};

nb::object helper(const char* name) { return nb::module_::import_("jumar._arrays").attr(name); }

nb::object share(Tensor tensor, std::span<const int64_t> shape, nb::dlpack::dtype dtype) {
  std::array<size_t, kMaxRank> sizes{};
  std::ranges::copy(shape, sizes.begin());
  auto* kept = new Tensor(std::move(tensor));
  const nb::capsule owner(kept, [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  return nb::ndarray<nb::numpy>(kept->data(), shape.size(), sizes.data(), owner, nullptr, dtype).cast();
}

nb::object tensor_to_python(const Tensor& tensor) {
  const auto* type = std::ranges::find(kSharedTypes, tensor.dtype(), &SharedType::dtype);
  if (type != kSharedTypes.end() && type->dtype != DType::BF16) return share(tensor, tensor.shape(), type->dlpack());
  if (tensor.dtype() == DType::String) {
    nb::list texts;
    for (int64_t i = 0; i < tensor.size(); ++i)
      texts.append(nb::bytes(tensor.string_at(i).data(), tensor.string_at(i).size()));
    return helper("from_texts")(texts, tensor.shape());
  }
  const auto length = static_cast<int64_t>(tensor.byte_size());
  return helper("from_bytes")(share(tensor, {&length, 1}, nb::dtype<uint8_t>()), name_of(tensor.dtype()),
                              tensor.shape());
}

}  // namespace

std::optional<Tensor> Loans::borrow_in_place(nb::handle object) {
  Array array;
  if (!nb::try_cast(object, array, /*convert=*/false)) return std::nullopt;
  const auto* type = std::ranges::find(kSharedTypes, array.dtype(), &SharedType::dlpack);
  const bool aligned = reinterpret_cast<uintptr_t>(array.data()) % std::max<size_t>(array.itemsize(), 1) == 0;
  if (type == kSharedTypes.end() || !aligned) return std::nullopt;
  const Array& kept = arrays_.emplace_back(std::move(array));
  return Tensor::borrow(type->dtype, {kept.shape_ptr(), kept.shape_ptr() + kept.ndim()}, kept.data());
}

Tensor Loans::borrow_tensor(nb::handle object, DType declared) {
  std::optional<Tensor> tensor = borrow_in_place(object);
  return tensor ? std::move(*tensor) : convert(object, declared);
}

Tensor Loans::borrow_buffer(nb::handle array) {
  // What passes this check is not copied by either way of borrowing.
  const nb::object checked = helper("check_buffer")(array);
  std::optional<Tensor> tensor = borrow_in_place(checked);
  return tensor ? std::move(*tensor) : convert(checked, DType::Undefined);
}

Tensor Loans::convert(nb::handle object, DType declared) {
  const nb::object encoded = helper("encode")(object, declared == DType::Undefined ? "" : name_of(declared));
  const auto shape = nb::cast<Dims>(encoded[1]);
  if (nb::isinstance<nb::list>(encoded[2])) {
    std::vector<std::string> texts;
    for (const nb::handle item : encoded[2]) {
      const auto bytes = nb::cast<nb::bytes>(item);
      texts.emplace_back(bytes.c_str(), bytes.size());
    }
    return Tensor::of_strings(shape, texts);
  }
  const auto name = nb::cast<std::string>(encoded[0]);
  const std::optional<DType> dtype = dtype_named(name);
  if (!dtype) throw Error(ErrorCode::InvalidArgument, "ONNX has no element type " + name);
  return Tensor::borrow(*dtype, shape, arrays_.emplace_back(nb::cast<Array>(encoded[2])).data());
}

Value Loans::borrow(nb::handle object, const ValueInfo& declared) {
  if (declared.kind == ValueKind::Tensor) return borrow_tensor(object, declared.dtype);
  if (declared.kind == ValueKind::Map) {
    if (!nb::isinstance<nb::dict>(object)) throw Error(ErrorCode::InvalidArgument, "a map must be given as a dict");
    const auto map = nb::borrow<nb::dict>(object);
    return {ValueKind::Map, {borrow_tensor(map.keys(), DType::Undefined), borrow_tensor(map.values(), declared.dtype)}};
  }
  // In containers of containers, Python's own types tell what an item is.
  const auto borrow_item = [&](nb::handle item) {
    if (declared.containers.size() == 1) return Value(borrow_tensor(item, declared.dtype));
    ValueKind kind = ValueKind::Tensor;
    if (nb::isinstance<nb::dict>(item)) kind = ValueKind::Map;
    if (nb::isinstance<nb::list>(item)) kind = ValueKind::Sequence;
    return borrow(item, {.dtype = declared.dtype, .kind = kind});
  };
  Value value(declared.kind, {});
  if (declared.kind == ValueKind::Sequence) {
    for (const nb::handle item : object) value.items.push_back(borrow_item(item));
  } else if (!object.is_none()) {
    value.items.push_back(borrow_item(object));
  }
  return value;
}

bool Loans::is_borrowed(const Tensor& tensor) const {
  return std::ranges::any_of(arrays_, [&](const Array& array) {
    return reinterpret_cast<uintptr_t>(tensor.data()) - reinterpret_cast<uintptr_t>(array.data()) < array.nbytes();
  });
}

nb::object Loans::to_python(const Value& value) const {
  if (value.kind == ValueKind::Tensor) {
    // Python may write to what it gets, so it must be the only owner.
    const bool shared = value.tensor.storage().use_count() > 1 || is_borrowed(value.tensor);
    return shared ? tensor_to_python(value.tensor.clone()) : tensor_to_python(value.tensor);
  }
  nb::list items;
  for (const Value& item : value.items) items.append(to_python(item));
  if (value.kind == ValueKind::Sequence) return items;
  if (value.kind == ValueKind::Map) return helper("to_dict")(*items);
  return value.items.empty() ? nb::none() : nb::object(items[0]);
}

}  // namespace jumar::python
