#include <caf/event_based_actor.hpp>
#include <caf/send.hpp>
#include <jumar/actors.hpp>
#include <map>

#include "actors/api/session_port.hpp"

namespace jumar {
namespace {

using Ended = caf::atom_constant<caf::atom("jumar_end")>;

/// Null unless `bytes`, which came from outside, are a well-formed Body.
template <class Body>
const Body* verified(const std::string& bytes) {
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  return fb::VerifyEnvelopeBuffer(verifier) ? fb::GetEnvelope(bytes.data())->body_as<Body>() : nullptr;
}

class GraphFront final : public caf::event_based_actor {
 public:
  GraphFront(caf::actor_config& config, GraphHandle graph) : event_based_actor(config), graph_(std::move(graph)) {}

  caf::behavior make_behavior() override {
    set_default_handler(caf::drop);
    return {
        [this](const Inputs& inputs) { start(inputs, std::nullopt); },
        [this](const std::string& bytes, const Inputs& inputs) {
          const auto* run = verified<fb::Run>(bytes);
          if (run == nullptr) return refuse();
          start(inputs, run->request(), run->priority());
        },
        [this](const std::string& bytes) {
          const auto* cancel = verified<fb::Cancel>(bytes);
          if (!cancel) return refuse();
          for (const auto& [ticket, call] : calls_) {
            if (call.number == cancel->request() && call.promise.source() == current_sender()) call.request.cancel();
          }
        },
        [this](Ended, uint64_t ticket, const Result& result) { answer(ticket, result); },
    };
  }

  void on_exit() override {
    for (const auto& [ticket, call] : std::exchange(calls_, {})) call.request.cancel();
  }

 private:
  struct Call {
    caf::response_promise promise;  // keeps this actor alive
    std::optional<uint64_t> number;
    Request request;
  };

  void refuse() { make_response_promise().deliver(caf::make_error(caf::sec::unexpected_message)); }

  void start(const Inputs& inputs, std::optional<uint64_t> number, int priority = 0) {
    // A promise belongs to this actor's turns, so the callback only sends the result here.
    const auto ended = [self = address(), ticket = ++tickets_](Result result) {
      if (const auto alive = caf::actor_cast<caf::actor>(self)) {
        caf::anon_send(alive, Ended::value, ticket, std::move(result));
      }
    };
    calls_.emplace(tickets_,
                   Call{make_response_promise(), number, graph_.submit(inputs, ended, {.priority = priority})});
  }

  void answer(uint64_t ticket, const Result& result) {
    const auto entry = calls_.extract(ticket);
    if (!entry) return;
    Call& call = entry.mapped();
    if (call.number) {
      call.promise.deliver(std::string(actors::done_message(*call.number, result.error).text_view()), result);
    } else {
      call.promise.deliver(result);
    }
  }

  GraphHandle graph_;
  std::map<uint64_t, Call> calls_;
  uint64_t tickets_ = 0;
};

}  // namespace

Session make_session(caf::actor_system& system, SessionOptions options) {
  return Session(std::make_shared<actors::SessionPort>(std::move(options), actors::Environment{.system = &system}));
}

caf::actor spawn_graph_actor(caf::actor_system& system, GraphHandle graph) {
  return system.spawn<GraphFront>(std::move(graph));
}

}  // namespace jumar
