#pragma once

#include "actors/core/actor.hpp"
#include "actors/generate/sampler.hpp"
#include "actors/generate/scheduler.hpp"

namespace jumar::actors {

struct GeneratorParts {
  PortPtr step;     // the graph of decoder::PagedDecoder
  PortPtr encoder;  // that of decoder::PagedEncoder, or null
  Tensor cache;
  Scheduler::Limits limits;
  Suppression suppression;
};

/// Owns a model's conversations and its cache. It keeps one step at a time under way on the graph, for as long as there
/// is a conversation. messages/schema/generate.fbs lists its messages.
std::unique_ptr<Actor> make_generator_actor(GeneratorParts parts);

/// The inputs of the graph that runs `batch`. `source` is the encoder's input.
std::vector<Value> inputs_of(const Batch& batch, const Tensor& cache, const Tensor& source = {});

}  // namespace jumar::actors
