#include "runtime/onnx/load/tensors.hpp"

#include <onnx/onnx-data.pb.h>

#include <bit>
#include <charconv>
#include <cstring>

#include "hal/cpu/lent_workers.hpp"
#include "messages/values/bools.hpp"
#include "messages/values/content.hpp"
#include "messages/values/fail.hpp"
#include "runtime/onnx/dtype_code.hpp"
#include "runtime/onnx/load/limits.hpp"
#include "runtime/onnx/load/parse.hpp"

namespace jumar::frontend {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX stores numbers in little-endian order");

/// A smaller tensor stays in memory, since freeing it and reading it again would save too little.
constexpr size_t kReloadBytes = 16 << 10;
/// Some exporters write a file for each tensor. Weights in further files stay in memory, to spare descriptors.
constexpr size_t kMaxKeptFiles = 32;

std::string describe(DType dtype, const Dims& shape) { return Tensor(dtype, shape, nullptr).describe(); }

void expect_length(DType dtype, const Dims& shape, size_t found, size_t needed, const char* unit) {
  if (found == needed) return;
  fail(ErrorCode::InvalidModel, "{} needs {} {}, but has {}", describe(dtype, shape), needed, unit, found);
}

/// Each entry of the field gives its lowest `width` bytes.
template <class T>
Tensor from_field(DType dtype, const Dims& shape, const google::protobuf::RepeatedField<T>& field, size_t width) {
  expect_length(dtype, shape, field.size(), byte_count(dtype, element_count(shape)) / width, "values");
  Tensor tensor(dtype, shape);
  for (int i = 0; i < field.size(); ++i) {
    // Writers differ on whether they extend the sign, so a value may fit the type as signed or as unsigned.
    if constexpr (std::is_integral_v<T>) {
      const int64_t half = width < sizeof(T) ? int64_t{1} << (8 * width - 1) : 0;
      if (half > 0 && (std::cmp_less(field[i], -half) || std::cmp_greater_equal(field[i], 2 * half))) {
        fail(ErrorCode::InvalidModel, "{} does not fit in {}", field[i], name_of(dtype));
      }
    }
    std::memcpy(tensor.data() + i * width, field.data() + i, width);
  }
  return with_clean_bools(std::move(tensor));
}

Tensor from_raw(DType dtype, const Dims& shape, std::span<const std::byte> bytes) {
  expect_length(dtype, shape, bytes.size(), byte_count(dtype, element_count(shape)), "bytes");
  return with_clean_bools(Tensor::copy_of(dtype, shape, bytes));
}

Tensor from_inline_data(const onnx::TensorProto& proto) {
  const DType dtype = dtype_from_code(proto.data_type());
  const Dims shape(proto.dims().begin(), proto.dims().end());
  if (proto.has_segment()) fail(ErrorCode::Unsupported, "a tensor in segments is not supported");
  if (dtype == DType::String) {
    expect_length(dtype, shape, proto.string_data_size(), element_count(shape), "strings");
    return Tensor::of_strings(shape, std::vector<std::string>(proto.string_data().begin(), proto.string_data().end()));
  }
  if (!proto.raw_data().empty()) return from_raw(dtype, shape, std::as_bytes(std::span(proto.raw_data())));
  const size_t width = std::max(bits_of(dtype) / 8, 1);
  switch (dtype) {
    case DType::F32:
    case DType::C64: return from_field(dtype, shape, proto.float_data(), sizeof(float));
    case DType::F64:
    case DType::C128: return from_field(dtype, shape, proto.double_data(), sizeof(double));
    case DType::I64: return from_field(dtype, shape, proto.int64_data(), width);
    case DType::U32:
    case DType::U64: return from_field(dtype, shape, proto.uint64_data(), width);
    default: return from_field(dtype, shape, proto.int32_data(), width);
  }
}

/// Where a weight's bytes lie.
struct StoredWeight {
  DType dtype;
  Dims shape;
  ReadBytes read;

  size_t size() const { return byte_count(dtype, element_count(shape)); }
  /// Without a `memory` to fill, the bytes are only looked at.
  Content read_into(std::byte* memory) const {
    return read_content(dtype, size(), read, memory, hal::cpu::LentWorkers::spread);
  }
};

ConstantPtr constant_of(const StoredWeight& weight, const Content& content, Constant::Recipe reload,
                        const Tensor& held) {
  return std::make_shared<Constant>(Constant::key_of(weight.dtype, weight.shape, content.digest), weight.dtype,
                                    weight.shape, std::move(reload), held, nullptr, content.half_type);
}

/// A constant that stays in memory.
ConstantPtr resident(const StoredWeight& weight) {
  Tensor tensor(weight.dtype, weight.shape);
  const Content content = weight.read_into(tensor.data());
  // Cleaning changes the bytes, and so their digest.
  if (weight.dtype == DType::Bool) return Constant::of(with_clean_bools(std::move(tensor)));
  return constant_of(weight, content, nullptr, tensor);
}

/// A constant that can be freed, because it can be read again from the file at `path`.
ConstantPtr reloadable(const StoredWeight& weight, const std::string& path, Residence residence) {
  const Tensor held = residence == Residence::Memory ? Tensor(weight.dtype, weight.shape) : Tensor();
  const Content content = weight.read_into(held.data());
  auto reload = [weight, path, content] {
    Tensor again(weight.dtype, weight.shape);
    if (weight.read_into(again.data()).digest != content.digest) {
      fail(ErrorCode::InvalidModel, "'{}' was overwritten after the model was loaded; load it again", path);
    }
    return again;
  };
  return constant_of(weight, content, std::move(reload), held);
}

int64_t parse_count(const onnx::StringStringEntryProto& entry) {
  const std::string& text = entry.value();
  int64_t value = -1;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), value).ptr;
  if (end != text.data() + text.size() || value < 0) {
    fail(ErrorCode::InvalidModel, "the {} of its external data is '{}'", entry.key(), text);
  }
  return value;
}

/// The position in a dense tensor of a sparse one's value `index`.
int64_t dense_position(const Tensor& indices, int64_t index, const Dims& shape) {
  const Dims extents = indices.rank() == 1 ? Dims{element_count(shape)} : shape;
  int64_t position = 0;
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    const int64_t coordinate = indices.integer_at(index * std::ssize(extents) + static_cast<int64_t>(axis));
    if (coordinate < 0 || coordinate >= extents[axis]) {
      fail(ErrorCode::InvalidModel, "the sparse index {} is outside a size of {}", coordinate, extents[axis]);
    }
    position = position * extents[axis] + coordinate;
  }
  return position;
}

Tensor densify(const Tensor& values, const Tensor& indices, const Dims& shape) {
  const bool fits = indices.shape() == Dims{values.size()} || indices.shape() == Dims{values.size(), std::ssize(shape)};
  if (!is_integer(indices.dtype()) || !fits) {
    fail(ErrorCode::InvalidModel, "sparse indices {} do not fit the values {}", indices.describe(), values.describe());
  }
  const size_t width = bits_of(values.dtype()) / 8;
  if (width == 0) fail(ErrorCode::Unsupported, "a sparse tensor of {} is not supported", name_of(values.dtype()));
  Tensor dense = Tensor::zeros(values.dtype(), shape);
  for (int64_t i = 0; i < values.size(); ++i) {
    std::memcpy(dense.data() + dense_position(indices, i, shape) * width, values.data() + i * width, width);
  }
  return dense;
}

Value value_of(const onnx::TensorProto& proto) {
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) fail(ErrorCode::Unsupported, "its data is external");
  return from_inline_data(proto);
}
Value value_of(const onnx::MapProto& proto);
Value value_of(const onnx::OptionalProto& proto);

Value value_of(const onnx::SequenceProto& proto) {
  std::vector<Value> items;
  for (const auto& item : proto.tensor_values()) items.push_back(value_of(item));
  for (const auto& item : proto.sequence_values()) items.push_back(value_of(item));
  for (const auto& item : proto.map_values()) items.push_back(value_of(item));
  for (const auto& item : proto.optional_values()) items.push_back(value_of(item));
  return {ValueKind::Sequence, std::move(items)};
}

Value value_of(const onnx::OptionalProto& proto) {
  std::vector<Value> items;
  if (proto.has_tensor_value()) items = {value_of(proto.tensor_value())};
  if (proto.has_sequence_value()) items = {value_of(proto.sequence_value())};
  if (proto.has_map_value()) items = {value_of(proto.map_value())};
  if (proto.has_optional_value()) items = {value_of(proto.optional_value())};
  return {ValueKind::Optional, std::move(items)};
}

Value value_of(const onnx::MapProto& proto) {
  const Dims shape = {proto.values().tensor_values_size()};
  onnx::TensorProto keys;
  keys.set_data_type(proto.key_type() == onnx::TensorProto::STRING ? proto.key_type() : onnx::TensorProto::INT64);
  keys.add_dims(shape[0]);
  *keys.mutable_string_data() = proto.string_keys();
  *keys.mutable_int64_data() = proto.keys();

  DType dtype = DType::F32;
  std::string bytes;
  std::vector<std::string> strings;
  for (const onnx::TensorProto& item : proto.values().tensor_values()) {
    const Tensor value = value_of(item).tensor;
    if (value.size() != 1) fail(ErrorCode::Unsupported, "a map's values must be single elements");
    dtype = value.dtype();
    if (dtype == DType::String) strings.emplace_back(value.string_at(0));
    bytes.append(reinterpret_cast<const char*>(value.data()), value.byte_size());
  }
  const Tensor values = dtype == DType::String ? Tensor::of_strings(shape, strings)
                                               : from_raw(dtype, shape, std::as_bytes(std::span(bytes)));
  return {ValueKind::Map, {from_inline_data(keys), values}};
}

template <class Proto>
NamedValue read_value(const DataFile& file) {
  Proto proto;
  if (!proto.ParseFromFileDescriptor(file.descriptor())) fail(ErrorCode::InvalidArgument, "it cannot be parsed");
  return {proto.name(), value_of(proto)};
}

}  // namespace

TensorReader::Range TensorReader::range_of(const onnx::TensorProto& proto) {
  Range range;
  for (const onnx::StringStringEntryProto& entry : proto.external_data()) {
    if (entry.key() == "location") range.location = entry.value();
    if (entry.key() == "offset") range.offset = parse_count(entry);
    if (entry.key() == "length") range.length = parse_count(entry);
  }
  return range;
}

ConstantPtr TensorReader::read(const onnx::TensorProto& proto, Residence residence) try {
  if (proto.data_location() != onnx::TensorProto::EXTERNAL) return Constant::of(from_inline_data(proto));
  const DType dtype = dtype_from_code(proto.data_type());
  const Dims shape(proto.dims().begin(), proto.dims().end());
  const Range range = range_of(proto);
  if (dtype == DType::String) fail(ErrorCode::InvalidModel, "strings cannot be raw or external data");
  // Some writers leave a length of 0 to mean none.
  if (range.length > 0) expect_length(dtype, shape, range.length, byte_count(dtype, element_count(shape)), "bytes");

  const std::tuple key(range.location, range.offset, dtype, shape);
  if (const auto known = external_.find(key); known != external_.end()) return known->second;
  JUMAR_ASSERT(!sealed_);
  return external_[key] = read_external(range, dtype, shape, residence);
} catch (const Error& error) {
  // An impossible size is the model's fault here, and not the caller's.
  const ErrorCode code = error.code() == ErrorCode::InvalidArgument ? ErrorCode::InvalidModel : error.code();
  fail(code, "tensor '{}': {}", proto.name(), error.what());
}

ConstantPtr TensorReader::read_external(const Range& range, DType dtype, const Dims& shape, Residence residence) {
  const size_t bytes = byte_count(dtype, element_count(shape));
  const auto expect_within = [&](int64_t size) {
    if (range.offset <= size && std::cmp_less_equal(bytes, size - range.offset)) return;
    fail(ErrorCode::InvalidModel, "it needs {} bytes at offset {}, but '{}' has only {}; the file may be truncated",
         bytes, range.offset, range.location, size);
  };
  if (const auto given = sources_.constants.find(range.location); given != sources_.constants.end()) {
    const Constant& constant = *given->second;
    if (constant.dtype() == dtype && constant.shape() == shape) return given->second;
    fail(ErrorCode::InvalidModel, "it is {}, but its data is {}", describe(dtype, shape),
         describe(constant.dtype(), constant.shape()));
  }
  if (const auto memory = sources_.memory.find(range.location); memory != sources_.memory.end()) {
    refuse_lfs_pointer(memory->second, range.location);
    expect_within(std::ssize(memory->second));
    const auto copy = [from = memory->second.subspan(range.offset)](size_t first, std::span<std::byte> to) {
      std::memcpy(to.data(), from.data() + first, to.size());
    };
    return resident({dtype, shape, copy});
  }

  const std::shared_ptr<const DataFile> file = open(range.location);
  expect_within(file->size());
  const auto read = [file, offset = range.offset](size_t first, std::span<std::byte> to) {
    file->read(offset + static_cast<int64_t>(first), to);
  };
  const bool stays_open = file == sources_.model_file || kept_files_.contains(range.location);
  if (bytes < kReloadBytes || !stays_open || dtype == DType::Bool) return resident({dtype, shape, read});
  return reloadable({dtype, shape, read}, file->path(), residence);
}

std::shared_ptr<const DataFile> TensorReader::open(const std::string& location) {
  if (location == kInsideModel && sources_.model_file) return sources_.model_file;
  if (const auto kept = kept_files_.find(location); kept != kept_files_.end()) return kept->second;
  if (sources_.folder.empty()) {
    fail(ErrorCode::NotFound, "its data is in '{}'; set external_data or external_data_folder in LoadOptions",
         location);
  }
  const std::string model_path = sources_.model_file ? sources_.model_file->path() : "";
  auto file = std::make_shared<const DataFile>(resolve_external_data(location, sources_.folder, model_path));
  if (kept_files_.size() < kMaxKeptFiles) kept_files_.emplace(location, file);
  return file;
}

ConstantPtr TensorReader::read(const onnx::SparseTensorProto& proto) {
  const Tensor values = read(proto.values())->tensor();
  const Dims shape(proto.dims().begin(), proto.dims().end());
  const auto bytes = static_cast<int64_t>(byte_count(values.dtype(), element_count(shape)));
  if (!sealed_) sparse_bytes_ += bytes;
  if (sparse_bytes_ > kMaxSparseBytes) {
    fail(ErrorCode::LimitExceeded, "tensor '{}': sparse tensors fill more than {} bytes once they are dense",
         proto.values().name(), kMaxSparseBytes);
  }
  if (values.size() == 0) return Constant::of(Tensor::zeros(values.dtype(), shape));
  return Constant::of(densify(values, read(proto.indices())->tensor(), shape));
}

void TensorReader::seal() {
  sources_ = {};
  kept_files_.clear();
  sealed_ = true;
}

}  // namespace jumar::frontend

namespace jumar {

NamedValue read_onnx_value(const std::string& path, ValueKind kind) {
  const frontend::DataFile file(path);
  try {
    switch (kind) {
      case ValueKind::Sequence: return frontend::read_value<onnx::SequenceProto>(file);
      case ValueKind::Optional: return frontend::read_value<onnx::OptionalProto>(file);
      case ValueKind::Map: return frontend::read_value<onnx::MapProto>(file);
      default: return frontend::read_value<onnx::TensorProto>(file);
    }
  } catch (const Error& error) {
    fail(ErrorCode::InvalidArgument, "'{}' is not an ONNX value of the expected kind: {}", path, error.what());
  }
}

}  // namespace jumar
