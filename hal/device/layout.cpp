#include "hal/device/layout.hpp"

#include <algorithm>

#include "hal/device/centred_arena.hpp"
#include "messages/values/fail.hpp"

namespace jumar::hal {

Layout::Layout(const Plan& plan, std::span<const int64_t> symbols, std::span<const Value> constants, int threads)
    : inputs_(static_cast<int>(plan.inputs.size())), outputs_(static_cast<int>(plan.outputs.size())) {
  std::vector<Location> buffers;
  std::vector<size_t> ends(plan.buffers.size());
  const Value* constant = constants.data();
  for (const PlanBuffer& buffer : plan.buffers) {
    Location location;
    switch (buffer.home) {
      case PlanBuffer::Home::Input: location.base = input_base(buffer.index); break;
      case PlanBuffer::Home::Output: location.base = output_base(buffer.index); break;
      case PlanBuffer::Home::Box: location = {kBoxes, boxes_++ * sizeof(Value)}; break;
      case PlanBuffer::Home::Constant:
        if (constants.empty()) break;
        location.offset =
            buffer.boxed ? reinterpret_cast<uintptr_t>(constant) : reinterpret_cast<uintptr_t>(constant->tensor.data());
        ++constant;
        break;
      case PlanBuffer::Home::Arena: {
        const int64_t bytes = buffer.bytes.evaluate(symbols);
        JUMAR_ASSERT(bytes >= 0);
        if (bytes > kMaxTensorBytes) {
          fail(ErrorCode::LimitExceeded, "a tensor of {} bytes is past the limit of {}", bytes, kMaxTensorBytes);
        }
        location.base = arena_base(buffer.side);
        for (const int below : buffer.above) location.offset = std::max(location.offset, ends[below]);
        const size_t end = location.offset + footprint(bytes, buffer.side);
        ends[buffers.size()] = end;
        size_t& arena = arena_bytes_[static_cast<int>(buffer.side)];
        arena = std::max(arena, end);
      }
    }
    buffers.push_back(location);
  }

  size_t& host_bytes = arena_bytes_[static_cast<int>(Side::Host)];
  if (const auto centred = threads > 1 ? centre_arena(plan, symbols, host_bytes) : std::nullopt) {
    for (size_t index = 0; index < buffers.size(); ++index) {
      if (buffers[index].base == arena_base(Side::Host)) buffers[index].offset = centred->offsets[index];
    }
    host_bytes = centred->bytes;
  }

  starts_.push_back(0);
  for (const Command& command : plan.commands) {
    for (const auto* list : {&command.inputs, &command.outputs}) {
      for (const Operand& operand : *list) {
        const Location& buffer = buffers[operand.buffer];
        operands_.push_back({buffer.base, buffer.offset + operand.offset.evaluate(symbols)});
      }
    }
    starts_.push_back(operands_.size());
  }
}

Location Layout::reserve(size_t bytes, Side side) {
  size_t& arena = arena_bytes_[static_cast<int>(side)];
  const Location location{arena_base(side), arena};
  if (bytes > 0) arena += footprint(bytes, side);
  return location;
}

}  // namespace jumar::hal
