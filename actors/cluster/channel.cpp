#include "actors/cluster/channel.hpp"

#include <algorithm>
#include <cstring>

// A frame holds records. Each is two 32-bit lengths, a message, and a payload. A parcel is a Layout and Chunks, if it
// has values, then its own message.

namespace jumar::actors {
namespace {

constexpr size_t kChunkBytes = 256 << 10;
constexpr size_t kWindowBytes = 4 << 20;
constexpr size_t kMaxMessageBytes = 1 << 20;
constexpr uint64_t kMaxParcelBytes = uint64_t{16} << 30;
constexpr int kMaxNesting = 8;
static_assert(kMaxMessageBytes + 3 * kChunkBytes <= kMaxFrameBytes);

struct RecordHeader {
  uint32_t message_bytes;
  uint32_t payload_bytes;
};

void require(bool holds, const char* what) {
  if (!holds) fail(ErrorCode::InvalidArgument, "it broke the protocol: {}", what);
}

void flatten(const Value& value, int depth, std::vector<const Value*>& parts) {
  if (depth > kMaxNesting)
    fail(ErrorCode::LimitExceeded, "values that go between nodes nest at most {} deep", kMaxNesting);
  parts.push_back(&value);
  for (const Value& item : value.items) flatten(item, depth + 1, parts);
}

Dims dims_of(const fb::Part& part) { return {part.dims()->begin(), part.dims()->end()}; }

}  // namespace

void Channel::send(Parcel parcel) {
  Outgoing next{.message = std::move(parcel.message)};
  std::vector<const Value*> parts;
  for (const Value& value : parcel.values) flatten(value, 0, parts);
  uint64_t total = 0;
  const auto write_parts = [&](flatbuffers::FlatBufferBuilder& builder) {
    std::vector<flatbuffers::Offset<fb::Part>> written;
    for (const Value* part : parts) {
      const Tensor& tensor = part->tensor;
      const size_t bytes = part->kind == ValueKind::Tensor ? tensor.byte_size() : 0;
      written.push_back(fb::CreatePartDirect(builder, static_cast<uint8_t>(part->kind), part->items.size(),
                                             static_cast<uint8_t>(tensor.dtype()), &tensor.shape(), bytes));
      if (bytes > 0) next.pieces.push_back({tensor});
      total += bytes;
    }
    return builder.CreateVector(written);
  };
  if (!parts.empty()) next.layout = Message::of<fb::Layout>(write_parts);
  if (total > kMaxParcelBytes || next.message.bytes().size() > kMaxMessageBytes ||
      (next.layout && next.layout->bytes().size() > kMaxMessageBytes)) {
    fail(ErrorCode::LimitExceeded, "{} tensors of {} bytes are past what one message between nodes may carry",
         parts.size(), total);
  }
  outgoing_.push_back(std::move(next));
  flush();
}

void Channel::flush() {
  while (!outgoing_.empty()) {
    Outgoing& next = outgoing_.front();
    if (next.layout) append(*std::exchange(next.layout, std::nullopt));
    if (next.pieces.empty()) {
      append(next.message);
      outgoing_.pop_front();
      continue;
    }
    Piece& piece = next.pieces.front();
    const size_t bytes = std::min(piece.tensor.byte_size() - piece.done, kChunkBytes);
    if (unacknowledged_ + bytes > kWindowBytes) break;
    append(Message::of<fb::Chunk>(), {piece.tensor.data() + piece.done, bytes});
    unacknowledged_ += bytes;
    piece.done += bytes;
    if (piece.done == piece.tensor.byte_size()) next.pieces.pop_front();
  }
  if (!frame_.empty()) link_.send(connection_, std::exchange(frame_, {}));
}

void Channel::append(const Message& message, std::span<const std::byte> payload) {
  const RecordHeader header{static_cast<uint32_t>(message.bytes().size()), static_cast<uint32_t>(payload.size())};
  frame_.append(reinterpret_cast<const char*>(&header), sizeof header);
  frame_.append(reinterpret_cast<const char*>(message.bytes().data()), header.message_bytes);
  frame_.append(reinterpret_cast<const char*>(payload.data()), payload.size());
  if (frame_.size() >= kChunkBytes) link_.send(connection_, std::exchange(frame_, {}));
}

std::vector<Parcel> Channel::receive(std::string_view frame) {
  const auto take = [&](size_t bytes) {
    require(bytes <= frame.size(), "a record is cut short");
    const std::string_view taken = frame.substr(0, bytes);
    frame.remove_prefix(bytes);
    return taken;
  };
  std::vector<Parcel> parcels;
  while (!frame.empty()) {
    RecordHeader header{};
    std::memcpy(&header, take(sizeof header).data(), sizeof header);
    Message message = Message::parse(take(header.message_bytes));
    const std::string_view payload = take(header.payload_bytes);
    switch (message.kind()) {
      case fb::Body::Layout: expect(message); break;
      case fb::Body::Chunk: fill(payload); break;
      case fb::Body::Credit:
        require(message.body<fb::Credit>().bytes() <= unacknowledged_, "a credit that was not due");
        unacknowledged_ -= message.body<fb::Credit>().bytes();
        break;
      default: parcels.push_back({std::move(message), assemble()});
    }
  }
  if (owed_ >= kWindowBytes / 4) append(Message::of<fb::Credit>(std::exchange(owed_, 0)));
  flush();
  return parcels;
}

void Channel::expect(const Message& layout) {
  require(!layout_, "two layouts for one message");
  layout_ = layout;
  uint64_t total = 0;
  for (const fb::Part* part : *layout.body<fb::Layout>().parts()) {
    require(part->bytes() <= kMaxParcelBytes - total, "a message past the size limit");
    total += part->bytes();
    if (part->bytes() > 0) incoming_.push_back({Tensor(DType::U8, {static_cast<int64_t>(part->bytes())})});
  }
}

void Channel::fill(std::string_view payload) {
  require(next_piece_ < incoming_.size(), "a chunk of nothing");
  Piece& piece = incoming_[next_piece_];
  require(payload.size() <= piece.tensor.byte_size() - piece.done, "a chunk past its tensor's end");
  piece.done += payload.copy(reinterpret_cast<char*>(piece.tensor.data()) + piece.done, payload.size());
  owed_ += payload.size();
  if (piece.done == piece.tensor.byte_size()) ++next_piece_;
}

std::vector<Value> Channel::assemble() {
  require(std::exchange(next_piece_, 0) == incoming_.size(), "a message ahead of its bytes");
  if (!layout_) return {};
  const Message layout = *std::exchange(layout_, std::nullopt);
  const std::vector<Piece> pieces = std::exchange(incoming_, {});
  const auto& parts = *layout.body<fb::Layout>().parts();
  size_t next_part = 0;
  auto piece = pieces.begin();
  const auto read_value = [&](const auto& read_item, int depth) -> Value {
    require(next_part < parts.size() && depth <= kMaxNesting, "a value's items are missing or too deep");
    const fb::Part& part = *parts[next_part++];
    const Tensor bytes = part.bytes() > 0 ? (piece++)->tensor : Tensor();
    require(part.kind() <= static_cast<uint8_t>(ValueKind::Map), "an unknown kind of value");
    Value value(static_cast<ValueKind>(part.kind()), {});
    for (uint32_t item = 0; item < part.items(); ++item) value.items.push_back(read_item(read_item, depth + 1));
    if (value.kind != ValueKind::Tensor) return value;
    const auto dtype = static_cast<DType>(part.dtype());
    if (dtype == DType::String && part.bytes() > 0)
      return Tensor::copy_of(dtype, dims_of(part), {bytes.data(), bytes.byte_size()});
    const Tensor tensor(dtype, dims_of(part), bytes.storage());
    require(tensor.size() == 0 || (bits_of(dtype) > 0 && tensor.byte_size() == part.bytes()),
            "a tensor whose bytes do not fit its shape");
    return tensor.size() == 0 ? Tensor(dtype, dims_of(part)) : tensor;
  };
  std::vector<Value> values;
  while (next_part < parts.size()) values.push_back(read_value(read_value, 0));
  return values;
}

}  // namespace jumar::actors
