#include "actors/core/message.hpp"

#include <algorithm>

#include <flatbuffers/minireflect.h>

namespace jumar::actors {

Message::Message(Builder& builder, fb::Body kind, flatbuffers::Offset<void> body) {
  builder.Finish(fb::CreateEnvelope(builder, kind, body));
  const uint8_t* data = builder.GetBufferPointer();
  size_ = builder.GetSize();
  if (size_ <= small_.size()) {
    std::copy_n(data, size_, small_.data());
  } else {
    large_.assign(data, data + size_);
  }
}

flatbuffers::Offset<flatbuffers::String> Message::field(Builder& builder, const std::string& text) {
  return builder.CreateString(text);
}

flatbuffers::Offset<flatbuffers::Vector<int64_t>> Message::field(Builder& builder, const std::vector<int64_t>& values) {
  return builder.CreateVector(values);
}

flatbuffers::Offset<fb::Failure> Message::field(Builder& builder, const std::optional<Error>& error) {
  if (!error) return 0;
  return fb::CreateFailureDirect(builder, static_cast<uint8_t>(error->code()), error->what());
}

Message Message::parse(std::string_view bytes) {
  Message message;
  message.large_.assign(bytes.begin(), bytes.end());
  if (!message.verify() || message.kind() == fb::Body::NONE || message.kind() > fb::Body::MAX) {
    fail(ErrorCode::InvalidArgument, "it sent a malformed message");
  }
  return message;
}

bool Message::verify() const {
  flatbuffers::Verifier verifier(bytes().data(), bytes().size());
  return fb::VerifyEnvelopeBuffer(verifier);
}

std::string Message::describe() const {
  const flatbuffers::TypeTable* bodies = fb::BodyTypeTable();
  const flatbuffers::TypeTable* table = bodies->type_refs[bodies->type_codes[static_cast<int>(kind())].sequence_ref]();
  flatbuffers::ToStringVisitor text(" ");
  flatbuffers::IterateObject(static_cast<const uint8_t*>(envelope().body()), table, &text);
  return std::string(fb::EnumNameBody(kind())) + " " + text.s;
}

std::optional<Error> error_of(const fb::Failure* failure) {
  if (!failure) return std::nullopt;
  return Error(std::min(static_cast<ErrorCode>(failure->code()), ErrorCode::Internal), failure->text()->str());
}

}  // namespace jumar::actors
