#include "actors/compile/placer.hpp"

#include <map>

#include "actors/compile/job.hpp"

namespace jumar::actors {
namespace {

constexpr size_t kMaxAnswers = 100'000;

class Placer final : public Actor {
  struct Pending {
    Address worker;
    std::shared_ptr<Draft> draft;
    std::vector<std::shared_ptr<SupportChecks>> checks;
  };

  void receive(const Message& message) override {
    switch (message.kind()) {
      case fb::Body::Place:
        return workers_.empty() ? early_.push_back(message) : place(message.sender, message.cargo<Draft>());
      case fb::Body::SupportChecked:
        return checked(message.body<fb::SupportChecked>().job(), message.cargo<SupportChecks>());
      case fb::Body::WorkersChanged:
        workers_ = *message.cargo<const std::vector<Address>>();
        // A crashed worker's checks never come back. A compilation asks itself what its answers lack.
        for (const auto& [job, pending] : std::exchange(pending_, {})) answer(pending);
        for (const Message& early : std::exchange(early_, {})) receive(early);
        return;
      case fb::Body::Stop: return quit();
      default: unexpected(message);
    }
  }

  void place(const Address& worker, const std::shared_ptr<Draft>& draft) {
    const CompileJob& job = *draft->job;
    const SupportAnswers& known = answers_[job.device->kind];
    Pending pending{worker, draft};
    size_t asked = 0;
    for (SupportQuestion& question : std::exchange(draft->questions, {})) {
      if (const auto found = known.find(question.key); found != known.end()) {
        draft->answers.insert(*found);
      } else {
        if (asked < workers_.size()) pending.checks.push_back(std::make_shared<SupportChecks>(job.device));
        pending.checks[asked++ % workers_.size()]->questions.push_back(std::move(question));
      }
    }
    if (pending.checks.empty()) return answer(pending);
    for (size_t i = 0; i < pending.checks.size(); ++i) {
      const auto count = static_cast<int>(pending.checks[i]->questions.size());
      tell(workers_[i], Message::of<fb::CheckSupport>(job.id, count).with(pending.checks[i]));
    }
    pending_.emplace(job.id, std::move(pending));
  }

  void checked(uint64_t job, const std::shared_ptr<SupportChecks>& checks) {
    SupportAnswers& known = answers_[checks->device->kind];
    if (known.size() > kMaxAnswers) known.clear();
    known.insert(checks->answers.begin(), checks->answers.end());
    for (auto [entry, last] = pending_.equal_range(job); entry != last; ++entry) {
      Pending& pending = entry->second;
      if (std::erase(pending.checks, checks) == 0) continue;
      pending.draft->answers.merge(checks->answers);
      if (pending.checks.empty()) answer(pending_.extract(entry).mapped());
      return;
    }
  }

  void answer(const Pending& pending) {
    tell(pending.worker, Message::of<fb::Placed>(pending.draft->job->id).with(pending.draft));
  }

  std::vector<Address> workers_;
  std::vector<Message> early_;                // came before the first WorkersChanged
  std::map<int, SupportAnswers> answers_;     // by DeviceSlot::kind
  std::multimap<uint64_t, Pending> pending_;  // by job, which a crash may start twice
};

}  // namespace

std::unique_ptr<Actor> make_placer() { return std::make_unique<Placer>(); }

}  // namespace jumar::actors
