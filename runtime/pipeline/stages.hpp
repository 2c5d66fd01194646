#pragma once

#include "hal/device/profile.hpp"
#include "runtime/slice/slice.hpp"

// Cuts a model into stages that run one after another. Each stage's outputs are the next one's inputs, in order; the
// first takes the model's inputs, and the last gives its outputs.

namespace jumar {

using SourcePtr = std::shared_ptr<const frontend::SourceGraph>;

/// The bytes of a graph's distinct weights, its bodies' included.
uint64_t weight_bytes(const frontend::SourceGraph& graph);

/// Cuts `model` into one stage for each of the devices whose memories are given, or fewer if the model is too short.
/// The cuts minimise the slowest stage's modelled time, transfers included, for inputs shaped like `example`.
/// Throws ErrorCode::ResourceExhausted if the weights cannot be made to fit.
std::vector<SourcePtr> balance_stages(const Region& model, std::span<const Value> example,
                                      std::span<const uint64_t> memories, const hal::Profile& profile);

/// A collective operator between two stages. Its result follows the earlier stage's outputs, as one more input.
struct StageCollective {
  Region alone;     // the operator, with its operand as the only input
  int operand = 0;  // among the earlier stage's outputs; -1 if it takes none
};

struct CollectiveStages {
  std::vector<SourcePtr> stages;
  std::vector<StageCollective> collectives;  // one between each two stages
};

/// Cuts a model at each of its collective operators.
CollectiveStages split_at_collectives(const SourcePtr& model);
bool has_collectives(const frontend::SourceGraph& graph);

}  // namespace jumar
