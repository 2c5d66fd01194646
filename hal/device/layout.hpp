#pragma once

#include <array>
#include <span>
#include <vector>

#include "messages/plan/plan.hpp"

namespace jumar::hal {

constexpr size_t kAlignment = 64;

/// The bytes that a buffer takes up in an arena. An NPU may touch up to 32 bytes past the next multiple of 32.
constexpr size_t footprint(size_t bytes, Side side) {
  const size_t extent = side == Side::Device ? (bytes + 31) / 32 * 32 + 32 : bytes;
  return (extent + kAlignment - 1) / kAlignment * kAlignment;
}

/// An address, as an offset from one of the bases that change from launch to launch.
struct Location {
  int base = 0;
  size_t offset = 0;

  void* resolve(void* const* bases) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a constant's base is null
    return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(bases[base]) + offset);
  }
};

/// Where a plan's operands lie at given sizes. The bases are null, the two arenas, the array of boxes, then each input
/// and each output.
class Layout {
 public:
  static constexpr int kAbsolute = 0;
  static constexpr int kBoxes = 3;
  static constexpr int arena_base(Side side) { return 1 + static_cast<int>(side); }

  /// `constants` has a value for each constant buffer, in order; without them, constants lie at null. If
  /// several `threads` share each kernel, the host's arena may be arranged for their caches, and not as the plan says.
  Layout(const Plan& plan, std::span<const int64_t> symbols, std::span<const Value> constants = {}, int threads = 1);

  static int input_base(int input) { return kBoxes + 1 + input; }
  int output_base(int output) const { return input_base(inputs_ + output); }
  int bases() const { return output_base(outputs_); }
  int boxes() const { return boxes_; }
  size_t arena_bytes(Side side) const { return arena_bytes_[static_cast<int>(side)]; }
  /// A command's inputs, then its outputs.
  std::span<const Location> operands(int command) const {
    return std::span(operands_).subspan(starts_[command], starts_[command + 1] - starts_[command]);
  }
  /// Adds `bytes` at the end of an arena.
  Location reserve(size_t bytes, Side side);

 private:
  int inputs_;
  int outputs_;
  int boxes_ = 0;
  std::array<size_t, 2> arena_bytes_{};
  std::vector<Location> operands_;
  std::vector<size_t> starts_;
};

}  // namespace jumar::hal
