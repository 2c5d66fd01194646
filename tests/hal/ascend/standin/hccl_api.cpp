#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "messages/values/numeric.hpp"
#include "tests/hal/ascend/standin/communicator.hpp"

using namespace standin;
using jumar::DType;
using Parts = std::map<uint32_t, Round::Part>;

namespace {

DType type_numbered(int type) {
  using enum DType;
  constexpr std::array kTypes = {I8, I16, I32, F16, F32, I64, U64, U8, U16, U32, F64, BF16};
  return kTypes.at(type);
}

size_t bytes_of(uint64_t count, int type) { return count * jumar::bits_of(type_numbered(type)) / 8; }

struct Call {
  const char* name;
  uint64_t count;
  int type;
  uint32_t detail;  // the reduction, root or peer
  void* communicator;
  void* stream;
  const void* from;
  void* to;
};

/// The last rank's stream to get here does the work for all.
int collective(const Call& call, const std::function<void(const Parts&)>& exchange) {
  return api(call.name, [&] {
    const auto own = get<Communicator>(call.communicator);
    const auto stream = own_stream(call.stream);
    const std::string name = call.name;
    if (own->context != stream->context || stream->capture) violation("a collective in another context, or a capture");
    expect(!is_310p() || name.starts_with("HcclAll"), 5, "not on this chip");
    const bool pairwise = name == "HcclSend" || name == "HcclRecv";
    const auto [sender, receiver] =
        name == "HcclSend" ? std::pair(own->rank, call.detail) : std::pair(call.detail, own->rank);
    const std::string channel = pairwise ? std::to_string(sender) + ">" + std::to_string(receiver) : "all";
    const std::string description = (pairwise ? channel : name + std::to_string(call.detail)) + " " +
                                    std::to_string(call.count) + " " + std::to_string(call.type);
    std::weak_ptr<Round>& slot = own->world->rounds[{channel, own->turns[channel]++}];
    const auto round = slot.expired() ? std::make_shared<Round>(description) : slot.lock();
    slot = round;
    if (round->description != description) violation("ranks disagree on a collective");
    round->parts[own->rank] = {call.from, call.to, {stream, stream->submitted()}};
    enqueue(stream,
            {[round, exchange, needed = pairwise ? 2 : own->world->ranks] {
               if (round->done) return true;
               if (round->parts.size() < needed) return false;
               if (!std::ranges::all_of(round->parts, [](const auto& part) { return advance(part.second.before); }))
                 return false;
               exchange(round->parts);
               return round->done = true;
             },
             {call.from, call.to}});
  });
}

/// From the one part that has a source to all that have a destination.
std::function<void(const Parts&)> spread(size_t bytes) {
  return [bytes](const Parts& parts) {
    const void* source =
        std::ranges::find_if(parts, [](const auto& part) { return part.second.from != nullptr; })->second.from;
    for (const auto& [rank, part] : parts) {
      if (part.to != nullptr) std::memmove(reach(part.to, bytes), reach(source, bytes), bytes);
    }
  };
}

}  // namespace

STANDIN_EXPORT int HcclAllReduce(void* from, void* to, uint64_t count, int type, int op, void* communicator,
                                 void* stream) {
  return collective({__func__, count, type, static_cast<uint32_t>(op), communicator, stream, from, to},
                    [=](const Parts& parts) {
                      const DType dtype = type_numbered(type);
                      for (int64_t i = 0; i < static_cast<int64_t>(count); ++i) {
                        double total = std::array<double, 4>{0, 1, -HUGE_VAL, HUGE_VAL}.at(op);
                        for (const auto& [rank, part] : parts) {
                          const double x = jumar::load_number(dtype, reach(part.from, bytes_of(count, type)), i);
                          total = std::array{total + x, total * x, std::max(total, x), std::min(total, x)}[op];
                        }
                        for (const auto& [rank, part] : parts)
                          jumar::store_number(dtype, reach(part.to, bytes_of(count, type)), i, total);
                      }
                    });
}

STANDIN_EXPORT int HcclAllGather(void* from, void* to, uint64_t count, int type, void* communicator, void* stream) {
  return collective(
      {__func__, count, type, 0, communicator, stream, from, to}, [bytes = bytes_of(count, type)](const Parts& parts) {
        for (const auto& [rank, source] : parts) {
          for (const auto& [other, part] : parts) {
            std::memmove(reach(part.to, bytes * parts.size()) + rank * bytes, reach(source.from, bytes), bytes);
          }
        }
      });
}

STANDIN_EXPORT int HcclBroadcast(void* data, uint64_t count, int type, uint32_t root, void* communicator,
                                 void* stream) {
  return collective({__func__, count, type, root, communicator, stream, data, data}, [=](Parts parts) {
    for (auto& [rank, part] : parts) part.from = rank == root ? part.from : nullptr;
    spread(bytes_of(count, type))(parts);
  });
}

STANDIN_EXPORT int HcclSend(void* data, uint64_t count, int type, uint32_t peer, void* communicator, void* stream) {
  return collective({__func__, count, type, peer, communicator, stream, data, nullptr}, spread(bytes_of(count, type)));
}

STANDIN_EXPORT int HcclRecv(void* data, uint64_t count, int type, uint32_t peer, void* communicator, void* stream) {
  return collective({__func__, count, type, peer, communicator, stream, nullptr, data}, spread(bytes_of(count, type)));
}
