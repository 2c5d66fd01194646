#include <cstring>

#include "tests/hal/ascend/standin/communicator.hpp"

using namespace standin;

namespace {

constexpr size_t kRootInfoBytes = 4108;

std::vector<std::shared_ptr<World>> worlds;

}  // namespace

STANDIN_EXPORT int HcclGetRootInfo(char* info) {
  return api(__func__, [&] {
    current_context();
    std::memset(info, 0, kRootInfoBytes);
    const size_t number = worlds.size();
    std::memcpy(info + kRootInfoBytes - sizeof number, &number, sizeof number);
    worlds.push_back(std::make_shared<World>());
  });
}

STANDIN_EXPORT int HcclCommInitRootInfo(uint32_t ranks, const char* info, uint32_t rank, void** handle) {
  return api(__func__, [&] {
    size_t number = 0;
    std::memcpy(&number, info + kRootInfoBytes - sizeof number, sizeof number);
    const auto communicator = std::make_shared<Communicator>();
    communicator->world = worlds.at(number);
    communicator->context = current_context();
    communicator->rank = rank;
    World& world = *communicator->world;
    expect(rank < ranks && world.joined < ranks && (world.ranks == 0 || world.ranks == ranks), kHcclParameter,
           "a bad rank");
    world.ranks = ranks;
    ++world.joined;
    await([&] { return world.joined == ranks; });
    *handle = keep(communicator);
  });
}

STANDIN_EXPORT int HcclCommDestroy(void* handle) {
  return api(__func__, [&] { get<Communicator>(handle), forget(handle); });
}
