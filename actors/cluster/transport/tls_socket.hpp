#pragma once

#include <atomic>
#include <caf/io/doorman.hpp>
#include <caf/io/scribe.hpp>
#include <string>

// CAF 0.17 offers TLS only under its own actor protocol, whose messages have no size limit and whose connect cannot be
// interrupted. These join its TLS session to its sockets, for a broker.

namespace jumar::actors {

/// Blocks for a few seconds at most, or until `abandoned`. Throws ErrorCode::Unavailable with the reason.
caf::io::scribe_ptr dial_tls(caf::actor_system& system, const std::string& address, const std::atomic<bool>& abandoned);

struct Listener {
  caf::io::doorman_ptr doorman;
  std::string address;
};
/// A missing host means loopback.
Listener listen_tls(caf::actor_system& system, const std::string& address);

/// Why the last read or write on this thread failed.
std::string last_tls_failure();

}  // namespace jumar::actors
