#include "actors/cluster/transport/tls_socket.hpp"

#include <netdb.h>
#include <openssl/err.h>
#include <poll.h>
#include <sys/socket.h>

#include <caf/io/abstract_broker.hpp>
#include <caf/io/middleman.hpp>
#include <caf/io/network/default_multiplexer.hpp>
#include <caf/io/network/doorman_impl.hpp>
#include <caf/io/network/stream_impl.hpp>
#include <caf/openssl/session.hpp>
#include <chrono>
#include <cstring>

#include "actors/cluster/transport/endpoint.hpp"
#include "messages/values/fail.hpp"

namespace jumar::actors {
namespace {

namespace net = caf::io::network;

constexpr std::chrono::seconds kDialTimeout{3};
constexpr int kPollMilliseconds = 20;

net::default_multiplexer& multiplexer_of(caf::actor_system& system) {
  return static_cast<net::default_multiplexer&>(system.middleman().backend());
}

/// OpenSSL keeps errors per thread, and one that a refused peer left there would fail the next healthy connection.
struct TlsPolicy {
  explicit TlsPolicy(caf::openssl::session_ptr tls) : session(std::move(tls)) {}

  net::rw_state read_some(size_t& done, int socket, void* data, size_t size) const {
    ERR_clear_error();
    return session->read_some(done, socket, data, size);
  }
  net::rw_state write_some(size_t& done, int socket, const void* data, size_t size) const {
    ERR_clear_error();
    return session->write_some(done, socket, data, size);
  }
  bool must_read_more(int socket, size_t threshold) const { return session->must_read_more(socket, threshold); }

  caf::openssl::session_ptr session;
};

class TlsScribe final : public caf::io::scribe {
 public:
  TlsScribe(net::default_multiplexer& multiplexer, int socket, caf::openssl::session_ptr session)
      : scribe(net::conn_hdl_from_socket(socket)), stream_(multiplexer, socket, std::move(session)) {}

  void configure_read(caf::io::receive_policy::config config) override {
    stream_.configure_read(config);
    add_to_loop();
  }
  void ack_writes(bool enable) override { stream_.ack_writes(enable); }
  std::vector<char>& wr_buf() override { return stream_.wr_buf(); }
  std::vector<char>& rd_buf() override { return stream_.rd_buf(); }
  void flush() override { stream_.flush(this); }
  std::string addr() const override { return {}; }
  uint16_t port() const override { return 0; }
  void add_to_loop() override { stream_.activate(this); }
  void remove_from_loop() override { stream_.passivate(); }
  /// It does not wait for unsent bytes, because a frozen peer would never take them.
  void graceful_shutdown() override {
    shutdown(stream_.fd(), SHUT_RDWR);
    detach(&stream_.backend(), false);
  }

 private:
  net::stream_impl<TlsPolicy> stream_;
};

/// Closes its socket, unless a scribe takes it.
struct Socket {
  explicit Socket(int descriptor) : fd(descriptor) {}
  Socket(const Socket&) = delete;
  ~Socket() {
    if (fd >= 0) close(fd);
  }
  int fd;
};

class TlsDoorman final : public net::doorman_impl {
 public:
  using doorman_impl::doorman_impl;

  bool new_connection() override {
    Socket socket(acceptor_.accepted_socket());
    if (detached()) return false;
    net::default_multiplexer& multiplexer = acceptor_.backend();
    net::nonblocking(socket.fd, true);
    caf::openssl::session_ptr session;
    try {
      ERR_clear_error();
      session = caf::openssl::make_session(parent()->system(), socket.fd, true);
    } catch (const std::runtime_error&) {
      session = nullptr;  // the credentials are gone; peers that are connected carry on
    }
    if (!session) return true;
    const auto accepted = caf::make_counted<TlsScribe>(multiplexer, std::exchange(socket.fd, -1), std::move(session));
    parent()->add_scribe(accepted);
    return doorman::new_connection(&multiplexer, accepted->hdl());
  }
};

}  // namespace

std::string last_tls_failure() {
  const unsigned long error = ERR_peek_last_error();
  const char* reason = ERR_reason_error_string(error);
  if (ERR_GET_LIB(error) != ERR_LIB_SSL || !reason || ERR_GET_REASON(error) == SSL_R_UNEXPECTED_EOF_WHILE_READING) {
    return "the connection was closed";
  }
  return std::string("TLS failed (") + reason +
         "); both ends need credentials from one authority: see `jumar credentials`";
}

caf::io::scribe_ptr dial_tls(caf::actor_system& system, const std::string& address,
                             const std::atomic<bool>& abandoned) {
  const auto deadline = std::chrono::steady_clock::now() + kDialTimeout;
  const auto await = [&](int socket, short events) {
    for (pollfd watched{socket, events}; poll(&watched, 1, kPollMilliseconds) <= 0;) {
      if (abandoned || std::chrono::steady_clock::now() > deadline) fail(ErrorCode::Unavailable, "it does not answer");
    }
  };
  const Endpoint endpoint = parse_endpoint(address);
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(endpoint.host.c_str(), std::to_string(endpoint.port).c_str(), &wanted, &found)) {
    fail(ErrorCode::Unavailable, "{}", gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> candidates(found, freeaddrinfo);
  int error = 0;
  for (; found; found = found->ai_next) {
    Socket socket(::socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    error = socket.fd >= 0 && connect(socket.fd, found->ai_addr, found->ai_addrlen) == 0 ? 0 : errno;
    if (socklen_t size = sizeof error; error == EINPROGRESS) {
      await(socket.fd, POLLOUT);
      getsockopt(socket.fd, SOL_SOCKET, SO_ERROR, &error, &size);
    }
    if (error != 0) continue;
    // The handshake is finished here, because CAF's multiplexer would spin while a frame waited for it.
    ERR_clear_error();
    caf::openssl::session_ptr session = caf::openssl::make_session(system, socket.fd, false);
    size_t none = 0;
    for (net::rw_state state{}; session; await(socket.fd, POLLIN)) {
      state = session->read_some(none, socket.fd, nullptr, 0);
      if (state == net::rw_state::failure) break;
      if (state == net::rw_state::success) continue;
      return caf::make_counted<TlsScribe>(multiplexer_of(system), std::exchange(socket.fd, -1), std::move(session));
    }
    fail(ErrorCode::Unavailable, "{}", last_tls_failure());
  }
  fail(ErrorCode::Unavailable, "{}", std::strerror(error));
}

Listener listen_tls(caf::actor_system& system, const std::string& address) {
  Endpoint endpoint = parse_endpoint(address);
  const auto socket = net::new_tcp_acceptor_impl(endpoint.port, endpoint.host.c_str(), true);
  if (!socket) {
    fail(ErrorCode::Unavailable, "cannot listen on {}: the port is in use, or the address is not this machine's",
         address);
  }
  const auto doorman = caf::make_counted<TlsDoorman>(multiplexer_of(system), *socket);
  endpoint.port = doorman->port();
  return {doorman, endpoint.text()};
}

}  // namespace jumar::actors
