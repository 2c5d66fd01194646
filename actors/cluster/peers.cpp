#include "actors/cluster/peers.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace jumar::actors {
namespace {

/// Ticks are counted, not timed, so that a node which was itself held up blames nobody.
constexpr int kMaxSilentTicks = 6;
/// The first frame each way. It is text, so that every version can read every other's.
constexpr std::string_view kGreeting = "jumar " JUMAR_PROTOCOL;

}  // namespace

Peers::Peers(Stage& stage, Address self, Link* link, Listener& listener)
    : stage_(stage), self_(std::move(self)), link_(link), listener_(listener) {}

Connection Peers::dial(const std::string& address) {
  JUMAR_ASSERT(link_);
  const Connection connection = link_->connect(address);
  peers_.emplace(connection, Peer{{*link_, connection}, true});
  link_->send(connection, std::string(kGreeting));
  return connection;
}

Connection Peers::reach(uint64_t wanted, const std::string& address) {
  if (wanted == incarnation()) return kSelf;
  for (auto peer = peers_.rbegin(); peer != peers_.rend(); ++peer) {
    if (peer->second.incarnation == wanted) return peer->first;
  }
  const Connection connection = dial(address);
  identify(connection, wanted);
  return connection;
}

void Peers::identify(Connection connection, uint64_t incarnation) {
  const auto peer = peers_.find(connection);
  if (peer == peers_.end()) return;
  const uint64_t expected = std::exchange(peer->second.incarnation, incarnation);
  if (expected != 0 && expected != incarnation) fail(ErrorCode::Unavailable, "another process answers at its address");
}

void Peers::send(Connection connection, Message message, std::vector<Value> values) {
  Parcel parcel{std::move(message), std::move(values)};
  if (connection == kSelf) {
    actors::send(self_, self_, Message::of<fb::LocalParcel>().with(std::make_shared<Parcel>(std::move(parcel))));
  } else if (const auto peer = peers_.find(connection); peer != peers_.end()) {
    peer->second.channel.send(std::move(parcel));
  }
}

void Peers::close(Connection connection, const std::string& reason) {
  if (peers_.erase(connection) == 0) return;
  link_->close(connection);
  listener_.lost(connection, reason);
}

void Peers::close_all() {
  for (const auto& [connection, peer] : std::exchange(peers_, {})) link_->close(connection);
}

void Peers::in_background(std::function<std::function<void()>()> work) {
  stage_.executor().post_slow([node = self_, work = std::move(work)] { resume(node, work()); });
}

void Peers::resume(const Address& node, std::function<void()> job) {
  actors::send(nullptr, node, Message::of<fb::Resume>().with(std::make_shared<std::function<void()>>(std::move(job))));
}

void Peers::receive(const Message& message) {
  switch (message.kind()) {
    case fb::Body::LinkAccepted: {
      const Connection connection = message.body<fb::LinkAccepted>().connection();
      peers_.emplace(connection, Peer{{*link_, connection}});
      return;
    }
    case fb::Body::LinkFrame: {
      const Connection connection = message.body<fb::LinkFrame>().connection();
      try {
        return take_frame(connection, *message.cargo<std::string>());
      } catch (...) {
        return close(connection, current_error().what());
      }
    }
    case fb::Body::LinkLost:
      return close(message.body<fb::LinkLost>().connection(), message.body<fb::LinkLost>().reason()->str());
    case fb::Body::LocalParcel: return listener_.received(kSelf, std::move(*message.cargo<Parcel>()));
    default: return (*message.cargo<std::function<void()>>())();
  }
}

void Peers::take_frame(Connection connection, const std::string& frame) {
  const auto found = peers_.find(connection);
  if (found == peers_.end()) return;
  Peer& peer = found->second;
  if (peer.dialled || peer.greeting == Greeting::Agreed) peer.silent_ticks = 0;
  if (frame.empty() || peer.greeting == Greeting::Refused) return;
  if (peer.greeting == Greeting::Awaited) return take_greeting(connection, peer, frame);
  for (Parcel& parcel : peer.channel.receive(frame)) {
    if (peers_.contains(connection)) listener_.received(connection, std::move(parcel));
  }
}

void Peers::take_greeting(Connection connection, Peer& peer, const std::string& frame) {
  // The caller closes on a mismatch, once it has read why.
  if (!peer.dialled) link_->send(connection, std::string(kGreeting));
  peer.greeting = frame == kGreeting ? Greeting::Agreed : Greeting::Refused;
  if (peer.greeting == Greeting::Agreed) return listener_.greeted(connection);
  const std::string mismatch = fmt::format("it runs {:?}, and this is \"{}\"; every machine needs the same version",
                                           frame.substr(0, 64), kGreeting);
  if (peer.dialled) fail(ErrorCode::Unsupported, "{}", mismatch);
  stage_.log(LogLevel::Warning, "refused a peer: " + mismatch);
}

void Peers::tick() {
  std::vector<Connection> silent;
  for (auto& [connection, peer] : peers_) {
    if (++peer.silent_ticks > kMaxSilentTicks) {
      silent.push_back(connection);
    } else if (peer.silent_ticks > 1 && (peer.dialled || peer.greeting == Greeting::Agreed)) {
      link_->ping(connection);
    }
  }
  for (const Connection connection : silent) close(connection, "it does not answer");
}

}  // namespace jumar::actors
