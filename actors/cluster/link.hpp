#pragma once

#include <string>

#include "actors/core/actor.hpp"

namespace jumar::actors {

/// Never 0, and never used twice, so that nothing from a lost connection is taken for a later one's.
using Connection = uint64_t;

constexpr size_t kMaxFrameBytes = size_t{2} << 20;

/// How a node reaches its peers: frames of bytes, in order, over authenticated connections. It tells its owner of
/// them with LinkAccepted, LinkFrame and LinkLost.
class Link {
 public:
  virtual ~Link() = default;

  /// Comes first.
  virtual void start(Address owner) = 0;
  /// Tells this process from every other, and from its own earlier lives.
  virtual uint64_t incarnation() const = 0;
  /// Returns the address, with the port that was chosen for port 0.
  virtual std::string listen(const std::string& address) = 0;
  /// Returns at once. Frames may be sent before the connection stands.
  virtual Connection connect(const std::string& address) = 0;
  virtual void send(Connection connection, std::string frame) = 0;
  /// The peer's link answers by itself, so a node that is busy with a long kernel still counts as alive. The answer
  /// arrives as an empty frame.
  virtual void ping(Connection connection) = 0;
  /// Drops what is still unsent. No LinkLost follows.
  virtual void close(Connection connection) = 0;
};

inline void report_accepted(const Address& owner, Connection connection) {
  send(nullptr, owner, Message::of<fb::LinkAccepted>(connection));
}

inline void report_frame(const Address& owner, Connection connection, std::string frame) {
  send(nullptr, owner, Message::of<fb::LinkFrame>(connection).with(std::make_shared<std::string>(std::move(frame))));
}

inline void report_lost(const Address& owner, Connection connection, const std::string& reason) {
  send(nullptr, owner, Message::of<fb::LinkLost>(connection, reason));
}

}  // namespace jumar::actors
