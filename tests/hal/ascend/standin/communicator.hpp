#pragma once

#include "messages/plan/op.hpp"
#include "tests/hal/ascend/standin/machine.hpp"

#pragma GCC visibility push(default)
namespace standin {

constexpr int kHcclParameter = 1;

/// One collective, as far as its ranks have submitted it.
struct Round {
  struct Part {
    const void* from;
    void* to;
    Mark before;
  };
  std::string description;
  std::map<uint32_t, Part> parts;  // by rank
  bool done = false;
};

struct World {
  uint32_t ranks = 0;
  uint32_t joined = 0;
  std::map<std::pair<std::string, int>, std::weak_ptr<Round>> rounds;  // by channel and turn
};

struct Communicator : Object {
  std::shared_ptr<World> world;
  std::shared_ptr<Context> context;
  uint32_t rank = 0;
  std::map<std::string, int> turns;  // by channel
};

}  // namespace standin
#pragma GCC visibility pop
