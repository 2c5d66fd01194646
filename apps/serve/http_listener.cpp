#include <algorithm>
#include <array>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/write.hpp>
#include <deque>
#include <thread>

#include "http_handler.hpp"
#include "listener.hpp"
#include "log.hpp"

// Each connection belongs to one thread, so nothing here takes a lock. Asio is slow to compile, which is why the
// connections and their listener share a file.

namespace jumar::serve {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using SystemError = boost::system::error_code;

constexpr size_t kReadBytes = 64 << 10;
/// Closing a socket that has unread bytes resets it, and the client would lose the response that says why.
constexpr std::chrono::seconds kLinger{2};
/// Past the limit on connections, this many more are kept just long enough to tell them so. A health check among them
/// is answered, so that Kubernetes does not restart a server for being busy.
constexpr int kMaxConnectionsBeingRefused = 256;
constexpr std::chrono::milliseconds kWaitForProbe{250};
constexpr int kCoresForEachThread = 4;
constexpr int kMaxThreads = 8;
constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";

Failure too_many_connections() {
  return {Status::Unavailable, "the server has too many connections; see --max-connections"};
}

/// Reads one request at a time, and answers it. It goes on reading while a request runs, to notice a client that
/// leaves.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Service& service, tcp::socket socket, asio::ssl::context* tls, bool is_past_limit)
      : service_(service), socket_(std::move(socket)), is_past_limit_(is_past_limit) {
    if (tls != nullptr) tls_.emplace(socket_, *tls);
    service_.metrics().http_connections.Increment();
  }
  ~Connection() { service_.metrics().http_connections.Decrement(); }

  void start() {
    SystemError ignored;
    socket_.set_option(tcp::no_delay(true), ignored);  // NOLINT(bugprone-unused-return-value)
    if (!tls_) return await_request();
    tls_->async_handshake(asio::ssl::stream_base::server, [self = shared_from_this()](const SystemError& error) {
      if (error) return self->close();
      self->await_request();
    });
  }

  /// `drain_is_due` says that the server has been draining for longer than kDrainGrace.
  void check_time(Clock::time_point now, bool drain_is_due) {
    const Limits& limits = service_.settings().limits;
    const Clock::duration elapsed = now - phase_began_;
    const bool awaits_request = phase_ == Phase::Idle || phase_ == Phase::Receiving;
    if (is_past_limit_ && awaits_request && elapsed > kWaitForProbe) return turn_away(too_many_connections());
    switch (phase_) {
      case Phase::Idle:
        if (drain_is_due || elapsed > limits.idle_timeout) close();
        break;
      case Phase::Receiving:
        if (elapsed <= limits.transfer_timeout) break;
        turn_away({Status::ClientTooSlow, "the request did not arrive in time; see --transfer-timeout"});
        break;
      case Phase::Handshaking:
      case Phase::Sending:
        if (elapsed > limits.transfer_timeout) close();
        break;
      case Phase::Lingering:
        if (elapsed > kLinger) close();
        break;
      case Phase::Working:
      case Phase::Closed: break;
    }
  }

 private:
  enum class Phase { Handshaking, Idle, Receiving, Working, Sending, Lingering, Closed };
  /// One type for every handler, so that each of Asio's operations is compiled once.
  using Handler = std::function<void(const SystemError&, size_t)>;
  using Buffers = std::array<asio::const_buffer, 3>;

  void enter(Phase phase) {
    phase_ = phase;
    phase_began_ = Clock::now();
  }

  void close() {
    if (phase_ == Phase::Closed) return;
    enter(Phase::Closed);
    cancellation_->cancel();
    SystemError ignored;
    socket_.close(ignored);  // NOLINT(bugprone-unused-return-value)
  }

  // ---- Receiving

  void await_request() {
    if (phase_ == Phase::Closed) return;
    enter(Phase::Idle);
    parse();
    read();
  }

  void read() {
    // A client that sends requests ahead of their turn is held back.
    if (is_reading_ || phase_ == Phase::Closed || unparsed_.size() >= kReadBytes) return;
    is_reading_ = true;
    Handler handler = [self = shared_from_this()](const SystemError& error, size_t size) {
      self->received(error, size);
    };
    const asio::mutable_buffer buffer(read_buffer_.get(), kReadBytes);
    if (tls_) {
      tls_->async_read_some(buffer, std::move(handler));
    } else {
      socket_.async_read_some(buffer, std::move(handler));
    }
  }

  void received(const SystemError& error, size_t size) {
    is_reading_ = false;
    if (error) return close();
    if (!is_discarding_input_) {
      unparsed_.append(read_buffer_.get(), size);
      parse();
    }
    read();
  }

  void parse() {
    if (phase_ == Phase::Idle && !unparsed_.empty()) {
      enter(Phase::Receiving);
      parser_.emplace(service_.settings().limits.max_body_bytes);
      head_.reset();
    }
    try {
      while (phase_ == Phase::Receiving && !is_writing_) {
        if (parser_->is_done()) return dispatch();
        const size_t taken = parser_->feed(unparsed_);
        unparsed_.erase(0, taken);
        if (head_) share_.add_request_bytes(taken);
        if (parser_->has_head() && !head_) {
          admit();
        } else if (taken == 0) {
          return;
        }
      }
    } catch (...) {
      turn_away(current_failure());
    }
  }

  void admit() {
    head_ = parser_->head();
    route_ = admit_http_request(service_, *head_);
    if (is_past_limit_ && !is_probe(route_)) throw too_many_connections();
    if (!head_->expects_continue || parser_->is_done()) return;
    write({asio::buffer(kContinue)}, [this] {
      parse();
      read();
    });
  }

  void dispatch() {
    enter(Phase::Working);
    const Respond respond = [self = shared_from_this(), executor = socket_.get_executor()](ResponseMaker make) {
      asio::dispatch(executor, [self, make = std::move(make)] { self->send(make(), self->head_->keep_alive); });
    };
    try {
      handle_http_request(service_, route_, *head_, parser_->body(), cancellation_, respond);
    } catch (...) {
      send(error_response(current_failure()), head_->keep_alive);
    }
    parser_.reset();
  }

  /// The rest of the request is never parsed, so the connection can carry no other.
  void turn_away(const Failure& failure) {
    service_.metrics().count_refusal(failure.status());
    log(Level::Debug, "a request was turned away", {{"error", failure.what()}});
    parser_.reset();
    share_.release();
    if (is_writing_) return close();
    send(error_response(failure), false);
  }

  // ---- Sending

  void send(HttpResponse response, bool keep_alive) {
    if (phase_ == Phase::Closed) return;
    enter(Phase::Sending);
    keep_alive = keep_alive && !is_past_limit_ && !service_.is_draining();
    if (!keep_alive) {
      is_discarding_input_ = true;
      unparsed_.clear();
      read();
    }
    response_ = std::move(response);
    response_head_ = write_http_head(*response_, keep_alive);
    Buffers buffers{asio::buffer(response_head_)};
    if (!head_ || head_->method != "HEAD") buffers[1] = asio::buffer(response_->body);
    if (response_->binary) buffers[2] = asio::buffer(*response_->binary);
    share_.add_response_bytes(asio::buffer_size(buffers));
    write(buffers, [this, keep_alive] {
      response_.reset();
      share_.release();
      if (keep_alive) return await_request();
      enter(Phase::Lingering);
      SystemError ignored;
      socket_.shutdown(tcp::socket::shutdown_send, ignored);  // NOLINT(bugprone-unused-return-value)
    });
  }

  void write(const Buffers& buffers, std::function<void()> then) {
    is_writing_ = true;
    Handler handler = [self = shared_from_this(), then = std::move(then)](const SystemError& error, size_t /*size*/) {
      self->is_writing_ = false;
      if (error || self->phase_ == Phase::Closed) return self->close();
      then();
    };
    // By default Asio would write only 64 KiB with each system call.
    const auto all_at_once = [](const SystemError& error, size_t /*written*/) { return error ? 0 : SIZE_MAX; };
    if (tls_) {
      asio::async_write(*tls_, buffers, all_at_once, std::move(handler));
    } else {
      asio::async_write(socket_, buffers, all_at_once, std::move(handler));
    }
  }

  Service& service_;
  tcp::socket socket_;
  std::optional<asio::ssl::stream<tcp::socket&>> tls_;
  const bool is_past_limit_;
  const std::shared_ptr<Cancellation> cancellation_ = std::make_shared<Cancellation>();
  BudgetShare share_{service_.budget()};

  Phase phase_ = Phase::Handshaking;
  Clock::time_point phase_began_ = Clock::now();
  bool is_reading_ = false;
  bool is_writing_ = false;
  bool is_discarding_input_ = false;

  const std::unique_ptr<char[]> read_buffer_ = std::make_unique_for_overwrite<char[]>(kReadBytes);
  std::string unparsed_;
  std::optional<HttpParser> parser_;
  std::optional<HttpHead> head_;
  Route route_;
  std::string response_head_;
  std::optional<HttpResponse> response_;
};

/// A thread, and the connections that it serves.
struct IoThread {
  IoThread() {
    thread = std::thread([this] {
      pthread_setname_np(pthread_self(), "jumar-http");
      while (!context.stopped()) {
        try {
          context.run();
        } catch (const std::exception& error) {
          log(Level::Error, "a connection failed", {{"error", error.what()}});
        }
      }
    });
  }
  ~IoThread() {
    context.stop();
    thread.join();
  }

  asio::io_context context{1};
  asio::executor_work_guard<asio::io_context::executor_type> work{context.get_executor()};
  std::vector<std::weak_ptr<Connection>> connections;
  std::thread thread;
};

std::optional<asio::ssl::context> make_tls_context(const TlsFiles& files) {
  if (files.certificate.empty()) return std::nullopt;
  asio::ssl::context context(asio::ssl::context::tls_server);
  SSL_CTX_set_min_proto_version(context.native_handle(), TLS1_2_VERSION);
  context.use_certificate_chain_file(files.certificate);
  context.use_private_key_file(files.key, asio::ssl::context::pem);
  if (!files.client_authority.empty()) {
    context.load_verify_file(files.client_authority);
    context.set_verify_mode(asio::ssl::verify_peer | asio::ssl::verify_fail_if_no_peer_cert);
    // Without a name for its sessions, OpenSSL fails a verified client that tries to resume one.
    SSL_CTX_set_session_id_context(context.native_handle(), reinterpret_cast<const unsigned char*>(kServerName.data()),
                                   kServerName.size());
  }
  return context;
}

size_t thread_count() {
  return std::clamp(static_cast<int>(std::thread::hardware_concurrency()) / kCoresForEachThread, 1, kMaxThreads);
}

class HttpListener final : public Listener {
 public:
  HttpListener(Service& service, const Address& address)
      : service_(service),
        tls_(make_tls_context(service.settings().tls)),
        threads_(thread_count()),
        acceptor_(threads_.front().context, {asio::ip::make_address(address.host), address.port}),
        address_{address.host, acceptor_.local_endpoint().port()} {
    acceptor_.non_blocking(true);
    asio::post(acceptor_.get_executor(), [this] { await_connections(); });
  }

  std::string url() const override { return (tls_ ? "https://" : "http://") + address_.to_string(); }

  void tick() override {
    const bool drain_is_due = drain_began_ && Clock::now() - *drain_began_ > kDrainGrace;
    for (IoThread& thread : threads_) {
      asio::post(thread.context, [&thread, drain_is_due] {
        std::erase_if(thread.connections, [&, now = Clock::now()](const std::weak_ptr<Connection>& weak) {
          const std::shared_ptr<Connection> connection = weak.lock();
          if (connection) connection->check_time(now, drain_is_due);
          return !connection;
        });
      });
    }
    asio::post(acceptor_.get_executor(), [this] { await_connections(); });
  }

  void begin_drain() override {
    drain_began_ = Clock::now();
    asio::post(acceptor_.get_executor(), [this] {
      accept_waiting_connections();  // the system has accepted them already, and would reset them
      acceptor_.close();
      is_closed_ = true;
    });
  }

  bool is_drained() override { return is_closed_ && connection_count() == 0; }

 private:
  int connection_count() const { return static_cast<int>(service_.metrics().http_connections.Value()); }

  void await_connections() {
    if (is_closed_ || std::exchange(is_awaiting_, true)) return;
    acceptor_.async_wait(tcp::acceptor::wait_read, [this](const SystemError& error) {
      is_awaiting_ = false;
      // After a failure, such as a lack of file descriptors, the next tick tries again.
      if (!error && !is_closed_ && accept_waiting_connections()) await_connections();
    });
  }

  bool accept_waiting_connections() {
    while (true) {
      IoThread& thread = threads_[accepted_ % threads_.size()];
      tcp::socket socket(thread.context);
      SystemError error;
      acceptor_.accept(socket, error);  // NOLINT(bugprone-unused-return-value)
      if (error) return error == asio::error::would_block;
      ++accepted_;
      const int excess = connection_count() - service_.settings().limits.max_connections;
      if (excess >= kMaxConnectionsBeingRefused) {
        service_.metrics().count_refusal(Status::Unavailable);
        continue;
      }
      auto connection = std::make_shared<Connection>(service_, std::move(socket), tls_ ? &*tls_ : nullptr, excess >= 0);
      asio::post(thread.context, [&thread, connection = std::move(connection)] {
        thread.connections.push_back(connection);
        connection->start();
      });
    }
  }

  Service& service_;
  std::optional<asio::ssl::context> tls_;
  std::deque<IoThread> threads_;
  tcp::acceptor acceptor_;
  const Address address_;
  std::optional<Clock::time_point> drain_began_;
  std::atomic<bool> is_closed_ = false;
  // Only the acceptor's thread uses these.
  bool is_awaiting_ = false;
  size_t accepted_ = 0;
};

}  // namespace

std::unique_ptr<Listener> listen_for_http(Service& service, const Address& address) {
  try {
    return std::make_unique<HttpListener>(service, address);
  } catch (const boost::system::system_error& error) {
    const bool is_about_tls = error.code().category() == asio::error::get_ssl_category();
    refuse(Status::Unavailable, "cannot listen for HTTP on {}: {}{}", address.to_string(),
           is_about_tls ? "the TLS files cannot be used: " : "", error.code().message());
  }
}

}  // namespace jumar::serve
