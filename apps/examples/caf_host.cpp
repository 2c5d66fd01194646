// A host that already uses CAF lends its actor system, and messages a graph like any other actor.

#include <iostream>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/scoped_actor.hpp>
#include <jumar/actors.hpp>

constexpr auto kSquare = R"(
  <ir_version: 10, opset_import: ["": 21]>
  square (float[N] x) => (float[N] y) { y = Mul(x, x) })";

// One of the host's own actors. It answers a number with its square, or with the reason why it cannot.
caf::behavior squarer(caf::event_based_actor* self, const caf::actor& graph) {
  return {[=](float number) {
    auto answer = self->make_response_promise<std::string>();
    const jumar::Inputs inputs = {{"x", jumar::Tensor::of<float>({1}, {number})}};
    self->request(graph, caf::infinite, inputs).then([=](const jumar::Result& result) mutable {
      answer.deliver(result.error ? std::string(jumar::name_of(result.error->code()))
                                  : std::to_string(result.outputs[0].tensor.number_at(0)));
    });
    return answer;
  }};
}

int main() {
  caf::actor_system_config config;
  caf::actor_system system(config);
  const caf::scoped_actor self(system);
  const auto ask = [&](const caf::actor& actor, float number) {
    self->request(actor, caf::infinite, number)
        .receive([](const std::string& answer) { std::cout << answer << '\n'; },
                 [&](const caf::error& error) { std::cout << system.render(error) << '\n'; });
  };

  caf::actor worker;
  {
    jumar::Session session = jumar::make_session(system);
    const jumar::GraphHandle graph = session.add("square", jumar::Model::from_text(kSquare));
    worker = system.spawn(squarer, jumar::spawn_graph_actor(system, graph));
    ask(worker, 7);
  }
  ask(worker, 8);  // the session has ended, and the host's actors live on
}
