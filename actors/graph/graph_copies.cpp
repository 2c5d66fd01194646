#include "actors/graph/graph_actor.hpp"
#include "actors/graph/operands.hpp"

// Copies that no plan makes. Those to or from a card's memory block, so they are slow jobs.

namespace jumar::actors {
namespace {

/// The cargo of Resume.
struct Chore {
  RequestState* request = nullptr;
  GraphActor::Sequel then;
  hal::Traffic traffic;
  std::optional<Error> error;
};

/// The outputs that still have to be copied to the caller's buffers. Throws if one does not fit.
std::vector<size_t> unwritten_buffers(const RequestState& request, const Model& model) {
  std::vector<size_t> unwritten;
  for (size_t i = 0; i < request.into.size(); ++i) {
    const Tensor& buffer = request.into[i];
    const Value& output = request.outputs[i];
    if (buffer.dtype() == DType::Undefined || is_absent(output)) continue;
    if (output.kind != ValueKind::Tensor || output.tensor.dtype() != buffer.dtype() ||
        output.tensor.shape() != buffer.shape()) {
      fail(ErrorCode::InvalidArgument, "the buffer for the output '{}' is {}, but the output is {}",
           model.outputs()[i].name, buffer.describe(),
           output.kind == ValueKind::Tensor ? output.tensor.describe() : "not a tensor");
    }
    unwritten.push_back(i);
  }
  return unwritten;
}

}  // namespace

void GraphActor::offload(RequestState& request, std::function<void(hal::Traffic&)> work, Sequel then) {
  ++request.chores;
  stage().executor().post_slow(
      [chore = std::make_shared<Chore>(&request, std::move(then)), work = std::move(work), self = self()]() mutable {
        try {
          std::exchange(work, nullptr)(chore->traffic);
        } catch (...) {
          chore->error = current_error();
        }
        send(self, self, Message::of<fb::Resume>().with(std::move(chore)));
      });
}

void GraphActor::resume(const Message& message) {
  Chore& chore = *message.cargo<Chore>();
  --chore.request->chores;
  count(chore.traffic);
  std::exchange(chore.then, nullptr)(chore.error);
}

void GraphActor::count(const hal::Traffic& traffic) {
  counters_.bytes_to_device += traffic.to_device;
  counters_.bytes_to_host += traffic.to_host;
}

void GraphActor::move_inputs(Step& step, std::vector<Move> planned) {
  const auto moves = std::make_shared<std::vector<Move>>(std::move(planned));
  RequestState& request = *step.request;
  move(step, asking_);
  const auto work = [moves, device = step.binding->resident().device](hal::Traffic& traffic) {
    for (Move& each : *moves) each.carry_out(*device, traffic);
  };
  offload(request, work, [this, moves, &request, id = step.id](const std::optional<Error>& error) {
    const std::vector<Move> done = std::move(*moves);
    const auto waiting = std::ranges::find(asking_, id, &Step::id);
    if (waiting == asking_.end()) return end_if_idle(request);
    if (error) return device_failed(*waiting, *error, devices_[waiting->device].epoch);
    for (const Move& copy : done) {
      waiting->inputs[copy.input] = copy.tensor;
      if (waiting->is_first) request.moved[copy.input] = copy.tensor;
      counters_.moved_bytes += copy.tensor.byte_size();
    }
    move(*waiting, granted_);
  });
}

bool GraphActor::fill_buffers(RequestState& request) {
  if (request.goal != fb::Goal::Run) return true;
  const std::vector<size_t> unwritten = unwritten_buffers(request, definition_->model());
  const auto copy = [&request, unwritten](hal::Traffic& traffic) {
    for (const size_t i : unwritten) {
      hal::copy_tensor(std::exchange(request.outputs[i], {}).tensor, request.into[i], &traffic);
    }
  };
  const auto blocks = [&](size_t i) { return hal::is_opaque(request.into[i]); };
  if (std::ranges::any_of(unwritten, blocks)) {
    offload(request, copy, [this, &request](const std::optional<Error>& error) {
      error ? abort(request, *error) : end_if_idle(request);
    });
    return false;
  }
  hal::Traffic none;
  copy(none);
  for (size_t i = 0; i < request.into.size(); ++i) {
    if (request.into[i].dtype() != DType::Undefined) request.outputs[i].tensor = std::move(request.into[i]);
  }
  return true;
}

}  // namespace jumar::actors
