#pragma once

#include <unordered_map>

#include "runtime/ir/builder.hpp"

namespace jumar {

/// The recipe of a folded constant. A pass can read here what the constant is made from; see Constant::recipe_as.
struct FoldedKernel {
  Kernel kernel;
  std::vector<ConstantPtr> inputs;
  size_t output = 0;
  decltype(PassContext::evaluate) run = nullptr;

  Tensor operator()() const;
};

/// Turns work on constants into lazy constants, within a budget of time and memory. What it declines runs with each
/// request instead.
class Folder {
 public:
  explicit Folder(const PassContext& context) : context_(context) {}

  /// Returns one constant for each of the kernel's outputs, or an empty list if it declines.
  std::vector<ConstantPtr> fold(const Kernel& kernel, const std::vector<ConstantPtr>& inputs);
  /// Records that reading the constant `key` reads the constant `source`.
  void inherit_depth(Digest key, Digest source);

 private:
  const PassContext& context_;
  std::unordered_map<Digest, int, DigestHash> depths_;  // how many nested recipes reading each constant runs
  int64_t work_ = 0;
  int64_t growth_ = 0;
  int64_t held_bytes_ = 0;
};

}  // namespace jumar
