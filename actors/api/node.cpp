#include <jumar/node.hpp>

#include "actors/api/session_port.hpp"
#include "actors/cluster/transport/endpoint.hpp"

namespace jumar {
namespace {

std::shared_ptr<actors::SessionPort> serving_port(const ServeOptions& options, SessionOptions session) {
  if (!session.nodes.empty()) fail(ErrorCode::InvalidArgument, "a server uses no other nodes");
  actors::parse_endpoint(options.listen);
  if (!options.advertise.empty()) actors::parse_endpoint(options.advertise);
  return std::make_shared<actors::SessionPort>(std::move(session), actors::Environment(), nullptr,
                                               actors::Serving{options.advertise, {options.operators}});
}

}  // namespace

Server::Server(const ServeOptions& options, SessionOptions session)
    : session_(serving_port(options, std::move(session))),
      address_(session_.port()->context().link()->listen(options.listen)) {}

void Server::drain() { session_.port()->drain(); }

std::vector<DeviceStatus> list_devices(const SessionOptions& options) {
  const Session session(std::make_shared<actors::SessionPort>(options));
  return session.port()->remote_devices();
}

}  // namespace jumar
