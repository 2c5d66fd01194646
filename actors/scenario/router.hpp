#pragma once

#include <deque>
#include <map>
#include <set>

#include <jumar/simulation.hpp>

#include "actors/api/request_state.hpp"

namespace jumar::actors {

/// Carries a simulation's messages. Each delivery is a job, so the seed orders all but those with one sender and one
/// receiver. It logs and verifies them, withholds some, and makes compile workers fail.
class Router : public Interceptor {
 public:
  /// `on_shutdown` is called when the session is told to end.
  Router(hal::Executor& executor, hal::Job on_shutdown) : executor_(executor), on_shutdown_(std::move(on_shutdown)) {}

  void carry(const Address& to, Message message) override;
  void observe(const Mailbox& receiver, const Message& message) override;
  void crashed(const Mailbox& receiver, const Error& error) override;

  void withhold(const std::string& kind);
  /// Takes WorkerCrashes or WorkerStalls.
  void inject(const Fault& fault) { faults_.push_back(fault); }
  void clear_faults();
  int struck() const { return struck_; }

  const std::vector<std::string>& log() const { return log_; }
  /// Call it before letting go of the session. A request holds its session, which holds the router, which holds the
  /// request.
  void forget_ended();
  /// What went wrong so far, and then each request that has not ended.
  std::vector<std::string> violations();

 private:
  struct Channel {
    std::deque<std::pair<Address, Message>> queue;
    int held = 0;  // deliveries that were due while it was blocked
  };

  void track_requests(const Mailbox& receiver, const Message& message);
  void deliver_next(Channel& channel);
  bool strikes(Fault::Kind kind);

  hal::Executor& executor_;
  hal::Job on_shutdown_;
  std::map<std::pair<std::string, std::string>, Channel> channels_;
  std::set<fb::Body> withheld_;
  std::vector<Fault> faults_;
  int struck_ = 0;
  bool crashing_ = false;  // whether the current handler was made to throw
  std::vector<std::string> log_;
  std::vector<std::string> violations_;
  std::deque<RequestPtr> requests_;
  std::set<std::pair<std::string, uint64_t>> actors_requests_;  // by sender and id
};

}  // namespace jumar::actors
