#include "runtime/onnx/load/parse.hpp"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/wire_format_lite.h>
#include <onnx/defs/parser.h>
#include <strings.h>

#include <algorithm>
#include <climits>
#include <filesystem>
#include <optional>

#include "messages/values/fail.hpp"
#include "runtime/onnx/export/write.hpp"
#include "runtime/onnx/load/limits.hpp"

namespace jumar::frontend {
namespace {

namespace io = google::protobuf::io;
using Wire = google::protobuf::internal::WireFormatLite;

/// Smaller fields are left to protobuf.
constexpr int kLargeField = 1024;
constexpr int kReadBlock = 16 << 10;

/// The messages that lie on a path from a model to a tensor.
enum class Message : uint8_t { Model, Function, Graph, Node, Attribute, Tensor };

std::optional<Message> message_in(Message outer, int field) {
  struct Edge {
    Message outer;
    int field;
    Message inner;
  };
  static constexpr Edge kEdges[] = {
      {Message::Model, onnx::ModelProto::kGraphFieldNumber, Message::Graph},
      {Message::Model, onnx::ModelProto::kFunctionsFieldNumber, Message::Function},
      {Message::Function, onnx::FunctionProto::kNodeFieldNumber, Message::Node},
      {Message::Graph, onnx::GraphProto::kNodeFieldNumber, Message::Node},
      {Message::Graph, onnx::GraphProto::kInitializerFieldNumber, Message::Tensor},
      {Message::Node, onnx::NodeProto::kAttributeFieldNumber, Message::Attribute},
      {Message::Attribute, onnx::AttributeProto::kTFieldNumber, Message::Tensor},
      {Message::Attribute, onnx::AttributeProto::kGFieldNumber, Message::Graph},
  };
  for (const Edge& edge : kEdges) {
    if (edge.outer == outer && edge.field == field) return edge.inner;
  }
  return std::nullopt;
}

bool is_list_item(uint32_t attribute_tag) {
  const int field = Wire::GetTagFieldNumber(attribute_tag);
  return field == onnx::AttributeProto::kFloatsFieldNumber || field == onnx::AttributeProto::kIntsFieldNumber ||
         field == onnx::AttributeProto::kStringsFieldNumber;
}

/// Exporters' notes, such as a stack trace for each node, can be most of a graph.
bool is_unused(Message message, int field) {
  if (message == Message::Graph) return field == onnx::GraphProto::kValueInfoFieldNumber;
  return message == Message::Node &&
         (field == onnx::NodeProto::kDocStringFieldNumber || field == onnx::NodeProto::kMetadataPropsFieldNumber);
}

void expect_intact(bool intact) {
  if (!intact) fail(ErrorCode::InvalidModel, "this is not an ONNX model, or it is truncated or damaged");
}

void expect_shallow(int depth) {
  if (depth > kMaxSyntaxDepth) fail(ErrorCode::LimitExceeded, "graphs nest more than {} deep", kMaxNesting);
}

std::string reference_to(int offset, int length) {
  onnx::TensorProto fields;
  set_external_data(fields, "location", std::string(kInsideModel));
  set_external_data(fields, "offset", std::to_string(offset));
  set_external_data(fields, "length", std::to_string(length));
  return fields.SerializeAsString();
}

/// Copies a model in one pass, with references in place of its large raw data.
class Slimmer {
 public:
  explicit Slimmer(io::ZeroCopyInputStream& stream) : input_(&stream) {}

  std::string model(int size) && {
    slim_.reserve(std::min(size, kLikelyBytes));  // what stays untouched takes no memory
    copy_message(Message::Model, size, 0);
    return std::move(slim_);
  }

 private:
  /// A message's length is known only after its fields, so it is padded to the most that protobuf reads.
  static constexpr int kLengthBytes = 5;
  static constexpr int kLikelyBytes = 64 << 20;

  void copy_message(Message message, int end, int depth) {
    expect_shallow(depth);
    std::string reference;
    while (input_.CurrentPosition() < end) {
      const uint32_t tag = input_.ReadTag();
      if (message == Message::Attribute && is_list_item(tag)) {  // a list may have millions, and holds no weight
        put_varint(tag);
        copy_bytes(end - input_.CurrentPosition());
      } else if (Wire::GetTagWireType(tag) == Wire::WIRETYPE_LENGTH_DELIMITED) {
        copy_field(message, tag, end, depth, reference);
      } else {
        copy_number(tag);
      }
    }
    expect_intact(input_.CurrentPosition() == end);
    // Later fields win, so this overrides a `data_location` or `external_data` that the tensor states.
    slim_ += reference;
  }

  void copy_field(Message message, uint32_t tag, int end, int depth, std::string& reference) {
    int length = 0;
    expect_intact(input_.ReadVarintSizeAsInt(&length) && length <= end - input_.CurrentPosition());
    const int field = Wire::GetTagFieldNumber(tag);
    const bool is_weight =
        length >= kLargeField && message == Message::Tensor && field == onnx::TensorProto::kRawDataFieldNumber;
    if (is_weight) reference = reference_to(input_.CurrentPosition(), length);
    if (is_weight || is_unused(message, field)) return expect_intact(input_.Skip(length));
    put_varint(tag);
    const std::optional<Message> inner = length >= kLargeField ? message_in(message, field) : std::nullopt;
    if (!inner) {
      put_varint(length);
      return copy_bytes(length);
    }
    const size_t start = slim_.append(kLengthBytes, '\0').size();
    copy_message(*inner, input_.CurrentPosition() + length, depth + 1);
    for (int i = 0; i < kLengthBytes; ++i) {
      const size_t bits = (slim_.size() - start) >> (7 * i) & 0x7F;
      slim_[start - kLengthBytes + i] = static_cast<char>(i + 1 < kLengthBytes ? bits | 0x80 : bits);
    }
  }

  void copy_number(uint32_t tag) {
    put_varint(tag);
    const Wire::WireType type = Wire::GetTagWireType(tag);
    if (type == Wire::WIRETYPE_FIXED32) return copy_bytes(4);
    if (type == Wire::WIRETYPE_FIXED64) return copy_bytes(8);
    uint64_t value = 0;
    expect_intact(tag != 0 && type == Wire::WIRETYPE_VARINT && input_.ReadVarint64(&value));
    put_varint(value);
  }

  void put_varint(uint64_t value) {
    constexpr int kMaxVarintBytes = 10;
    uint8_t bytes[kMaxVarintBytes];
    slim_.append(reinterpret_cast<char*>(bytes), io::CodedOutputStream::WriteVarint64ToArray(value, bytes) - bytes);
  }

  void copy_bytes(int count) {
    expect_intact(count >= 0);
    slim_.resize(slim_.size() + count);
    expect_intact(input_.ReadRaw(slim_.data() + slim_.size() - count, count));
  }

  io::CodedInputStream input_;
  std::string slim_;
};

void expect_under_2_gib(int64_t size) {
  if (size >= INT_MAX) {
    fail(ErrorCode::LimitExceeded, "an ONNX file holds less than 2 GiB; save the weights as external data");
  }
}

/// A file in ONNX Runtime's own format is a FlatBuffer, whose identifier follows a 32-bit offset.
void refuse_ort_format(io::ZeroCopyInputStream& stream) {
  const void* data = nullptr;
  int size = 0;
  if (!stream.Next(&data, &size)) return;
  const std::string_view start(static_cast<const char*>(data), size);
  if (start.size() >= 8 && start.substr(4, 4) == "ORTM") {
    fail(ErrorCode::Unsupported, "this is in ONNX Runtime's own .ort format; use the original .onnx file");
  }
  stream.BackUp(size);
}

void parse_stream(io::ZeroCopyInputStream& stream, int64_t size, onnx::ModelProto& model) {
  refuse_ort_format(stream);
  expect_under_2_gib(size);
  const std::string slim = Slimmer(stream).model(static_cast<int>(size));
  expect_under_2_gib(std::ssize(slim));
  io::CodedInputStream slim_input(reinterpret_cast<const uint8_t*>(slim.data()), static_cast<int>(slim.size()));
  slim_input.SetRecursionLimit(kMaxSyntaxDepth);
  expect_intact(model.ParseFromCodedStream(&slim_input) && model.has_graph());
}

/// libonnx's parser recurses once for each bracket.
void check_bracket_depth(std::string_view text) {
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '#') {
      i = std::min(text.find('\n', i), text.size());
    } else if (text[i] == '"') {
      for (++i; i < text.size() && text[i] != '"'; ++i) i += text[i] == '\\';
    } else if (text[i] == '(' || text[i] == '{') {
      expect_shallow(++depth);
    } else if (text[i] == ')' || text[i] == '}') {
      --depth;
    }
  }
}

}  // namespace

void parse_model(const DataFile& file, onnx::ModelProto& model) {
  if (strcasecmp(std::filesystem::path(file.path()).extension().c_str(), ".onnxtxt") == 0) {
    expect_under_2_gib(file.size());
    std::string text(file.size(), ' ');
    file.read(0, std::as_writable_bytes(std::span(text)));
    return parse_model(std::string_view(text), model);
  }
  io::FileInputStream stream(file.descriptor(), kReadBlock);
  parse_stream(stream, file.size(), model);
}

void parse_model(std::span<const std::byte> bytes, onnx::ModelProto& model) {
  refuse_lfs_pointer(bytes, "the model");
  io::ArrayInputStream stream(bytes.data(), static_cast<int>(std::min<size_t>(bytes.size(), INT_MAX)));
  parse_stream(stream, static_cast<int64_t>(bytes.size()), model);
}

void parse_model(std::string_view text, onnx::ModelProto& model) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  // libonnx's parser would stop at a zero byte, and take what came before for the whole.
  if (text.find('\0') != text.npos) fail(ErrorCode::InvalidModel, "this is not ONNX text in UTF-8: it has a zero byte");
  check_bracket_depth(text);
  std::string problem;
  try {
    const onnx::Common::Status status = onnx::OnnxParser::Parse(model, std::string(text).c_str());
    if (status.IsOK()) return;
    problem = status.ErrorMessage();
  } catch (const std::logic_error&) {
    problem = "a number is malformed, or out of range for its type";
  }
  fail(ErrorCode::InvalidModel, "this is not ONNX text: {}", problem);
}

}  // namespace jumar::frontend
