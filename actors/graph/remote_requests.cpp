#include "actors/graph/remote_requests.hpp"

#include "actors/graph/copies.hpp"

namespace jumar::actors {

void RemoteRequests::start(GraphRequest& request) {
  request.phase = GraphRequest::Phase::CopyingInputs;
  const CopyCost cost = cost_of_copying(request.operands.inputs);
  auto copy = [inputs = std::move(request.operands.inputs),
               runs = request.goal == fb::Goal::Run](hal::Traffic& traffic) {
    Values copies;
    for (const Value& input : inputs) {
      const bool must_download = runs && hal::is_opaque(input.tensor);
      copies.push_back(must_download ? Value(hal::copy_to_host(input.tensor, &traffic)) : detach(input));
    }
    return copies;
  };
  start_copy(graph_, request, 0, cost, std::move(copy));
}

void RemoteRequests::inputs_copied(GraphRequest& request, Values inputs) {
  if (request.error) return;
  request.phase = GraphRequest::Phase::Remote;
  const fb::DispatchFields fields{.request = request.id,
                                  .graph = graph_.number,
                                  .goal = request.goal,
                                  .priority = request.urgency.priority,
                                  .device = request.device};
  graph_.actor.tell(graph_.node,
                    Message::of<fb::Dispatch>(fields, {graph_.definition, request.operands.root, std::move(inputs)}));
}

void RemoteRequests::returned(Message& message) {
  const fb::Dispatched& result = message.body<fb::Dispatched>();
  GraphRequest* request = requests_.find(result.request());
  JUMAR_ASSERT(request != nullptr && request->phase == GraphRequest::Phase::Remote);
  request->phase = GraphRequest::Phase::InSteps;
  graph_.counters.retried += result.retries();
  if (!request->error) request->error = error_in(result);
  request->results.outputs = std::move(message.payload<fb::Dispatched>());
  request->results.outputs.resize(graph_.definition->model().outputs().size());
  requests_.note_if_idle(*request);
}

}  // namespace jumar::actors
