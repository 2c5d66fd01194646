#include "actors/core/message.hpp"

#include <algorithm>

#include <flatbuffers/minireflect.h>

namespace jumar::actors {
namespace {

fb::FailureFields failure_of(const Error& error) {
  return {.code = static_cast<uint8_t>(error.code()), .text = error.what()};
}

const flatbuffers::TypeTable& fields_of(fb::Body kind) {
  const flatbuffers::TypeTable* bodies = fb::BodyTypeTable();
  return *bodies->type_refs[bodies->type_codes[static_cast<int>(kind)].sequence_ref]();
}

/// FlatBuffers' verifier accepts a union that has a value but no type, and nothing can read such a value.
bool has_untyped_union(const fb::Envelope& envelope) {
  const flatbuffers::TypeTable& fields = fields_of(envelope.body_type());
  const auto* body = static_cast<const flatbuffers::Table*>(envelope.body());
  for (size_t i = 0; i < fields.num_elems; ++i) {
    if (fields.type_codes[i].base_type != flatbuffers::ET_UTYPE) continue;
    const bool has_type = body->GetField<uint8_t>(flatbuffers::FieldIndexToOffset(i), 0) != 0;
    if (!has_type && body->CheckField(flatbuffers::FieldIndexToOffset(i + 1))) return true;
  }
  return false;
}

}  // namespace

// These are defined here so that the code for every payload type is compiled only once.
Message::Message() = default;
Message::Message(Message&& other) noexcept = default;
Message& Message::operator=(Message&& other) noexcept = default;
Message::~Message() = default;

// Each request builds four messages, and the builder is much quicker once it is inlined.
[[gnu::flatten]] Message::Message(flatbuffers::FlatBufferBuilder& builder, fb::Body kind,
                                  flatbuffers::Offset<void> body, bool is_question)
    : kind_(kind), is_question_(is_question) {
  builder.DedupVtables(false);
  builder.Finish(fb::CreateEnvelope(builder, kind, body));
  const uint8_t* data = builder.GetBufferPointer();
  const uint32_t size = builder.GetSize();
  if (size <= small_.size()) {
    std::copy_n(data, size, small_.data());
    small_size_ = size;
  } else {
    large_.assign(data, data + size);
  }
}

Message Message::parse(std::string_view bytes, Values values) {
  Message message;
  message.large_.assign(bytes.begin(), bytes.end());
  if (message.verify()) message.kind_ = fb::GetEnvelope(message.large_.data())->body_type();
  const bool is_known_kind = message.kind_ != fb::Body::NONE && message.kind_ <= fb::Body::MAX;
  if (!is_known_kind || has_untyped_union(*fb::GetEnvelope(message.large_.data()))) {
    fail(ErrorCode::InvalidArgument, "it sent a malformed message");
  }
  message.payload_ = std::move(values);
  return message;
}

Values Message::take_values() {
  Values* values = std::get_if<Values>(&payload_);
  if (values == nullptr) return {};
  return std::move(*values);
}

void Message::rewrite(std::string_view bytes) {
  Message replacement = parse(bytes);
  JUMAR_ASSERT(replacement.kind_ == kind_);
  large_ = std::move(replacement.large_);
}

bool Message::verify() const {
  flatbuffers::Verifier verifier(bytes().data(), bytes().size());
  return fb::VerifyEnvelopeBuffer(verifier);
}

std::string Message::describe() const {
  flatbuffers::ToStringVisitor text(" ");
  const auto* body = static_cast<const uint8_t*>(fb::GetEnvelope(bytes().data())->body());
  flatbuffers::IterateObject(body, &fields_of(kind_), &text);
  return std::string(fb::EnumNameBody(kind_)) + " " + text.s;
}

fb::OutcomeUnion outcome_of(const std::optional<Error>& error) {
  fb::OutcomeUnion outcome;
  if (error) outcome.Set(failure_of(*error));
  return outcome;
}

std::optional<Error> error_of(const fb::Failure* failure) {
  if (failure == nullptr) return std::nullopt;
  // Another node may send any number as the code.
  const ErrorCode code = std::min(static_cast<ErrorCode>(failure->code()), ErrorCode::Internal);
  return Error(code, failure->text()->str());
}

Message done_message(uint64_t request, const std::optional<Error>& error, RequestResults results) {
  fb::DoneFields done;
  done.request = request;
  if (error) done.failure = std::make_unique<fb::FailureFields>(failure_of(*error));
  return Message::of<fb::Done>(done, std::move(results));
}

Error error_for(fb::StopReason reason) {
  switch (reason) {
    case fb::StopReason::DeadlineExceeded: return {ErrorCode::DeadlineExceeded, "the request's deadline passed"};
    case fb::StopReason::StreamFailed:
      return {ErrorCode::DeviceFault, "the host's work before it on its stream failed"};
    default: return {ErrorCode::Cancelled, "the request was cancelled"};
  }
}

}  // namespace jumar::actors
