#pragma once

#include <string>

#include "actors/core/actor.hpp"

namespace jumar::actors {

/// A connection's number. It is never 0 and never reused, so a late frame cannot be mistaken for a newer connection's.
using Connection = uint64_t;

constexpr size_t kMaxFrameBytes = size_t{2} << 20;

/// How a node reaches its peers: frames of bytes, in order, over authenticated connections. It tells its owner of
/// them with LinkAccepted, LinkFrame and LinkLost.
class Link {
 public:
  virtual ~Link() = default;

  /// Call it before anything else.
  virtual void start(Address owner) = 0;
  /// A number that differs for each start of each process.
  virtual uint64_t incarnation() const = 0;
  /// Returns the address, with the port that was chosen for port 0.
  virtual std::string listen(const std::string& address) = 0;
  /// Returns at once. Frames may be sent before the connection is established.
  virtual Connection connect(const std::string& address) = 0;
  virtual void send(Connection connection, std::string frame) = 0;
  /// The peer's link answers by itself, so a node that is busy with a long kernel still counts as alive. The answer
  /// arrives as an empty frame.
  virtual void ping(Connection connection) = 0;
  /// Drops what is still unsent. No LinkLost follows.
  virtual void close(Connection connection) = 0;
};

inline void report_accepted(const Address& owner, Connection connection) {
  send(nullptr, owner, Message::of<fb::LinkAccepted>({.connection = connection}));
}

inline void report_frame(const Address& owner, Connection connection, std::string frame) {
  send(nullptr, owner, Message::of<fb::LinkFrame>({.connection = connection}, std::move(frame)));
}

inline void report_lost(const Address& owner, Connection connection, const std::string& reason) {
  send(nullptr, owner, Message::of<fb::LinkLost>({.connection = connection, .reason = reason}));
}

}  // namespace jumar::actors
