#include "runtime/plan/support.hpp"

#include <unordered_set>

#include "messages/archive.hpp"
#include "runtime/plan/alias.hpp"

namespace jumar {
namespace {

struct Questions {
  std::vector<SupportQuestion> list;
  std::unordered_set<Digest, DigestHash> keys;

  void add(const Graph& graph, const Engines& engines, std::span<const int64_t> hints) {
    for (const Node& node : graph.nodes) {
      if (node.body) add(*node.body, engines.within_loop(), hints);
      if (alias_offset(graph, node, engines.has_device())) continue;
      SupportCheck check(kernel_of(graph, node), engines, hints);
      for (int engine = 0; engine < engines.size(); ++engine) {
        std::optional<SupportQuestion> question = check.question(engine);
        if (question && keys.insert(question->key).second) list.push_back(std::move(*question));
      }
    }
  }
};

}  // namespace

SupportCheck::SupportCheck(Kernel kernel, const Engines& engines, std::span<const int64_t> hints)
    : kernel_(std::move(kernel)), engines_(engines), hints_(hints) {}

Digest SupportCheck::key(int engine) {
  if (!digest_) {
    kernel_ = jumar::bind(kernel_, hints_);
    digest_ = digest_of(kernel_);
  }
  return combine(*digest_, digest_text(engines_[engine].name));
}

std::optional<SupportQuestion> SupportCheck::question(int engine) {
  if (!engines_.needs_question(engine) || !engines_.quick_refusal(engine, kernel_.op).empty()) return std::nullopt;
  return SupportQuestion{key(engine), engines_[engine].name, kernel_};
}

std::string SupportCheck::refusal(int engine, SupportAnswers& answers) {
  std::string reason = engines_.quick_refusal(engine, kernel_.op);
  if (!reason.empty() || !engines_.needs_question(engine)) return reason;
  const Digest asked = key(engine);
  if (const auto known = answers.find(asked); known != answers.end()) return known->second;
  return answers[asked] = engines_.answer(engine, kernel_);
}

std::vector<SupportQuestion> questions_about(std::span<const Graph* const> graphs, const Engines& engines,
                                             std::span<const int64_t> hints) {
  Questions questions;
  for (const Graph* graph : graphs) questions.add(*graph, engines, hints);
  return std::move(questions.list);
}

}  // namespace jumar
