#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/io/middleman.hpp>
#include <caf/openssl/manager.hpp>
#include <caf/openssl/publish.hpp>
#include <caf/openssl/remote_actor.hpp>
#include <caf/scoped_actor.hpp>
#include <catch2/catch_test_macros.hpp>
#include <filesystem>
#include <fstream>

#include <jumar/node.hpp>

#include "actors/cluster/transport/credentials.hpp"
#include "actors/cluster/transport/link.hpp"

// Shows why actors/cluster/transport/tls_socket.cpp exists. If a later CAF fails this test, its own sockets may do.

namespace jumar::actors {
namespace {

struct TlsConfig : caf::actor_system_config {
  explicit TlsConfig(const Credentials& credentials) {
    load<caf::io::middleman>().load<caf::openssl::manager>();
    set("scheduler.max-threads", 1);
    openssl_cafile = credentials.authority;
    openssl_certificate = credentials.certificate;
    openssl_key = credentials.key;
  }
};

struct ByteCounter : caf::event_based_actor {
  using event_based_actor::event_based_actor;

  caf::behavior make_behavior() override {
    return {[](const std::string& bytes) { return uint64_t{bytes.size()}; }};
  }
};

TEST_CASE("CAF's own TLS sockets take a message past the size limit from a revoked peer") {
  std::string folder = std::filesystem::temp_directory_path() / "jumar-XXXXXX";
  REQUIRE(mkdtemp(folder.data()) != nullptr);
  const Credentials node = open_credentials(folder + "/node");
  issue_credentials(folder + "/revoked", node.folder);
  const std::string list = revoke_credentials(folder + "/revoked", node.folder);
  // CAF has no setting for the list. OpenSSL also reads lists from the authority's file, but is never told to use them.
  std::ofstream(node.authority, std::ios::app) << std::ifstream(list).rdbuf();

  uint64_t received = 0;
  {
    TlsConfig node_config(node);
    TlsConfig client_config(open_credentials(folder + "/revoked"));
    caf::actor_system node_system(node_config);
    caf::actor_system client_system(client_config);
    const caf::actor counter = node_system.spawn<ByteCounter, caf::hidden>();
    if (const auto port = caf::openssl::publish(counter, 0, "127.0.0.1")) {
      if (const auto remote = caf::openssl::remote_actor(client_system, "127.0.0.1", *port)) {
        caf::scoped_actor(client_system)
            ->request(*remote, caf::infinite, std::string(2 * kMaxFrameBytes, 'x'))
            .receive([&](uint64_t bytes) { received = bytes; }, [](const caf::error&) {});
      }
    }
    caf::anon_send_exit(counter, caf::exit_reason::user_shutdown);
  }
  std::filesystem::remove_all(folder);
  CHECK(received == 2 * kMaxFrameBytes);
}

}  // namespace
}  // namespace jumar::actors
