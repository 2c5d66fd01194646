#include "runtime/plan/place/support.hpp"

#include <unordered_set>

#include "messages/plan/archive.hpp"
#include "runtime/plan/memory/alias.hpp"

namespace jumar {
namespace {

struct Questions {
  std::vector<SupportQuestion> list;
  std::unordered_set<Digest, DigestHash> keys;

  void add(const Graph& graph, const Engines& engines, std::span<const int64_t> hints) {
    for (const Node& node : graph.nodes) {
      for (const Side side : {Side::Host, Side::Device}) {
        if (node.body && engines.may_use(side)) add(*node.body, engines.within_loop(side), hints);
      }
      if (alias_offset(graph, node, engines.has_device())) continue;
      SupportCheck check(kernel_of(graph, node), engines, hints);
      for (int engine = 0; engine < engines.size(); ++engine) {
        if (check.needs_question(engine) && keys.insert(check.key(engine)).second)
          list.push_back(check.question(engine));
      }
    }
  }
};

}  // namespace

SupportCheck::SupportCheck(Kernel kernel, const Engines& engines, std::span<const int64_t> hints)
    : kernel_(std::move(kernel)), engines_(engines), hints_(hints) {}

Digest SupportCheck::key(int engine) {
  if (!digest_) digest_ = digest_of(jumar::bind(kernel_, hints_));
  return combine(*digest_, digest_text(engines_[engine].name));
}

bool SupportCheck::needs_question(int engine) const {
  return engines_.needs_question(engine) && engines_.quick_refusal(engine, kernel_.op).empty();
}

SupportQuestion SupportCheck::question(int engine) {
  return {key(engine), engines_[engine].name, jumar::bind(kernel_, hints_)};
}

std::string SupportCheck::refusal(int engine, SupportAnswers& answers) {
  if (!needs_question(engine)) return std::string(engines_.quick_refusal(engine, kernel_.op));
  const Digest asked = key(engine);
  if (const auto known = answers.find(asked); known != answers.end()) return known->second;
  return answers[asked] = engines_.answer(engine, jumar::bind(kernel_, hints_));
}

std::vector<SupportQuestion> questions_about(std::span<const Graph* const> graphs, const Engines& engines,
                                             std::span<const int64_t> hints) {
  Questions questions;
  for (const Graph* graph : graphs) questions.add(*graph, engines, hints);
  return std::move(questions.list);
}

}  // namespace jumar
