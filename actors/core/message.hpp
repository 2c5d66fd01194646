#pragma once

#include <any>
#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <typeinfo>
#include <vector>

#include "messages/protocol_generated.h"
#include "messages/values/fail.hpp"

namespace jumar::actors {

class Mailbox;
/// Null stands for the host.
using Address = std::shared_ptr<Mailbox>;

/// The answer that a host's thread waits for. Only the first counts, and a Reply dropped without one gives NotFound.
class Reply {
 public:
  virtual ~Reply() = default;
  virtual void give(std::any value = {}) = 0;
  virtual void refuse(const Error& error) = 0;
};
using ReplyPtr = std::shared_ptr<Reply>;

/// A FlatBuffer of messages/schema/protocol.fbs, and the one object that travels beside it by reference.
class Message {
 public:
  /// `fields` are in the schema's order. A Failure is given as an Error or an optional one, and a list of tables as a
  /// function that writes it.
  template <class Body, class... Fields>
  static Message of(const Fields&... fields) {
    Scratch scratch;
    flatbuffers::FlatBufferBuilder builder(Scratch::kBytes, &scratch);
    const auto body = Body::Traits::Create(builder, field(builder, fields)...);
    return {builder, fb::BodyTraits<Body>::enum_value, body.Union()};
  }

  /// Of bytes from another node. Throws unless they verify.
  static Message parse(std::string_view bytes);

  template <class T>
  Message&& with(std::shared_ptr<T> cargo) && {
    cargo_ = std::move(cargo);
    cargo_type_ = &typeid(T);
    return std::move(*this);
  }

  std::span<const uint8_t> bytes() const { return large_.empty() ? std::span(small_.data(), size_) : large_; }
  fb::Body kind() const { return envelope().body_type(); }
  template <class Body>
  const Body& body() const {
    JUMAR_ASSERT(kind() == fb::BodyTraits<Body>::enum_value);
    return *static_cast<const Body*>(envelope().body());
  }
  template <class T>
  std::shared_ptr<T> cargo() const {
    JUMAR_ASSERT(cargo_ && *cargo_type_ == typeid(T));
    return std::const_pointer_cast<T>(std::static_pointer_cast<const T>(cargo_));
  }

  bool verify() const;
  /// Such as "Launch { launch: 3, stream: 1 }". Fields that are 0 are left out.
  std::string describe() const;

  Address sender;
  ReplyPtr reply;

 private:
  /// Lets a builder work on the stack.
  class Scratch final : public flatbuffers::Allocator {
   public:
    static constexpr size_t kBytes = 256;
    uint8_t* allocate(size_t size) override { return size <= kBytes ? bytes_.data() : new uint8_t[size]; }
    void deallocate(uint8_t* data, size_t) override {
      if (data != bytes_.data()) delete[] data;
    }

   private:
    alignas(8) std::array<uint8_t, kBytes> bytes_;
  };
  using Builder = flatbuffers::FlatBufferBuilder;

  Message() = default;
  Message(Builder& builder, fb::Body kind, flatbuffers::Offset<void> body);
  const fb::Envelope& envelope() const { return *fb::GetEnvelope(bytes().data()); }

  template <class T>
    requires std::is_scalar_v<T>
  static T field(Builder&, T value) {
    return value;
  }
  template <std::invocable<Builder&> Write>
  static auto field(Builder& builder, const Write& write) {
    return write(builder);
  }
  static flatbuffers::Offset<flatbuffers::String> field(Builder& builder, const std::string& text);
  static flatbuffers::Offset<flatbuffers::Vector<int64_t>> field(Builder& builder, const std::vector<int64_t>& values);
  static flatbuffers::Offset<fb::Failure> field(Builder& builder, const std::optional<Error>& error);

  alignas(8) std::array<uint8_t, 112> small_;
  size_t size_ = 0;
  std::vector<uint8_t> large_;
  std::shared_ptr<const void> cargo_;
  const std::type_info* cargo_type_ = nullptr;
};

std::optional<Error> error_of(const fb::Failure* failure);

}  // namespace jumar::actors
