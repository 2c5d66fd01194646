#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

namespace jumar::actors {

/// Guesses a conversation's next tokens: where its last few tokens occurred before, what followed them may follow
/// again.
class Drafter {
 public:
  static constexpr int64_t kMaxDraft = 11;

  /// Up to `most` tokens, and the fewer the shorter the repeat is. `tokens` only grows from one call to the next.
  std::vector<int32_t> draft(std::span<const int32_t> tokens, int64_t most);

 private:
  /// A run of this many tokens must repeat.
  static constexpr int64_t kRunLength = 3;

  std::unordered_map<uint64_t, int64_t> run_ends_;  // by a run's hash: the position after its latest occurrence
  int64_t indexed_ = kRunLength;
  int64_t distance_ = 0;  // back to the source of the last draft
};

}  // namespace jumar::actors
