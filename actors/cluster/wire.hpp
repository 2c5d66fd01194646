#pragma once

#include "actors/core/message.hpp"

namespace jumar::actors {

/// One stage of a request's route.
struct Hop {
  uint64_t node = 0;  // its incarnation
  std::string address;
  uint64_t ticket = 0;
  int device = 0;
};

inline std::vector<Hop> hops_of(const fb::Execute& order) {
  std::vector<Hop> hops;
  for (const fb::Hop* hop : *order.hops())
    hops.push_back({hop->node(), hop->address()->str(), hop->ticket(), hop->device()});
  return hops;
}

inline Message execute_message(uint64_t attempt, const std::vector<Hop>& hops) {
  return Message::of<fb::Execute>(attempt, [&](flatbuffers::FlatBufferBuilder& builder) {
    std::vector<flatbuffers::Offset<fb::Hop>> written;
    for (const Hop& hop : hops)
      written.push_back(fb::CreateHopDirect(builder, hop.node, hop.address.c_str(), hop.ticket, hop.device));
    return builder.CreateVector(written);
  });
}

}  // namespace jumar::actors
