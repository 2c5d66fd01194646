#pragma once

#include <deque>

#include <jumar/tensor.hpp>

#include "actors/cluster/link.hpp"

namespace jumar::actors {

/// A message with the values that travel beside it.
struct Parcel {
  Message message;
  std::vector<Value> values;
};

/// Parcels over one connection, in order. Their tensors' bytes go in chunks, each under credit from the receiver, so
/// that neither end buffers more than a few megabytes of them twice.
class Channel {
 public:
  Channel(Link& link, Connection connection) : link_(link), connection_(connection) {}

  /// Shares the tensors until they are sent. Throws ErrorCode::LimitExceeded for a parcel that a peer would refuse.
  void send(Parcel parcel);
  /// The parcels that `frame` completes. Throws if it breaks the protocol.
  std::vector<Parcel> receive(std::string_view frame);

 private:
  /// A tensor's bytes on their way.
  struct Piece {
    Tensor tensor;
    size_t done = 0;
  };
  struct Outgoing {
    std::optional<Message> layout;  // until it is sent
    std::deque<Piece> pieces;
    Message message;
  };

  void flush();
  void append(const Message& message, std::span<const std::byte> payload = {});
  void expect(const Message& layout);
  void fill(std::string_view payload);
  std::vector<Value> assemble();

  Link& link_;
  Connection connection_;

  std::deque<Outgoing> outgoing_;
  std::string frame_;
  size_t unacknowledged_ = 0;

  std::optional<Message> layout_;
  std::vector<Piece> incoming_;
  size_t next_piece_ = 0;
  size_t owed_ = 0;
};

}  // namespace jumar::actors
