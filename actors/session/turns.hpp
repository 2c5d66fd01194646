#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory_resource>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

namespace jumar::actors {

/// Gives tickets their turn at resources in order of arrival. Readers go together, and a writer alone. A ticket queues
/// for all its resources at once, so none can deadlock.
class Turns {
 public:
  enum class Kind : uint8_t { State, Variable, Stream, Event, Rank };
  struct Claim {
    Kind kind;
    uint64_t number = 0;  // for a variable, that of its state
    bool writes = true;
    std::string_view name;  // of a variable
  };

  explicit Turns(std::pmr::memory_resource* memory)
      : memory_(memory), queues_(memory), tickets_(memory), ready_(memory) {}

  /// `claims` must name distinct resources.
  void enter(uint64_t ticket, std::span<const Claim> claims);
  bool contains(uint64_t ticket) const { return tickets_.contains(ticket); }
  /// Gives up the ticket's resources, or its places in their queues if its turn has not come.
  void leave(uint64_t ticket);
  /// A ticket that has come to hold all its resources. Each is returned once.
  std::optional<uint64_t> next();

 private:
  struct Place {
    uint64_t ticket = 0;
    bool writes = false;
    bool granted = false;
  };
  using Places = std::pmr::list<Place>;
  struct Queue {
    explicit Queue(std::pmr::memory_resource* memory) : holders(memory), waiting(memory) {}
    Places holders;
    Places waiting;
  };
  using Queues = std::pmr::map<std::tuple<Kind, uint64_t, std::pmr::string>, Queue>;
  struct Ticket {
    explicit Ticket(std::pmr::memory_resource* memory) : places(memory) {}
    std::pmr::vector<std::pair<Queues::iterator, Places::iterator>> places;
    size_t missing = 0;
  };

  void grant(Queue& queue);

  std::pmr::memory_resource* memory_;
  Queues queues_;
  std::pmr::unordered_map<uint64_t, Ticket> tickets_;
  std::pmr::list<uint64_t> ready_;
};

}  // namespace jumar::actors
