#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "actors/core/payloads.hpp"
#include "messages/values/fail.hpp"

namespace jumar::actors {

/// A FlatBuffer of messages/schema/, and the payload that travels beside it. A small one allocates nothing.
///
///   Message message = Message::of<fb::Launch>({.launch = 3, .stream = 1}, operands);
///   message.body<fb::Launch>().stream();
///   message.payload<fb::Launch>().launch;
class Message {
 public:
  template <HasNoPayload Body>
  static Message of(const Fields<Body>& fields = {}) {
    return of<Body>(fields, NoPayload());
  }

  template <class Body>
  static Message of(const Fields<Body>& fields, PayloadOf<Body> payload) {
    StackAllocator memory;
    flatbuffers::FlatBufferBuilder builder(StackAllocator::kBytes, &memory);
    const flatbuffers::Offset<Body> body = Body::Pack(builder, &fields);
    Message message(builder, fb::BodyTraits<Body>::enum_value, body.Union(), IsQuestion<Body>);
    if constexpr (!HasNoPayload<Body>) message.payload_.template emplace<PayloadOf<Body>>(std::move(payload));
    return message;
  }

  /// Reads a message from another node, whose payload can only be values. Throws if the bytes are malformed.
  static Message parse(std::string_view bytes, Values values = {});

  Message(Message&& other) noexcept;
  Message& operator=(Message&& other) noexcept;
  ~Message();

  fb::Body kind() const { return kind_; }
  bool is_question() const { return is_question_; }

  template <class Body>
  const Body& body() const {
    JUMAR_ASSERT(kind_ == fb::BodyTraits<Body>::enum_value);
    return *static_cast<const Body*>(fb::GetEnvelope(bytes().data())->body());
  }

  /// A copy of the fields, to keep or to send on.
  template <class Body>
  Fields<Body> fields() const {
    Fields<Body> copy;
    body<Body>().UnPackTo(&copy);
    return copy;
  }

  /// The receiver may move it away.
  template <class Body>
  PayloadOf<Body>& payload() {
    JUMAR_ASSERT(kind_ == fb::BodyTraits<Body>::enum_value);
    return std::get<PayloadOf<Body>>(payload_);
  }

  /// Moves the payload out if it is values, as between nodes. Any other payload gives none.
  Values take_values();

  std::span<const uint8_t> bytes() const {
    if (!large_.empty()) return large_;
    return {small_.data(), small_size_};
  }
  std::string_view text_view() const { return {reinterpret_cast<const char*>(bytes().data()), bytes().size()}; }
  /// Replaces the FlatBuffer by another of the same kind, and keeps the payload. Tests change messages with it.
  void rewrite(std::string_view bytes);

  bool verify() const;
  /// Such as "Launch { launch: 3, stream: 1 }". Fields that are 0 are left out.
  std::string describe() const;

  Address sender;

 private:
  /// Lets a builder work on the stack, until it needs more room.
  class StackAllocator final : public flatbuffers::Allocator {
   public:
    static constexpr size_t kBytes = 256;

    uint8_t* allocate(size_t size) override { return size <= kBytes ? bytes_.data() : new uint8_t[size]; }
    void deallocate(uint8_t* data, size_t /*size*/) override {
      if (data != bytes_.data()) delete[] data;
    }

   private:
    alignas(8) std::array<uint8_t, kBytes> bytes_;
  };

  /// Enough for a Run with every field set.
  static constexpr size_t kSmallBytes = 128;

  Message();
  Message(flatbuffers::FlatBufferBuilder& builder, fb::Body kind, flatbuffers::Offset<void> body, bool is_question);

  alignas(8) std::array<uint8_t, kSmallBytes> small_;
  uint32_t small_size_ = 0;
  fb::Body kind_ = fb::Body::NONE;
  bool is_question_ = false;
  std::vector<uint8_t> large_;
  AnyPayload payload_;
};

// Between errors and the schema's Failure and Outcome.

fb::OutcomeUnion outcome_of(const std::optional<Error>& error);
std::optional<Error> error_of(const fb::Failure* failure);
/// The error in a message's `outcome`, if it has one.
template <class Body>
std::optional<Error> error_in(const Body& body) {
  return error_of(body.outcome_as_Failure());
}

Message done_message(uint64_t request, const std::optional<Error>& error, RequestResults results = {});
/// The error that a request ends with after a Cancel.
Error error_for(fb::StopReason reason);

}  // namespace jumar::actors
