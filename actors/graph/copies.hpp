#pragma once

#include "actors/core/background.hpp"
#include "actors/graph/graph_context.hpp"
#include "hal/device/device_tensor.hpp"

// Copies that a graph makes outside its plans. Each ends in a Resume message.

namespace jumar::actors {

/// Copying this much takes about 50 µs, which is what waking another thread would cost.
constexpr uint64_t kMaxBytesCopiedInHandler = 512 << 10;

enum class CopyCost : uint8_t { Small, Large };

/// A copy to or from a card's memory blocks, so it counts as large whatever its size.
inline CopyCost cost_of_copying(std::span<const Value> values) {
  const bool blocks = std::ranges::any_of(values, hal::is_opaque, &Value::tensor);
  return blocks || bytes_of(values) > kMaxBytesCopiedInHandler ? CopyCost::Large : CopyCost::Small;
}

/// Calls `copy(traffic)`, in the background if it is large, and sends the graph a Resume with the values that it
/// returns. `request` does not end before then. `ticket` names the step that waits, or is 0.
template <class Copy>
void start_copy(const GraphContext& graph, GraphRequest& request, uint64_t ticket, CopyCost cost, Copy copy) {
  ++request.copies;
  const fb::ResumeFields fields{.request = request.id, .ticket = ticket};
  auto work = [copy = std::move(copy)](JobResult<fb::Resume>& result) mutable {
    hal::Traffic traffic;
    result.payload = copy(traffic);
    result.fields.bytes_to_device = traffic.to_device;
    result.fields.bytes_to_host = traffic.to_host;
  };
  const Actor& actor = graph.actor;
  if (cost == CopyCost::Large) {
    run_in_background<fb::Resume>(actor, actor.self(), fields, std::move(work));
  } else {
    Message resume = run_job<fb::Resume>(fields, std::move(work));
    actor.tell(actor.self(), std::move(resume));
  }
}

}  // namespace jumar::actors
