#include "hal/sim/checker.hpp"

#include <algorithm>

#include "hal/device/describe.hpp"
#include "messages/values/fail.hpp"

namespace jumar::hal {
namespace {

using Home = PlanBuffer::Home;

const Operand& operand_of(const Command& command, size_t index) {
  return index < command.inputs.size() ? command.inputs[index] : command.outputs[index - command.inputs.size()];
}

/// Makes `at` the start of a segment, if one covers it. Returns the first segment from there on.
template <class Shadow>
auto split(Shadow& shadow, size_t at) {
  const auto next = shadow.lower_bound(at);
  if (next == shadow.begin() || std::prev(next)->second.end <= at) return next;
  auto& before = std::prev(next)->second;
  const auto after = shadow.emplace_hint(next, at, before);
  before.end = at;
  return after;
}

}  // namespace

void VectorClock::tick(size_t stream) {
  counts_.resize(std::max(counts_.size(), stream + 1));
  ++counts_[stream];
}

void VectorClock::join(const VectorClock& other) {
  counts_.resize(std::max(counts_.size(), other.counts_.size()));
  for (size_t i = 0; i < other.counts_.size(); ++i) counts_[i] = std::max(counts_[i], other.counts_[i]);
}

std::string AccessChecker::name(const Command& command) const { return describe(plan_, command, symbols_); }

size_t AccessChecker::checked_bytes(const Command& command, size_t operand) const {
  const PlanBuffer& buffer = plan_.buffers[operand_of(command, operand).buffer];
  const bool writes = operand >= command.inputs.size();
  int64_t bytes = 1;
  if (!buffer.boxed) {
    if (command.kind == Command::Kind::Copy) {
      bytes = command.bytes.evaluate(symbols_);
    } else {
      const Kernel& kernel = plan_.kernels[command.kernel];
      const Type& type = writes ? kernel.outputs[operand - command.inputs.size()] : kernel.inputs[operand];
      bytes = static_cast<int64_t>(byte_count(type.dtype, element_count(evaluate(type.shape, symbols_))));
    }
    const int64_t offset = operand_of(command, operand).offset.evaluate(symbols_);
    if (buffer.home == Home::Arena && bytes > 0 && (offset < 0 || offset + bytes > buffer.bytes.evaluate(symbols_))) {
      fail(ErrorCode::Internal, "out of bounds: {} reaches past the buffer of its operand {}", name(command), operand);
    }
  }
  if (command.kind == Command::Kind::Kernel && buffer.side != command.side && bytes > 0) {
    fail(ErrorCode::Internal, "wrong side: {} runs on the {}, but its operand {} is not in that memory", name(command),
         command.side == Side::Host ? "host" : "device", operand);
  }
  if (buffer.home != Home::Input && buffer.home != Home::Constant) return bytes;
  if (writes && bytes > 0) fail(ErrorCode::Internal, "{} writes to an input or a weight", name(command));
  return 0;
}

void AccessChecker::visit(const Command& command, size_t stream, const VectorClock& clock) {
  const std::span<const Location> locations = layout_.operands(static_cast<int>(&command - plan_.commands.data()));
  for (size_t operand = 0; operand < locations.size(); ++operand) {
    const size_t bytes = checked_bytes(command, operand);
    if (bytes == 0) continue;
    const auto [base, begin] = locations[operand];
    const Use use{&command, stream, clock.at(stream), operand_of(command, operand).buffer};
    const size_t kept = plan_.buffers[use.buffer].kept.evaluate(symbols_);
    if (operand < command.inputs.size()) {
      read(shadows_[base], std::max(begin, kept), std::max(begin + bytes, kept), use, clock);
    } else if (begin < kept) {
      fail(ErrorCode::Internal, "{} writes to the input that its output extends", name(command));
    } else {
      write(shadows_[base], begin, begin + bytes, use, clock);
    }
  }
}

void AccessChecker::expect_order(const Use& first, const char* first_does, const Use& second, const char* second_does,
                                 const VectorClock& clock) const {
  if (first.time <= clock.at(first.stream)) return;
  fail(ErrorCode::Internal, "race: {} {} bytes that {} {}, and no event orders them", name(*second.command),
       second_does, name(*first.command), first_does);
}

void AccessChecker::read(Shadow& shadow, size_t begin, size_t end, const Use& use, const VectorClock& clock) const {
  split(shadow, end);
  for (auto segment = split(shadow, begin); begin < end; ++segment) {
    if (segment == shadow.end() || segment->first != begin) {
      // The writer may be a task that is merely not ordered before this one.
      for (const Command& other : plan_.commands) {
        if (&other == use.command || std::ranges::count(other.outputs, use.buffer, &Operand::buffer) == 0) continue;
        fail(ErrorCode::Internal, "race: {} reads bytes that {} has not written yet", name(*use.command), name(other));
      }
      fail(ErrorCode::Internal, "{} reads bytes that nothing writes", name(*use.command));
    }
    const Use& write = segment->second.write;
    expect_order(write, "writes", use, "reads", clock);
    if (write.buffer != use.buffer && plan_.buffers[use.buffer].home == Home::Arena) {
      fail(ErrorCode::Internal, "use after free: {} reads a buffer whose bytes {} has reused", name(*use.command),
           name(*write.command));
    }
    std::erase_if(segment->second.reads, [&](const Use& earlier) { return earlier.stream == use.stream; });
    segment->second.reads.push_back(use);
    begin = segment->second.end;
  }
}

void AccessChecker::write(Shadow& shadow, size_t begin, size_t end, const Use& use, const VectorClock& clock) const {
  split(shadow, end);
  auto segment = split(shadow, begin);
  for (; segment != shadow.end() && segment->first < end; segment = shadow.erase(segment)) {
    expect_order(segment->second.write, "writes", use, "overwrites", clock);
    for (const Use& earlier : segment->second.reads) expect_order(earlier, "reads", use, "overwrites", clock);
  }
  shadow.emplace_hint(segment, begin, Segment{end, use});
}

}  // namespace jumar::hal
