#include "actors/generate/drafter.hpp"

#include <algorithm>

#include "messages/base/digest.hpp"

namespace jumar::actors {
namespace {

/// A repeat of this length earns the longest draft.
constexpr int64_t kLongRepeat = 16;

/// How many of the last tokens equal those `distance` before them.
int64_t repeat_length(std::span<const int32_t> tokens, int64_t distance) {
  const int64_t end = std::ssize(tokens);
  const int64_t most = distance > 0 ? std::min(kLongRepeat, end - distance) : 0;
  int64_t length = 0;
  while (length < most && tokens[end - 1 - length] == tokens[end - 1 - length - distance]) ++length;
  return length;
}

}  // namespace

std::vector<int32_t> Drafter::draft(std::span<const int32_t> tokens, int64_t most) {
  const int64_t end = std::ssize(tokens);
  if (end <= kRunLength) return {};
  const auto run_before = [&](int64_t position) {
    return digest_bytes(std::as_bytes(tokens.subspan(position - kRunLength, kRunLength))).low;
  };
  for (; indexed_ < end; ++indexed_) run_ends_[run_before(indexed_)] = indexed_;

  // A passage that is being copied stays the source, even if its last run occurred again since.
  const auto latest = run_ends_.find(run_before(end));
  if (latest != run_ends_.end() && repeat_length(tokens, end - latest->second) > repeat_length(tokens, distance_)) {
    distance_ = end - latest->second;
  }
  const int64_t length = repeat_length(tokens, distance_);
  if (length < kRunLength) return {};

  std::vector<int32_t> guesses;
  for (int64_t i = 0; i < std::min(most, length * kMaxDraft / kLongRepeat); ++i) {
    guesses.push_back(tokens[end - distance_ + i % distance_]);
  }
  return guesses;
}

}  // namespace jumar::actors
