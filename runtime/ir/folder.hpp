#pragma once

#include <unordered_map>

#include "runtime/ir/builder.hpp"

namespace jumar {

/// Turns work on constants into lazy constants, within a budget of time and memory. What it declines runs with each
/// request instead.
class Folder {
 public:
  explicit Folder(const PassContext& context) : context_(context) {}

  /// One constant for each of the kernel's outputs, or none.
  std::vector<ConstantPtr> fold(const Kernel& kernel, const std::vector<ConstantPtr>& inputs);

 private:
  const PassContext& context_;
  std::unordered_map<Digest, int, DigestHash> depths_;  // how many recipes a read may have to run in a row
  int64_t work_ = 0;
  int64_t growth_ = 0;
  int64_t held_bytes_ = 0;
};

}  // namespace jumar
