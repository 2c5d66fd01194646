#pragma once

#include <atomic>
#include <caf/io/basp_broker.hpp>
#include <caf/io/doorman.hpp>
#include <caf/io/scribe.hpp>
#include <map>
#include <memory>
#include <string>

#include "actors/cluster/transport/credentials.hpp"
#include "actors/cluster/transport/resolver.hpp"

namespace jumar::actors {

class TlsScribe;

/// Why a socket was closed. It is empty while the socket is open.
using CloseReason = std::shared_ptr<const std::string>;

constexpr const char* kStrangerReason = "it did not answer in this protocol; every machine needs the same version";

/// Makes the sockets that CAF's actor protocol runs on, out of CAF's own streams and TLS sessions.
///
/// Those that caf::openssl::publish and remote_actor make will not do in 0.17.6. They check no revocation list and
/// accept a message of any size. A connect cannot be interrupted, a silent caller is never dropped and keeps a core
/// busy, a frozen peer holds up the exit, and one refused caller fails the next read of a healthy connection.
/// tests/actors/caf_sockets/ shows the first two.
///
/// It must outlive the actor system. Except for dial() and listen(), use it on the multiplexer's thread only.
class TlsSockets {
 public:
  struct Listener {
    caf::io::doorman_ptr doorman;
    std::string address;
  };

  TlsSockets(Credentials credentials, Resolver resolver)
      : credentials_(std::move(credentials)), resolver_(std::move(resolver)) {}

  const Credentials& credentials() const { return credentials_; }
  const Resolver& resolver() const { return resolver_; }

  /// Blocks for a few seconds at most, or until abandon_dials(). Throws ErrorCode::Unavailable with the reason.
  caf::io::scribe_ptr dial(caf::actor_system& system, const std::string& address);
  void abandon_dials() { abandoned_ = true; }
  /// A missing host means loopback.
  Listener listen(caf::actor_system& system, const std::string& address);

  static CloseReason close_reason_of(const caf::io::scribe& dialled);
  /// Null if the socket is gone.
  CloseReason close_reason_of(caf::io::connection_handle socket) const;
  /// Reads the revocation list again, and closes the sockets of the peers that it names.
  void close_revoked();

 private:
  friend class TlsScribe;

  const Credentials credentials_;
  const Resolver resolver_;
  std::atomic<bool> abandoned_ = false;
  std::map<caf::io::connection_handle, TlsScribe*> in_use_;
};

}  // namespace jumar::actors
