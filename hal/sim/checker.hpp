#pragma once

#include <map>
#include <vector>

#include "hal/device/layout.hpp"

namespace jumar::hal {

/// For each stream, how many of its tasks are known to have ended.
class VectorClock {
 public:
  uint64_t at(size_t stream) const { return stream < counts_.size() ? counts_[stream] : 0; }
  void tick(size_t stream);
  void join(const VectorClock& other);

 private:
  std::vector<uint64_t> counts_;
};

/// Remembers which tasks of one launch touched which bytes, and judges each new task by its vector clock alone. So it
/// finds a race whichever way the race went.
class AccessChecker {
 public:
  AccessChecker(const Plan& plan, std::span<const int64_t> symbols, const Layout& layout)
      : plan_(plan), symbols_(symbols), layout_(layout), shadows_(layout.bases()) {}

  /// Takes tasks in any order that agrees with their clocks. Throws ErrorCode::Internal.
  void visit(const Command& command, size_t stream, const VectorClock& clock);

 private:
  struct Use {
    const Command* command = nullptr;
    size_t stream = 0;
    uint64_t time = 0;
    int buffer = 0;
  };
  /// A run of bytes that all have the same history.
  struct Segment {
    size_t end = 0;
    Use write;
    std::vector<Use> reads;  // since the write, the latest of each stream
  };
  using Shadow = std::map<size_t, Segment>;  // by first byte

  /// Checks an operand's side and bounds. Returns how many of its bytes to track, which is 0 for an input or a weight.
  size_t checked_bytes(const Command& command, size_t operand) const;
  void read(Shadow& shadow, size_t begin, size_t end, const Use& use, const VectorClock& clock) const;
  void write(Shadow& shadow, size_t begin, size_t end, const Use& use, const VectorClock& clock) const;
  void expect_order(const Use& first, const char* first_does, const Use& second, const char* second_does,
                    const VectorClock& clock) const;
  std::string name(const Command& command) const;

  const Plan& plan_;
  std::span<const int64_t> symbols_;
  const Layout& layout_;
  std::vector<Shadow> shadows_;  // by base
};

}  // namespace jumar::hal
