#include "actors/cluster/errand.hpp"
#include "actors/graph/graph_actor.hpp"

namespace jumar::actors {

void GraphActor::send_out(RequestState& request) {
  if (request.goal == fb::Goal::Run && std::ranges::any_of(request.inputs, hal::is_opaque, &Value::tensor)) {
    const auto download = [&request](hal::Traffic& traffic) {
      for (Value& input : request.inputs) {
        if (hal::is_opaque(input.tensor)) input = hal::copy_to_host(input.tensor, &traffic);
      }
    };
    return offload(request, download, [this, &request](const std::optional<Error>& error) {
      error || request.error ? abort(request, request.error ? *request.error : *error) : send_out(request);
    });
  }
  const auto errand = std::make_shared<Errand>(request.shared_from_this(), request.id, number_, self(), definition_,
                                               request.root->region, request.goal == fb::Goal::Run, request.device);
  try {
    for (const Value& input : request.inputs) errand->inputs.push_back(detach(input));
  } catch (...) {
    return abort(request, current_error());
  }
  request.errand = errand;
  tell(node_, Message::of<fb::Dispatch>(request.id).with(errand));
}

void GraphActor::came_back(Errand& errand) {
  const RequestPtr request = std::move(errand.request);
  request->errand.reset();
  counters_.retried += errand.losses;
  if (!request->error) request->error = std::move(errand.error);
  request->outputs = std::move(errand.outputs);
  end_if_idle(*request);
}

}  // namespace jumar::actors
