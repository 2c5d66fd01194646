#pragma once

#include <optional>

#include "runtime/ir/graph.hpp"
#include "runtime/plan/place/engines.hpp"

namespace jumar {

/// Which engines take one kernel. It binds and hashes the kernel only if an engine has to be asked.
class SupportCheck {
 public:
  SupportCheck(Kernel kernel, const Engines& engines, std::span<const int64_t> hints);

  bool needs_question(int engine) const;
  Digest key(int engine);
  SupportQuestion question(int engine);
  /// Empty if `engine` takes it. A new answer is added to `answers`.
  std::string refusal(int engine, SupportAnswers& answers);

 private:
  Kernel kernel_;
  const Engines& engines_;
  std::span<const int64_t> hints_;
  std::optional<Digest> digest_;  // of the bound kernel
};

/// Each distinct question about the nodes of `graphs` and of their loops' bodies.
std::vector<SupportQuestion> questions_about(std::span<const Graph* const> graphs, const Engines& engines,
                                             std::span<const int64_t> hints);

}  // namespace jumar
