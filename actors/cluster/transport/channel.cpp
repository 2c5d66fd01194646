#include "actors/cluster/transport/channel.hpp"

#include <algorithm>
#include <cstring>

// A frame holds records. Each record is two 32-bit lengths, a message, and the bytes of a chunk if it is a Chunk. A
// message with values is sent as Layouts, then Chunks, and then the message itself.

namespace jumar::actors {
namespace {

constexpr size_t kChunkBytes = 256 << 10;
constexpr size_t kWindowBytes = 4 << 20;
constexpr size_t kMaxMessageBytes = 1 << 20;
static_assert(kMaxMessageBytes + 3 * kChunkBytes <= kMaxFrameBytes);

/// Even at the highest rank, a Layout of this many parts is within kMaxMessageBytes.
constexpr size_t kPartsPerLayout = 2048;
constexpr size_t kMaxParts = size_t{1} << 24;
constexpr int kMaxNesting = 8;

struct RecordHeader {
  uint32_t message_bytes;
  uint32_t chunk_bytes;
};

void require(bool holds, const char* what) {
  if (!holds) fail(ErrorCode::InvalidArgument, "it broke the protocol: {}", what);
}

void flatten(const Value& value, int depth, std::vector<const Value*>& parts) {
  if (depth > kMaxNesting) {
    fail(ErrorCode::LimitExceeded, "values that go between nodes nest at most {} deep", kMaxNesting);
  }
  parts.push_back(&value);
  for (const Value& item : value.items) flatten(item, depth + 1, parts);
}

size_t bytes_of_part(const Value& part) { return part.kind == ValueKind::Tensor ? part.tensor.byte_size() : 0; }

Tensor tensor_of(const fb::PartFields& part, const Tensor& bytes) {
  const auto dtype = static_cast<DType>(part.dtype);
  if (dtype == DType::String && part.bytes > 0) {
    return Tensor::copy_of(dtype, part.dims, {bytes.data(), bytes.byte_size()});
  }
  Tensor tensor(dtype, part.dims, bytes.storage());
  if (tensor.size() == 0) return {dtype, part.dims};
  require(bits_of(dtype) > 0 && tensor.byte_size() == part.bytes, "a tensor whose bytes do not fit its shape");
  return tensor;
}

/// Reads the value that starts at the part `next`, and moves `next` past it.
Value read_value(const std::vector<fb::PartFields>& parts, const std::vector<Tensor>& bytes, size_t& next, int depth) {
  require(next < parts.size() && depth <= kMaxNesting, "a value's items are missing or too deep");
  const size_t index = next++;
  const fb::PartFields& part = parts[index];
  require(part.kind <= static_cast<uint8_t>(ValueKind::Map), "an unknown kind of value");
  Value value(static_cast<ValueKind>(part.kind), {});
  for (uint32_t item = 0; item < part.items; ++item) value.items.push_back(read_value(parts, bytes, next, depth + 1));
  if (value.kind == ValueKind::Tensor) return tensor_of(part, bytes[index]);
  return value;
}

}  // namespace

// ---- Sending

void Channel::send(Message message) {
  Values values = message.take_values();
  Outgoing next{std::move(message), std::move(values)};
  for (const Value& value : next.values) flatten(value, 0, next.parts);
  uint64_t total = 0;
  for (const Value* part : next.parts) total += bytes_of_part(*part);
  if (total > kMaxPayloadBytes || next.parts.size() > kMaxParts || next.message.bytes().size() > kMaxMessageBytes) {
    fail(ErrorCode::LimitExceeded, "{} tensors of {} bytes are past what one message between nodes may carry",
         next.parts.size(), total);
  }
  outgoing_.push_back(std::move(next));
  flush();
}

void Channel::withdraw(const std::function<bool(const Message&)>& unwanted) {
  if (outgoing_.empty()) return;
  const Outgoing& first = outgoing_.front();
  if (first.parts_described > 0 && unwanted(first.message)) append(Message::of<fb::Discard>());
  outgoing_.remove_if([&](const Outgoing& outgoing) { return unwanted(outgoing.message); });
  flush();
}

void Channel::flush() {
  while (!outgoing_.empty() && send_layouts(outgoing_.front()) && send_chunks(outgoing_.front())) {
    append(outgoing_.front().message);
    outgoing_.pop_front();
  }
  if (!frame_.empty()) link_.send(connection_, std::exchange(frame_, {}));
}

/// This and send_chunks() return false if they must wait for credit.
bool Channel::send_layouts(Outgoing& outgoing) {
  while (outgoing.parts_described < outgoing.parts.size()) {
    const size_t count = std::min(kPartsPerLayout, outgoing.parts.size() - outgoing.parts_described);
    fb::LayoutFields layout;
    for (const Value* part : std::span(outgoing.parts).subspan(outgoing.parts_described, count)) {
      layout.parts.push_back({.kind = static_cast<uint8_t>(part->kind),
                              .items = static_cast<uint32_t>(part->items.size()),
                              .dtype = static_cast<uint8_t>(part->tensor.dtype()),
                              .dims = part->tensor.shape(),
                              .bytes = bytes_of_part(*part)});
    }
    const Message message = Message::of<fb::Layout>(layout);
    if (!take_credit(message.bytes().size())) return false;
    append(message);
    outgoing.parts_described += count;
  }
  return true;
}

bool Channel::send_chunks(Outgoing& outgoing) {
  while (outgoing.parts_sent < outgoing.parts.size()) {
    const Value& part = *outgoing.parts[outgoing.parts_sent];
    const size_t bytes = std::min(bytes_of_part(part) - outgoing.bytes_sent, kChunkBytes);
    if (bytes == 0) {
      ++outgoing.parts_sent;
      outgoing.bytes_sent = 0;
      continue;
    }
    if (!take_credit(bytes)) return false;
    append(Message::of<fb::Chunk>(), {part.tensor.data() + outgoing.bytes_sent, bytes});
    outgoing.bytes_sent += bytes;
  }
  return true;
}

bool Channel::take_credit(size_t bytes) {
  if (unacknowledged_bytes_ + bytes > kWindowBytes) return false;
  unacknowledged_bytes_ += bytes;
  return true;
}

void Channel::append(const Message& message, std::span<const std::byte> chunk) {
  const RecordHeader header{static_cast<uint32_t>(message.bytes().size()), static_cast<uint32_t>(chunk.size())};
  frame_.append(reinterpret_cast<const char*>(&header), sizeof header);
  frame_.append(message.text_view());
  frame_.append(reinterpret_cast<const char*>(chunk.data()), chunk.size());
  if (frame_.size() >= kChunkBytes) link_.send(connection_, std::exchange(frame_, {}));
}

// ---- Receiving

std::vector<Received> Channel::receive(std::string_view frame) {
  const auto take = [&](size_t bytes) {
    require(bytes <= frame.size(), "a record is cut short");
    const std::string_view taken = frame.substr(0, bytes);
    frame.remove_prefix(bytes);
    return taken;
  };
  std::vector<Received> received;
  while (!frame.empty()) {
    RecordHeader header{};
    std::memcpy(&header, take(sizeof header).data(), sizeof header);
    const Message message = Message::parse(take(header.message_bytes));
    const std::string_view chunk = take(header.chunk_bytes);
    switch (message.kind()) {
      case fb::Body::Layout:
        owed_credit_ += header.message_bytes;
        take_layout(message.body<fb::Layout>());
        break;
      case fb::Body::Chunk:
        owed_credit_ += chunk.size();
        take_chunk(chunk);
        break;
      case fb::Body::Discard: incoming_ = {}; break;
      case fb::Body::Credit:
        require(message.body<fb::Credit>().bytes() <= unacknowledged_bytes_, "a credit that was not due");
        unacknowledged_bytes_ -= message.body<fb::Credit>().bytes();
        break;
      default: received.push_back(complete(message.text_view()));
    }
  }
  if (owed_credit_ >= kWindowBytes / 4) {
    append(Message::of<fb::Credit>({.bytes = owed_credit_}));
    owed_credit_ = 0;
  }
  flush();
  return received;
}

void Channel::take_layout(const fb::Layout& layout) {
  const size_t first = incoming_.parts.size();
  require(layout.parts()->size() <= kMaxParts - first, "a message with too many parts");
  for (const fb::Part* part : *layout.parts()) {
    require(part->bytes() <= kMaxPayloadBytes - incoming_.total_bytes, "a message past the size limit");
    incoming_.total_bytes += part->bytes();
    part->UnPackTo(&incoming_.parts.emplace_back());
  }
  skip_filled_parts();
  if (incoming_.no_room) return;

  // Running out of memory is no reason to drop the connection. The chunks are read and thrown away instead.
  try {
    if (incoming_.total_bytes > max_payload_bytes_) throw std::bad_alloc();
    for (const fb::PartFields& part : std::span(incoming_.parts).subspan(first)) {
      incoming_.bytes.push_back(part.bytes > 0 ? Tensor(DType::U8, {static_cast<int64_t>(part.bytes)}) : Tensor());
    }
  } catch (const std::exception&) {
    incoming_.bytes.clear();
    incoming_.no_room.emplace(ErrorCode::ResourceExhausted, "its memory has no room for the " +
                                                                std::to_string(incoming_.total_bytes) +
                                                                " bytes of tensors that were sent to it");
  }
}

void Channel::take_chunk(std::string_view chunk) {
  require(incoming_.parts_filled < incoming_.parts.size(), "a chunk of nothing");
  const uint64_t bytes_left = incoming_.parts[incoming_.parts_filled].bytes - incoming_.bytes_filled;
  require(chunk.size() <= bytes_left, "a chunk past its tensor's end");
  if (!incoming_.no_room) {
    std::memcpy(incoming_.bytes[incoming_.parts_filled].data() + incoming_.bytes_filled, chunk.data(), chunk.size());
  }
  incoming_.bytes_filled += chunk.size();
  skip_filled_parts();
}

void Channel::skip_filled_parts() {
  while (incoming_.parts_filled < incoming_.parts.size() &&
         incoming_.bytes_filled == incoming_.parts[incoming_.parts_filled].bytes) {
    ++incoming_.parts_filled;
    incoming_.bytes_filled = 0;
  }
}

Received Channel::complete(std::string_view message) {
  const Incoming payload = std::exchange(incoming_, {});
  require(payload.parts_filled == payload.parts.size(), "a message ahead of its bytes");
  Values values;
  size_t next = 0;
  while (!payload.no_room && next < payload.parts.size()) {
    values.push_back(read_value(payload.parts, payload.bytes, next, 0));
  }
  return {Message::parse(message, std::move(values)), payload.no_room};
}

}  // namespace jumar::actors
