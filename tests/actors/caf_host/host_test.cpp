#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/scoped_actor.hpp>
#include <jumar/actors.hpp>

#include "messages/protocol_generated.h"
#include "tests/actors/session/fixtures.hpp"

namespace jumar::testing {
namespace {

template <class Body>
std::string envelope(uint64_t request) {
  flatbuffers::FlatBufferBuilder builder;
  typename Body::Builder fields(builder);
  fields.add_request(request);
  const auto body = fields.Finish();
  builder.Finish(fb::CreateEnvelope(builder, fb::BodyTraits<Body>::enum_value, body.Union()));
  return {reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()};
}

TEST_CASE("a host's actor runs a graph, and the host's system outlives the session") {
  caf::actor_system_config config;
  caf::actor_system system(config);
  const caf::scoped_actor self(system);
  const auto unexpected = [&](const caf::error& error) { FAIL(system.render(error)); };
  const Inputs inputs{scalar(2), row({1})};
  caf::actor graph;
  {
    Session session = make_session(system);
    graph = spawn_graph_actor(system, session.add("g", model_named("count_to")));
    const auto ask = [graph, inputs](caf::event_based_actor* client, const caf::actor& parent) {
      client->request(graph, caf::infinite, inputs).then([=](const Result& result) { client->send(parent, result); });
    };
    system.spawn(ask, caf::actor(self));
    self->receive([](const Result& result) { CHECK(first(result.outputs) == Floats{3}); });

    auto endless = self->request(graph, caf::infinite, envelope<fb::Run>(7), Inputs{scalar(INT64_MAX), row({1})});
    self->send(graph, envelope<fb::Cancel>(7));
    endless.receive(
        [](const std::string& bytes, const Result&) {
          const fb::Done& done = *fb::GetEnvelope(bytes.data())->body_as_Done();
          CHECK(done.request() == 7);
          CHECK(done.failure()->code() == static_cast<int>(ErrorCode::Cancelled));
        },
        unexpected);
    self->request(graph, caf::infinite, std::string("garbage"), inputs)
        .receive([](const std::string&, const Result&) { FAIL("it took a malformed message"); },
                 [](const caf::error& error) { CHECK(error == caf::sec::unexpected_message); });
  }
  self->request(graph, caf::infinite, inputs)
      .receive([](const Result& result) { CHECK(result.error->code() == ErrorCode::NotFound); }, unexpected);
}

}  // namespace
}  // namespace jumar::testing
