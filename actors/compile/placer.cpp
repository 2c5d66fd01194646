#include "actors/compile/placer.hpp"

#include <map>
#include <set>

#include "actors/core/context.hpp"

namespace jumar::actors {
namespace {

constexpr size_t kMaxRememberedAnswers = 100'000;

class Placer final : public Actor {
 public:
  explicit Placer(DeviceTable devices) : devices_(std::move(devices)) {}

 private:
  /// A Place that is not answered yet.
  struct OpenJob {
    Address worker;
    uint64_t job = 0;
    int device = 0;
    SupportAnswers answers;
    std::set<uint64_t> checks;  // those that have not come back
  };

  void receive(Message& message) override {
    switch (message.kind()) {
      case fb::Body::Place: return place(message);
      case fb::Body::SupportChecked: return checked(message);
      case fb::Body::WorkersChanged: return change_workers(std::move(message.payload<fb::WorkersChanged>()));
      case fb::Body::Stop: return quit();
      default: unexpected(message);
    }
  }

  void place(Message& message) {
    if (workers_.empty()) {
      early_.push_back(std::move(message));
      return;
    }
    const fb::Place& place = message.body<fb::Place>();
    OpenJob open{.worker = message.sender, .job = place.job(), .device = place.device()};
    const SupportAnswers& known = remembered_for(open.device);

    std::vector<std::vector<SupportQuestion>> shares(workers_.size());
    size_t unknown = 0;
    for (SupportQuestion& question : message.payload<fb::Place>()) {
      if (const auto found = known.find(question.key); found != known.end()) {
        open.answers.insert(*found);
      } else {
        shares[unknown++ % shares.size()].push_back(std::move(question));
      }
    }
    for (size_t worker = 0; worker < shares.size() && !shares[worker].empty(); ++worker) {
      open.checks.insert(++last_check_);
      tell(workers_[worker],
           Message::of<fb::CheckSupport>({.check = last_check_, .device = open.device}, std::move(shares[worker])));
    }
    if (open.checks.empty()) {
      send_answers(open);
    } else {
      open_.push_back(std::move(open));
    }
  }

  void checked(Message& message) {
    const fb::SupportChecked& checked = message.body<fb::SupportChecked>();
    const auto open =
        std::ranges::find_if(open_, [&](const OpenJob& job) { return job.checks.contains(checked.check()); });
    if (open == open_.end()) return;
    // The compilation asks the remaining questions again, and reports the error to its request.
    if (const auto error = error_in(checked)) context().log(LogLevel::Debug, error->within("a support check").what());

    SupportAnswers& answers = message.payload<fb::SupportChecked>();
    SupportAnswers& known = remembered_for(open->device);
    if (known.size() > kMaxRememberedAnswers) known.clear();
    known.insert(answers.begin(), answers.end());
    open->answers.merge(answers);
    open->checks.erase(checked.check());
    if (!open->checks.empty()) return;
    send_answers(*open);
    open_.erase(open);
  }

  void change_workers(Addresses workers) {
    workers_ = std::move(workers);
    // A crashed worker's checks never come back, so each job gets the answers that it has so far.
    for (OpenJob& open : std::exchange(open_, {})) send_answers(open);
    for (Message& early : std::exchange(early_, {})) place(early);
  }

  void send_answers(OpenJob& open) {
    tell(open.worker, Message::of<fb::Placed>({.job = open.job}, std::move(open.answers)));
  }

  SupportAnswers& remembered_for(int device) { return remembered_[devices_.at(device)->kind]; }

  DeviceTable devices_;
  Addresses workers_;
  std::vector<Message> early_;                // each Place that came before the first WorkersChanged
  std::map<int, SupportAnswers> remembered_;  // by DeviceSlot::kind
  std::vector<OpenJob> open_;
  uint64_t last_check_ = 0;
};

}  // namespace

std::unique_ptr<Actor> make_placer(DeviceTable devices) { return std::make_unique<Placer>(std::move(devices)); }

}  // namespace jumar::actors
