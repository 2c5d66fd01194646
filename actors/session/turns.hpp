#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

namespace jumar::actors {

/// Gives tickets their turn at named resources in order of arrival. Readers go together, and a writer alone. A ticket
/// queues for all its resources at once, so none can deadlock.
class Turns {
 public:
  struct Claim {
    std::string resource;
    bool writes = true;
  };

  /// `claims` name distinct resources. `start` is called from run(), once the ticket holds them all.
  void enter(uint64_t ticket, std::vector<Claim> claims, std::function<void()> start);
  bool contains(uint64_t ticket) const { return tickets_.contains(ticket); }
  /// Whether its `start` is still to be called.
  bool is_waiting(uint64_t ticket) const;
  /// A ticket that is still waiting never starts.
  void leave(uint64_t ticket);
  /// Starts every ticket whose turn has come. They may enter and leave meanwhile.
  void run();

 private:
  struct Place {
    uint64_t ticket = 0;
    bool writes = false;
    bool granted = false;
  };
  struct Queue {
    std::list<Place> holders;
    std::list<Place> waiting;
  };
  using Queues = std::map<std::string, Queue>;
  struct Ticket {
    std::vector<std::pair<Queues::iterator, std::list<Place>::iterator>> places;
    size_t missing = 0;
    std::function<void()> start;
  };

  void grant(Queue& queue);

  Queues queues_;
  std::unordered_map<uint64_t, Ticket> tickets_;
  std::list<uint64_t> ready_;
};

}  // namespace jumar::actors
