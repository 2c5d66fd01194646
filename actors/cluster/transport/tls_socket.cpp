#include "actors/cluster/transport/tls_socket.hpp"

#include <netdb.h>
#include <openssl/err.h>
#include <poll.h>
#include <sys/socket.h>

#include <caf/detail/socket_guard.hpp>
#include <caf/io/middleman.hpp>
#include <caf/io/network/default_multiplexer.hpp>
#include <caf/io/network/doorman_impl.hpp>
#include <caf/io/network/stream_impl.hpp>
#include <caf/openssl/session.hpp>
#include <chrono>
#include <cstring>

#include "actors/cluster/transport/endpoint.hpp"
#include "actors/cluster/transport/link.hpp"

namespace jumar::actors {
namespace {

namespace net = caf::io::network;

constexpr std::chrono::seconds kDialTimeout{3};
constexpr int kPollMilliseconds = 20;
/// Credits keep far less than this unsent, unless the peer has stopped reading.
constexpr size_t kMaxUnsentBytes = size_t{256} << 20;

// CAF keeps a session's OpenSSL handle private, and has no setting for revocation. C++ lets an explicit instantiation
// name a private member, so this one defines ssl_of().
SSL* ssl_of(const caf::openssl::session& session);
template <SSL* caf::openssl::session::* Member>
struct DefinesSslOf {
  friend SSL* ssl_of(const caf::openssl::session& session) { return session.*Member; }
};
template struct DefinesSslOf<&caf::openssl::session::ssl_>;

net::default_multiplexer& multiplexer_of(caf::actor_system& system) {
  return static_cast<net::default_multiplexer&>(system.middleman().backend());
}

/// Why the last read or write on this thread failed.
std::string last_tls_failure(const SSL* ssl) {
  const unsigned long error = ERR_peek_last_error();
  const char* reason = ERR_reason_error_string(error);
  if (ERR_GET_LIB(error) != ERR_LIB_SSL || !reason || ERR_GET_REASON(error) == SSL_R_UNEXPECTED_EOF_WHILE_READING) {
    return kClosedReason;
  }
  if (ERR_GET_REASON(error) == SSL_R_SSLV3_ALERT_CERTIFICATE_REVOKED) return "this process's certificate was revoked";
  if (SSL_get_verify_result(ssl) == X509_V_ERR_CERT_REVOKED) return "its certificate was revoked";
  return std::string("TLS failed (") + reason +
         "); both ends need credentials from one authority: see `jumar credentials`";
}

/// A session whose handshake will check the folder's revocation list. Throws if the credentials cannot be read.
caf::openssl::session_ptr make_session(caf::actor_system& system, const Credentials& credentials) {
  ERR_clear_error();
  auto session = std::make_unique<caf::openssl::session>(system);
  if (!session->init()) fail(ErrorCode::Unavailable, "OpenSSL could not make a session");
  if (const RevocationList revoked = read_revocation_list(credentials.folder)) {
    SSL* ssl = ssl_of(*session);
    X509_STORE_add_crl(SSL_CTX_get_cert_store(SSL_get_SSL_CTX(ssl)), revoked.get());
    X509_VERIFY_PARAM_set_flags(SSL_get0_param(ssl), X509_V_FLAG_CRL_CHECK);
  }
  return session;
}

/// Connects `socket`, and returns 0 or an errno. Throws if it is still waiting when `must_give_up` holds.
int connect_socket(int socket, const addrinfo& address, const std::function<bool()>& must_give_up) {
  if (connect(socket, address.ai_addr, address.ai_addrlen) == 0) return 0;
  int error = errno;
  if (error != EINPROGRESS) return error;
  for (pollfd watched{socket, POLLOUT}; poll(&watched, 1, kPollMilliseconds) <= 0;) {
    if (must_give_up()) fail(ErrorCode::Unavailable, "{}", kSilenceReason);
  }
  socklen_t size = sizeof error;
  getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size);
  return error;
}

}  // namespace

/// One socket, as a broker sees it.
class TlsScribe final : public caf::io::scribe {
 public:
  TlsScribe(TlsSockets& sockets, net::default_multiplexer& multiplexer, int socket, caf::openssl::session_ptr session)
      : scribe(net::conn_hdl_from_socket(socket)),
        sockets_(sockets),
        session_(std::move(session)),
        stream_(multiplexer, socket, Policy{*this}) {}

  ~TlsScribe() override {
    if (in_use_) sockets_.in_use_.erase(hdl());
  }

  CloseReason close_reason() const { return close_reason_; }
  /// Null until the handshake has shown it.
  X509* peer_certificate() const { return SSL_get0_peer_certificate(ssl_of(*session_)); }

  /// The multiplexer then finds the socket closed, and tells the broker.
  void cut_off(const std::string& reason) {
    note_closed(reason);
    shutdown(stream_.fd(), SHUT_RDWR);
  }

  /// The broker asks for as many bytes as a message's header announced.
  void configure_read(caf::io::receive_policy::config config) override {
    if (config.second > kMaxFrameBytes) return cut_off("it sent a message past the size limit");
    stream_.configure_read(config);
    add_to_loop();
  }

  void flush() override {
    if (wr_buf().size() > kMaxUnsentBytes) return cut_off("it has stopped reading");
    // The multiplexer would spin on a write that waits for the handshake. The next read flushes again.
    if (SSL_is_init_finished(ssl_of(*session_))) stream_.flush(this);
  }

  /// The broker closes a socket that was silent for too long. Unsent bytes are dropped: a frozen peer never takes them.
  void graceful_shutdown() override {
    // Each peer of this protocol begins with a whole header. One that stops short of that speaks another.
    const bool is_stranger = bytes_read_ > 0 && bytes_read_ < caf::io::basp::header_size;
    cut_off(is_stranger ? kStrangerReason : kSilenceReason);
    detach(&stream_.backend(), false);
  }

  void add_to_loop() override {
    if (!std::exchange(in_use_, true)) sockets_.in_use_[hdl()] = this;
    stream_.activate(this);
  }
  void remove_from_loop() override { stream_.passivate(); }
  void ack_writes(bool enable) override { stream_.ack_writes(enable); }
  std::vector<char>& wr_buf() override { return stream_.wr_buf(); }
  std::vector<char>& rd_buf() override { return stream_.rd_buf(); }
  std::string addr() const override { return {}; }
  uint16_t port() const override { return 0; }

 private:
  /// What CAF's stream reads and writes through.
  struct Policy {
    net::rw_state read_some(size_t& done, int socket, void* data, size_t size) const {
      const net::rw_state state = scribe.attempt([&] { return scribe.session_->read_some(done, socket, data, size); });
      if (state == net::rw_state::failure) return state;
      scribe.bytes_read_ += done;
      scribe.flush();
      return state;
    }
    net::rw_state write_some(size_t& done, int socket, const void* data, size_t size) const {
      return scribe.attempt([&] { return scribe.session_->write_some(done, socket, data, size); });
    }
    bool must_read_more(int socket, size_t threshold) const {
      return scribe.session_->must_read_more(socket, threshold);
    }

    TlsScribe& scribe;
  };

  template <class Transfer>
  net::rw_state attempt(const Transfer& transfer) {
    if (!close_reason_->empty()) return net::rw_state::failure;
    ERR_clear_error();  // OpenSSL keeps errors per thread, and another socket's would fail this one
    const net::rw_state state = transfer();
    if (state == net::rw_state::failure) note_closed(last_tls_failure(ssl_of(*session_)));
    return state;
  }

  void note_closed(const std::string& reason) {
    if (close_reason_->empty()) *close_reason_ = reason;
  }

  TlsSockets& sockets_;
  caf::openssl::session_ptr session_;
  net::stream_impl<Policy> stream_;
  std::shared_ptr<std::string> close_reason_ = std::make_shared<std::string>();
  uint64_t bytes_read_ = 0;
  bool in_use_ = false;
};

namespace {

class TlsDoorman final : public net::doorman_impl {
 public:
  TlsDoorman(TlsSockets& sockets, net::default_multiplexer& multiplexer, int socket)
      : doorman_impl(multiplexer, socket), sockets_(sockets) {}

  bool new_connection() override {
    const int socket = acceptor_.accepted_socket();
    caf::detail::socket_guard guard(socket);
    if (detached()) return false;
    net::nonblocking(socket, true);
    caf::openssl::session_ptr session;
    try {
      session = make_session(parent()->system(), sockets_.credentials());
    } catch (const std::exception&) {
      return true;  // the credentials are gone or damaged; peers that are connected carry on
    }
    if (!session->try_accept(socket)) return true;

    net::default_multiplexer& multiplexer = acceptor_.backend();
    const auto accepted = caf::make_counted<TlsScribe>(sockets_, multiplexer, guard.release(), std::move(session));
    parent()->add_scribe(accepted);
    // This starts the count of silence, which CAF would leave until the caller's first message.
    static_cast<caf::io::basp_broker*>(parent())->set_context(accepted->hdl());
    return doorman::new_connection(&multiplexer, accepted->hdl());
  }

 private:
  TlsSockets& sockets_;
};

}  // namespace

caf::io::scribe_ptr TlsSockets::dial(caf::actor_system& system, const std::string& address) {
  const auto deadline = std::chrono::steady_clock::now() + kDialTimeout;
  const auto must_give_up = [&] { return abandoned_ || std::chrono::steady_clock::now() > deadline; };
  const Endpoint endpoint = parse_endpoint(address);
  int error = EADDRNOTAVAIL;
  for (const std::string& host : resolver_(endpoint.host)) {
    const addrinfo wanted{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (getaddrinfo(host.c_str(), std::to_string(endpoint.port).c_str(), &wanted, &found) != 0) continue;
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
    const int socket = ::socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    caf::detail::socket_guard guard(socket);
    error = socket < 0 ? errno : connect_socket(socket, *found, must_give_up);
    if (error != 0) continue;

    caf::openssl::session_ptr session = make_session(system, credentials_);
    if (!session->try_connect(socket)) fail(ErrorCode::Unavailable, "{}", last_tls_failure(ssl_of(*session)));
    return caf::make_counted<TlsScribe>(*this, multiplexer_of(system), guard.release(), std::move(session));
  }
  fail(ErrorCode::Unavailable, "{}", std::strerror(error));
}

TlsSockets::Listener TlsSockets::listen(caf::actor_system& system, const std::string& address) {
  Endpoint endpoint = parse_endpoint(address);
  const auto socket = net::new_tcp_acceptor_impl(endpoint.port, endpoint.host.c_str(), true);
  if (!socket) {
    fail(ErrorCode::Unavailable, "cannot listen on {}: the port is in use, or the address is not this machine's",
         address);
  }
  const auto doorman = caf::make_counted<TlsDoorman>(*this, multiplexer_of(system), *socket);
  endpoint.port = doorman->port();
  return {doorman, endpoint.text()};
}

CloseReason TlsSockets::close_reason_of(const caf::io::scribe& dialled) {
  return static_cast<const TlsScribe&>(dialled).close_reason();
}

CloseReason TlsSockets::close_reason_of(caf::io::connection_handle socket) const {
  const auto found = in_use_.find(socket);
  return found == in_use_.end() ? nullptr : found->second->close_reason();
}

void TlsSockets::close_revoked() {
  if (in_use_.empty()) return;
  RevocationList revoked;
  try {
    revoked = read_revocation_list(credentials_.folder);
  } catch (const Error&) {
    return;  // it may be half copied; until it is whole, new peers are refused
  }
  if (!revoked) return;
  for (const auto& [handle, scribe] : in_use_) {
    X509* certificate = scribe->peer_certificate();
    if (certificate != nullptr && is_revoked(revoked, certificate)) scribe->cut_off("its certificate was revoked");
  }
}

}  // namespace jumar::actors
