#pragma once

#include <map>

#include "actors/cluster/channel.hpp"
#include "actors/core/stage.hpp"

namespace jumar::actors {

/// The connection of a node to itself. Its values travel by reference.
constexpr Connection kSelf = 0;
constexpr hal::Duration kTick = std::chrono::milliseconds(400);

/// A node actor's connections: greetings, heartbeats and parcels. All calls come from that actor's turns.
class Peers {
 public:
  class Listener {
   public:
    virtual ~Listener() = default;
    /// The peer speaks this protocol.
    virtual void greeted(Connection connection) = 0;
    /// What it throws closes the connection.
    virtual void received(Connection connection, Parcel parcel) = 0;
    virtual void lost(Connection connection, const std::string& reason) = 0;
  };

  /// Without a link, there is only kSelf.
  Peers(Stage& stage, Address self, Link* link, Listener& listener);

  Stage& stage() const { return stage_; }
  const Address& self() const { return self_; }
  uint64_t incarnation() const { return link_ ? link_->incarnation() : 0; }

  Connection dial(const std::string& address);
  /// A connection to the process `incarnation`, made through `address` if there is none.
  Connection reach(uint64_t incarnation, const std::string& address);
  void identify(Connection connection, uint64_t incarnation);
  /// Dropped if the connection is gone.
  void send(Connection connection, Message message, std::vector<Value> values = {});
  /// The listener hears of it as a loss.
  void close(Connection connection, const std::string& reason);
  void close_all();

  /// Runs `work` as a slow job, then what it returns in a turn of the actor.
  void in_background(std::function<std::function<void()>()> work);
  /// For any thread: runs `job` in a turn of the actor at `node`.
  static void resume(const Address& node, std::function<void()> job);

  /// Takes LinkAccepted, LinkFrame, LinkLost, LocalParcel and Resume.
  void receive(const Message& message);
  /// Closes the connections that have been silent too long.
  void tick();

 private:
  enum class Greeting : uint8_t { Awaited, Agreed, Refused };
  struct Peer {
    Channel channel;
    bool dialled = false;
    Greeting greeting = Greeting::Awaited;
    uint64_t incarnation = 0;
    int silent_ticks = 0;
  };

  void take_frame(Connection connection, const std::string& frame);
  void take_greeting(Connection connection, Peer& peer, const std::string& frame);

  Stage& stage_;
  Address self_;
  Link* link_;
  Listener& listener_;
  std::map<Connection, Peer> peers_;
};

}  // namespace jumar::actors
