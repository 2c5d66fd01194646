#include "runtime/plan/memory/memory_trace.hpp"

#include <algorithm>
#include <map>

#include "hal/device/layout.hpp"
#include "runtime/plan/memory/arena.hpp"

namespace jumar {
namespace {

/// For each byte of an arena, its last writer and the readers since.
class ByteUsers {
 public:
  void read(size_t begin, size_t end, int task) {
    for (auto [range, last] = split(begin, end); range != last; ++range) range->second.push_back(task);
  }

  /// Adds the other tasks that used these bytes to `earlier`.
  void write(size_t begin, size_t end, int task, std::vector<int>& earlier) {
    const auto [first, last] = split(begin, end);
    for (auto range = first; range != last; ++range) {
      std::ranges::remove_copy(range->second, std::back_inserter(earlier), task);
    }
    users_.erase(first, last);
    users_[begin] = {task};
  }

 private:
  using Ranges = std::map<size_t, std::vector<int>>;  // by first byte; a range lasts until the next one starts

  /// Makes a range start at `at`, with the users of the range that held that byte.
  Ranges::iterator split(size_t at) { return users_.try_emplace(at, std::prev(users_.upper_bound(at))->second).first; }
  std::pair<Ranges::iterator, Ranges::iterator> split(size_t begin, size_t end) { return {split(begin), split(end)}; }

  Ranges users_ = {{0, {}}};
};

int64_t constant_bytes_of(const Plan& plan) {
  int64_t bytes = 0;
  for (const ConstantPtr& constant : plan.constants) {
    if (constant->dtype() != DType::String) bytes += byte_count(constant->dtype(), element_count(constant->shape()));
  }
  for (const Kernel& kernel : plan.kernels) {
    if (const auto* loop = std::get_if<Loop>(&kernel.op)) bytes += constant_bytes_of(*loop->body);
  }
  return bytes;
}

int64_t peak_on(Side side, const Plan& plan, const MemoryTrace& trace) {
  std::vector<Lifetime> lifetimes;
  for (size_t buffer = 0; buffer < trace.buffers.size(); ++buffer) {
    const auto& [bytes, first, last] = trace.buffers[buffer];
    if (first >= 0 && plan.buffers[buffer].side == side) lifetimes.push_back({bytes, {first}, {last}});
  }
  return peak_of(lifetimes, static_cast<int>(trace.reuses_after.size()));
}

}  // namespace

MemoryTrace trace_memory(const Plan& plan, std::span<const int64_t> symbols) {
  const hal::Layout layout(plan, symbols);
  MemoryTrace trace{.constant_bytes = constant_bytes_of(plan),
                    .buffers = std::vector<MemoryTrace::Buffer>(plan.buffers.size())};
  std::map<Side, ByteUsers> arenas;
  for (int index = 0; index < std::ssize(plan.commands); ++index) {
    const Command& command = plan.commands[index];
    if (command.event >= 0) continue;
    const int task = static_cast<int>(trace.reuses_after.size());
    std::vector<int>& earlier = trace.reuses_after.emplace_back();
    const std::span<const hal::Location> locations = layout.operands(index);
    for (size_t i = 0; i < locations.size(); ++i) {
      const bool writes = i >= command.inputs.size();
      const size_t slot = writes ? i - command.inputs.size() : i;
      const int buffer = (writes ? command.outputs : command.inputs)[slot].buffer;
      if (plan.buffers[buffer].home != PlanBuffer::Home::Arena) continue;
      MemoryTrace::Buffer& use = trace.buffers[buffer];
      use = {plan.buffers[buffer].bytes.evaluate(symbols), use.first < 0 ? task : use.first, task};

      Size bytes = command.bytes;
      if (command.kernel >= 0) {
        const Kernel& kernel = plan.kernels[command.kernel];
        bytes = writes ? kernel.outputs[slot].bytes() : kernel.inputs[slot].bytes();
      }
      const size_t begin = locations[i].offset;
      const size_t end = begin + bytes.evaluate(symbols);
      if (begin == end) continue;
      ByteUsers& users = arenas[plan.buffers[buffer].side];
      if (writes) {
        users.write(begin, end, task, earlier);
      } else {
        users.read(begin, end, task);
      }
    }
    sort_unique(earlier);
  }
  for (const Side side : {Side::Host, Side::Device}) {
    trace.arena_bytes += layout.arena_bytes(side);
    trace.peak_live_bytes += peak_on(side, plan, trace);
  }
  std::erase_if(trace.buffers, [](const MemoryTrace::Buffer& buffer) { return buffer.first < 0; });
  return trace;
}

}  // namespace jumar
