#include "actors/cluster/transport/caf_link.hpp"

#include <caf/actor_system_config.hpp>
#include <caf/io/broker.hpp>
#include <caf/io/middleman.hpp>
#include <caf/openssl/manager.hpp>
#include <caf/send.hpp>
#include <random>
#include <variant>

#include "actors/cluster/transport/credentials.hpp"
#include "actors/cluster/transport/guarded_middleman.hpp"
#include "actors/cluster/transport/tls_socket.hpp"
#include "actors/core/actor_system.hpp"
#include "actors/core/caf_scheduler.hpp"
#include "actors/core/countdown.hpp"

namespace jumar::actors {
namespace {

// What the link tells its broker.

struct Listen {
  caf::io::doorman_ptr doorman;
};
struct Dialling {
  Connection connection;
};
struct Dialled {
  Connection connection;
  caf::io::scribe_ptr scribe;
};
struct DialFailed {
  Connection connection;
  std::string reason;
};
struct SendFrame {
  Connection connection;
  std::string frame;
};
struct Ping {
  Connection connection;
};
struct Close {
  Connection connection;
};
struct Quit {};
using BrokerCommand = std::variant<Listen, Dialling, Dialled, DialFailed, SendFrame, Ping, Close, Quit>;

}  // namespace
}  // namespace jumar::actors

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(jumar::actors::BrokerCommand)

namespace jumar::actors {
namespace {

using caf::io::connection_handle;

/// On the wire a frame follows its length. This length stands for a ping, and an empty frame answers it.
constexpr uint32_t kPing = UINT32_MAX;
constexpr size_t kReadBytes = 64 << 10;
/// Credits keep far less than this unsent, unless the peer has stopped reading.
constexpr size_t kMaxUnsentBytes = size_t{256} << 20;

/// Owns the sockets. All of it runs on CAF's multiplexer thread.
class Broker final : public caf::io::broker {
 public:
  Broker(caf::actor_config& config, Address owner, std::atomic<Connection>* numbers)
      : broker(config), owner_(std::move(owner)), numbers_(*numbers) {}

  caf::behavior make_behavior() override {
    set_default_handler(caf::drop);
    return {[this](const BrokerCommand& command) { std::visit([this](const auto& each) { obey(each); }, command); },
            [this](const caf::io::new_connection_msg& accepted) {
              const Connection connection = ++numbers_;
              report_accepted(owner_, connection);
              watch(connection, accepted.handle);
            },
            [this](const caf::io::new_data_msg& data) { take(data.handle, {data.buf.data(), data.buf.size()}); },
            [this](const caf::io::connection_closed_msg& closed) {
              if (const auto found = numbers_by_handle_.find(closed.handle); found != numbers_by_handle_.end()) {
                lose(found->second, last_tls_failure());
              }
            }};
  }

 private:
  /// This process's end of a connection.
  struct End {
    std::optional<connection_handle> handle;
    std::string early;    // sent before the connection was established
    std::string arrived;  // the part of a length or a frame that has been read
    std::optional<uint32_t> length;
  };

  void obey(const Listen& command) { add_doorman(command.doorman); }
  void obey(const Dialling& command) { ends_.try_emplace(command.connection); }
  void obey(const DialFailed& command) { lose(command.connection, command.reason); }
  void obey(const SendFrame& command) { put(command.connection, command.frame.size(), command.frame); }
  void obey(const Ping& command) { put(command.connection, kPing); }
  void obey(const Close& command) { drop(command.connection); }
  void obey(const Quit& /*command*/) { quit(); }

  void obey(const Dialled& command) {
    if (!ends_.contains(command.connection)) return;  // it was closed meanwhile
    add_scribe(command.scribe);
    watch(command.connection, command.scribe->hdl());
    transmit(command.connection, std::exchange(ends_[command.connection].early, {}), {});
  }

  void put(Connection connection, uint32_t length, std::string_view frame = {}) {
    transmit(connection, {reinterpret_cast<const char*>(&length), sizeof length}, frame);
  }

  bool drop(Connection connection) {
    const auto end = ends_.extract(connection);
    if (end && end.mapped().handle) {
      numbers_by_handle_.erase(*end.mapped().handle);
      close(*end.mapped().handle);
    }
    return !end.empty();
  }

  void lose(Connection connection, const std::string& reason) {
    if (drop(connection)) report_lost(owner_, connection, reason);
  }

  void watch(Connection connection, connection_handle handle) {
    ends_[connection].handle = handle;
    numbers_by_handle_[handle] = connection;
    configure_read(handle, caf::io::receive_policy::at_most(kReadBytes));
  }

  void transmit(Connection connection, std::string_view first, std::string_view second) {
    const auto found = ends_.find(connection);
    if (found == ends_.end()) return;
    End& end = found->second;
    if (!end.handle) {
      end.early.append(first).append(second);
      return;
    }
    std::vector<char>& unsent = wr_buf(*end.handle);
    if (unsent.size() > kMaxUnsentBytes) return lose(connection, "it has stopped reading");
    unsent.insert(unsent.end(), first.begin(), first.end());
    unsent.insert(unsent.end(), second.begin(), second.end());
    flush(*end.handle);
  }

  void take(connection_handle handle, std::string_view bytes) {
    while (!bytes.empty() && numbers_by_handle_.contains(handle)) {
      const Connection connection = numbers_by_handle_[handle];
      End& end = ends_[connection];
      const size_t wanted = end.length.value_or(sizeof(uint32_t));
      const std::string_view part = bytes.substr(0, wanted - end.arrived.size());
      end.arrived += part;
      bytes.remove_prefix(part.size());
      if (end.arrived.size() < wanted) return;
      std::string whole = std::exchange(end.arrived, {});
      if (end.length) {
        end.length.reset();
        report_frame(owner_, connection, std::move(whole));
        continue;
      }
      uint32_t length = 0;
      std::memcpy(&length, whole.data(), sizeof length);
      if (length == 0) {
        report_frame(owner_, connection, {});
      } else if (length == kPing) {
        put(connection, 0);
      } else if (length > kMaxFrameBytes) {
        lose(connection, "it sent a frame past the size limit");
      } else {
        end.length = length;
        end.arrived.reserve(length);
      }
    }
  }

  Address owner_;
  std::atomic<Connection>& numbers_;
  std::unordered_map<Connection, End> ends_;
  std::unordered_map<connection_handle, Connection> numbers_by_handle_;
};

class CafLink final : public Link {
 public:
  CafLink(hal::Executor& executor, const Credentials& credentials)
      : executor_(executor), network_(executor, nullptr, [&](caf::actor_system_config& config) {
          config.module_factories.emplace_back(
              [this](caf::actor_system& system) { return new GuardedMiddleman(system, thread_refused_); });
          config.load<caf::openssl::manager>();
          config.set("middleman.workers", 0).set("middleman.attach-utility-actors", true);
          config.openssl_cafile = credentials.authority;
          config.openssl_certificate = credentials.certificate;
          config.openssl_key = credentials.key;
        }) {
    if (!thread_refused_) return;
    network_.stop();
    fail(ErrorCode::ResourceExhausted, "cannot start the network's thread; raise the limit on processes or memory");
  }

  ~CafLink() override {
    abandoned_ = true;
    dials_.wait(executor_);
    if (broker_) {
      hal::Latch closed;
      broker_->attach_functor([&] { closed.open(); });
      command(Quit{});
      closed.wait();
      broker_ = nullptr;
    }
    network_.stop();
  }

  void start(Address owner) override {
    caf::actor_config config(&network_.system().middleman().backend());
    broker_ = network_.system().spawn_class<Broker, caf::hidden>(config, std::move(owner), &numbers_);
    release_logger();
  }
  uint64_t incarnation() const override { return incarnation_; }

  std::string listen(const std::string& address) override {
    const Listener listener = listen_tls(network_.system(), address);
    command(Listen{listener.doorman});
    return listener.address;
  }

  Connection connect(const std::string& address) override {
    const Connection connection = ++numbers_;
    command(Dialling{connection});
    dials_.add();
    executor_.post_slow([=, this] {
      try {
        command(Dialled{connection, dial_tls(network_.system(), address, abandoned_)});
      } catch (...) {
        command(DialFailed{connection, current_error().what()});
      }
      dials_.remove();
    });
    return connection;
  }

  void send(Connection connection, std::string frame) override { command(SendFrame{connection, std::move(frame)}); }
  void ping(Connection connection) override { command(Ping{connection}); }
  void close(Connection connection) override { command(Close{connection}); }

 private:
  void command(BrokerCommand command) const { caf::anon_send(broker_, std::move(command)); }

  static uint64_t draw_incarnation() {
    std::random_device random;
    return uint64_t{random()} << 32 | random() | 1;
  }

  hal::Executor& executor_;
  bool thread_refused_ = false;
  ActorSystem network_;  // its own, since a host's system may lack these modules
  const uint64_t incarnation_ = draw_incarnation();
  std::atomic<Connection> numbers_ = 0;
  std::atomic<bool> abandoned_ = false;
  Countdown dials_;
  caf::actor broker_;
};

}  // namespace

std::shared_ptr<Link> make_caf_link(hal::Executor& executor, const std::string& credentials_folder) {
  return std::make_shared<CafLink>(executor, open_credentials(credentials_folder));
}

}  // namespace jumar::actors
