#include "actors/cluster/transport/caf_link.hpp"

#include <caf/actor_system_config.hpp>
#include <caf/io/broker.hpp>
#include <caf/io/middleman.hpp>
#include <caf/openssl/manager.hpp>
#include <caf/send.hpp>
#include <random>

#include "actors/cluster/transport/guarded_middleman.hpp"
#include "actors/cluster/transport/tls_socket.hpp"
#include "actors/core/actor_system.hpp"
#include "actors/core/caf_scheduler.hpp"
#include "actors/core/countdown.hpp"

// A node publishes one actor, its Reception. A connection is a pair of End actors, one in each process, which monitor
// each other. CAF carries their messages over one socket for each pair of processes, and sends the heartbeats.
//
// These actors are brokers, so that they run on the thread of CAF's multiplexer. They go on working while kernels hold
// the session's threads, and they may read the state of CAF's own broker, which runs there too.

namespace jumar::actors {
namespace {

/// The Ends that are alive. Any thread may use it.
class EndTable {
 public:
  Connection next_number() { return ++numbers_; }

  void add(Connection connection, caf::actor end) {
    const std::lock_guard lock(mutex_);
    ends_.emplace(connection, std::move(end));
  }
  void remove(Connection connection) {
    const std::lock_guard lock(mutex_);
    ends_.erase(connection);
  }
  /// Null if it has quit. CAF drops what is sent to null.
  caf::actor find(Connection connection) {
    const std::lock_guard lock(mutex_);
    const auto found = ends_.find(connection);
    return found == ends_.end() ? caf::actor() : found->second;
  }
  void close_all() {
    const std::lock_guard lock(mutex_);
    for (const auto& [connection, end] : ends_) caf::anon_send(end, caf::close_atom_v);
  }

 private:
  std::atomic<Connection> numbers_ = 0;
  std::mutex mutex_;
  std::unordered_map<Connection, caf::actor> ends_;
};

/// What the link shares with its actors.
struct LinkState {
  caf::io::basp_broker& basp() const { return *caf::actor_cast<caf::io::basp_broker*>(basp_handle); }

  TlsSockets sockets;
  Address owner;
  caf::actor basp_handle;  // CAF's broker for its actor protocol, BASP
  EndTable ends;
  Countdown living_ends;
};

/// This process's end of a connection.
class End final : public caf::io::broker {
 public:
  /// `peer` is null for an End that is being dialled.
  End(caf::actor_config& config, LinkState* link, Connection connection, caf::actor peer)
      : broker(config), link_(*link), connection_(connection), peer_(std::move(peer)) {
    link_.living_ends.add();
  }

  caf::behavior make_behavior() override {
    set_default_handler(caf::drop);
    set_down_handler([this](const caf::down_msg&) { lose_socket(); });
    if (peer_) {
      watch(peer_);
      send(peer_, caf::ok_atom_v);
    }
    return {
        // From the link.
        [this](caf::connect_atom, const caf::io::scribe_ptr& socket) { find_reception(socket); },
        [this](caf::delete_atom, const std::string& reason) { lose(reason); },
        [this](caf::put_atom, Frame& frame) { transmit(std::move(frame)); },
        [this](caf::close_atom) { quit(); },
        // From the other End.
        [this](caf::ok_atom) { pair_with(caf::actor_cast<caf::actor>(current_sender())); },
        [this](Frame& frame) {
          if (current_sender() == peer_) report_frame(link_.owner, connection_, std::move(frame));
        },
        // From itself.
        [this](caf::timeout_atom) {
          if (!peer_) lose(kSilenceReason);
        },
    };
  }

  void on_exit() override {
    peer_ = nullptr;
    link_.ends.remove(connection_);
    link_.living_ends.remove();
  }

 private:
  void find_reception(const caf::io::scribe_ptr& socket) {
    close_reason_ = TlsSockets::close_reason_of(*socket);
    // Without this, CAF would count the socket as silent since its clock began, and might close it in mid-handshake.
    link_.basp().set_context(socket->hdl());
    request(link_.basp_handle, caf::infinite, caf::connect_atom_v, socket, socket->port())
        .then([this](const caf::node_id&, const caf::strong_actor_ptr& published,
                     const std::set<std::string>&) { ask_for_peer(caf::actor_cast<caf::actor>(published)); },
              [this](const caf::error& error) { lose(why_not_connected(error)); });
  }

  std::string why_not_connected(const caf::error& error) const {
    if (error == caf::sec::connection_timeout) return close_reason_->empty() ? kSilenceReason : *close_reason_;
    // A node of another protocol may simply hang up on the first bytes that it cannot read.
    const bool tls_failed =
        error == caf::sec::disconnect_during_handshake && !close_reason_->empty() && *close_reason_ != kClosedReason;
    return tls_failed ? *close_reason_ : kStrangerReason;
  }

  void ask_for_peer(const caf::actor& reception) {
    if (!reception) return lose(kStrangerReason);
    watch(reception);
    send(reception, caf::open_atom_v);
    delayed_send(this, kMaxSilence, caf::timeout_atom_v);
  }

  void pair_with(const caf::actor& peer) {
    if (peer_ || !peer) return;
    peer_ = peer;
    watch(peer_);
    for (Frame& frame : std::exchange(early_frames_, {})) transmit(std::move(frame));
  }

  void watch(const caf::actor& remote) {
    monitor(remote);
    const auto socket = link_.basp().instance.tbl().lookup_direct(remote.node());
    close_reason_ = socket ? link_.sockets.close_reason_of(*socket) : nullptr;
  }

  void transmit(Frame frame) {
    if (peer_) {
      send(peer_, std::move(frame));
    } else {
      early_frames_.push_back(std::move(frame));
    }
  }

  void lose_socket() { lose(close_reason_ && !close_reason_->empty() ? *close_reason_ : kClosedReason); }

  void lose(const std::string& reason) {
    report_lost(link_.owner, connection_, reason);
    quit();
  }

  LinkState& link_;
  Connection connection_;
  caf::actor peer_;
  std::vector<Frame> early_frames_;  // sent before the peer was known
  CloseReason close_reason_;
};

caf::actor spawn_end(caf::actor_system& system, LinkState& link, Connection connection, caf::actor peer) {
  caf::actor_config config(&system.middleman().backend());
  caf::actor end = system.spawn_class<End, caf::hidden>(config, &link, connection, std::move(peer));
  link.ends.add(connection, end);
  return end;
}

/// Pairs each caller's End with a new one. It also does the link's periodic work.
class Reception final : public caf::io::broker {
 public:
  Reception(caf::actor_config& config, LinkState* link) : broker(config), link_(*link) {}

  caf::behavior make_behavior() override {
    set_default_handler(caf::drop);
    delayed_send(this, kHeartbeatInterval, caf::tick_atom_v);
    return {
        [this](caf::open_atom) { accept(caf::actor_cast<caf::actor>(current_sender())); },
        [this](caf::tick_atom) {
          delayed_send(this, kHeartbeatInterval, caf::tick_atom_v);
          link_.sockets.close_revoked();
          forget_departed_nodes();
        },
        [this](caf::close_atom) { quit(); },
    };
  }

 private:
  void accept(const caf::actor& caller) {
    if (!caller) return;
    // A caller may be back on a new socket before its old one has timed out here. CAF then keeps the old monitors,
    // which the caller has forgotten. Asking again ends those whose actors are gone.
    for (const caf::strong_actor_ptr& proxy : link_.basp().proxies().get_all(caller.node())) {
      if (proxy) caf::anon_send(link_.basp_handle, caf::monitor_atom_v, proxy);
    }
    const Connection connection = link_.ends.next_number();
    spawn_end(system(), link_, connection, caller);
    report_accepted(link_.owner, connection);
  }

  /// CAF keeps a helper for each process that it ever met, and a node meets new clients without end.
  void forget_departed_nodes() {
    caf::io::basp_broker& basp = link_.basp();
    std::erase_if(basp.spawn_servers, [&](const auto& entry) {
      const auto& [node, helper] = entry;
      if (basp.instance.tbl().lookup_direct(node)) return false;
      caf::anon_send_exit(helper, caf::exit_reason::user_shutdown);
      return true;
    });
  }

  LinkState& link_;
};

class CafLink final : public Link {
 public:
  CafLink(hal::Executor& executor, Credentials credentials, Resolver resolver)
      : executor_(executor),
        state_{.sockets = {std::move(credentials), std::move(resolver)}},
        network_(executor, nullptr, [this](caf::actor_system_config& config) { configure(config); }) {
    if (!thread_refused_) return;
    network_.stop();
    fail(ErrorCode::ResourceExhausted, "cannot start the network's thread; raise the limit on processes or memory");
  }

  ~CafLink() override {
    state_.sockets.abandon_dials();
    slow_jobs_.wait(executor_);
    if (reception_) {
      hal::Latch closed;
      reception_->attach_functor([&] { closed.open(); });
      caf::anon_send(reception_, caf::close_atom_v);
      closed.wait();
      reception_ = nullptr;
    }
    state_.ends.close_all();
    state_.living_ends.wait(executor_);
    state_.basp_handle = nullptr;
    network_.stop();
  }

  void start(Address owner) override {
    caf::io::middleman& middleman = network_.system().middleman();
    state_.owner = std::move(owner);
    state_.basp_handle = middleman.named_broker<caf::io::basp_broker>(caf::atom("BASP"));
    caf::actor_config config(&middleman.backend());
    reception_ = network_.system().spawn_class<Reception, caf::hidden>(config, &state_);
    release_logger();
  }

  uint64_t incarnation() const override { return incarnation_; }

  std::string listen(const std::string& address) override {
    const TlsSockets::Listener listener = state_.sockets.listen(network_.system(), address);
    caf::anon_send(state_.basp_handle, caf::publish_atom_v, listener.doorman, listener.doorman->port(),
                   caf::actor_cast<caf::strong_actor_ptr>(reception_), std::set<std::string>());
    return listener.address;
  }

  void resolve(const std::string& name) override {
    post_slow([this, name] {
      fb::LinkResolvedFields lookup{.name = name};
      try {
        lookup.addresses = machines_of(name, state_.sockets.resolver());
      } catch (...) {
        lookup.reason = current_error().what();
      }
      report_resolved(state_.owner, lookup);
    });
  }

  Connection connect(const std::string& address) override {
    const Connection connection = state_.ends.next_number();
    spawn_end(network_.system(), state_, connection, nullptr);
    release_logger();
    post_slow([this, connection, address] {
      try {
        tell(connection, caf::connect_atom_v, state_.sockets.dial(network_.system(), address));
      } catch (...) {
        tell(connection, caf::delete_atom_v, std::string(current_error().what()));
      }
    });
    return connection;
  }

  void send(Connection connection, Frame frame) override { tell(connection, caf::put_atom_v, std::move(frame)); }
  void close(Connection connection) override { tell(connection, caf::close_atom_v); }

 private:
  void configure(caf::actor_system_config& config) {
    config.module_factories.emplace_back(
        [this](caf::actor_system& system) { return new GuardedMiddleman(system, thread_refused_); });
    config.load<caf::openssl::manager>();
    config.set("middleman.workers", 0).set("middleman.attach-utility-actors", true);
    config.set("middleman.heartbeat-interval", caf::timespan(kHeartbeatInterval));
    config.set("middleman.connection-timeout", caf::timespan(kMaxSilence));
    const Credentials& credentials = state_.sockets.credentials();
    config.openssl_cafile = credentials.authority;
    config.openssl_certificate = credentials.certificate;
    config.openssl_key = credentials.key;
  }

  template <class... Parts>
  void tell(Connection connection, Parts&&... parts) {
    caf::anon_send(state_.ends.find(connection), std::forward<Parts>(parts)...);
  }

  void post_slow(hal::Job job) {
    slow_jobs_.add();
    executor_.post_slow([this, job = std::move(job)] {
      job();
      slow_jobs_.remove();
    });
  }

  static uint64_t draw_incarnation() {
    std::random_device random;
    return uint64_t{random()} << 32 | random() | 1;
  }

  hal::Executor& executor_;
  LinkState state_;
  bool thread_refused_ = false;
  ActorSystem network_;  // its own, since a host's system may lack these modules
  const uint64_t incarnation_ = draw_incarnation();
  Countdown slow_jobs_;
  caf::actor reception_;
};

}  // namespace

std::shared_ptr<Link> make_caf_link(hal::Executor& executor, const std::string& credentials_folder, Resolver resolver) {
  return std::make_shared<CafLink>(executor, open_credentials(credentials_folder), std::move(resolver));
}

}  // namespace jumar::actors
