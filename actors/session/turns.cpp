#include "actors/session/turns.hpp"

#include <utility>

namespace jumar::actors {

void Turns::enter(uint64_t id, std::vector<Claim> claims, std::function<void()> start) {
  Ticket& ticket = tickets_[id] = {{}, claims.size(), std::move(start)};
  if (claims.empty()) ready_.push_back(id);
  for (Claim& claim : claims) {
    const auto queue = queues_.try_emplace(std::move(claim.resource)).first;
    std::list<Place>& waiting = queue->second.waiting;
    ticket.places.emplace_back(queue, waiting.insert(waiting.end(), {id, claim.writes}));
    grant(queue->second);
  }
}

bool Turns::is_waiting(uint64_t id) const {
  const auto ticket = tickets_.find(id);
  return ticket != tickets_.end() && ticket->second.start;
}

void Turns::leave(uint64_t id) {
  const auto ticket = tickets_.extract(id);
  for (const auto& [entry, place] : ticket.mapped().places) {
    Queue& queue = entry->second;
    (place->granted ? queue.holders : queue.waiting).erase(place);
    grant(queue);
    if (queue.holders.empty()) queues_.erase(entry);
  }
}

void Turns::grant(Queue& queue) {
  while (!queue.waiting.empty()) {
    Place& next = queue.waiting.front();
    if (!queue.holders.empty() && (next.writes || queue.holders.front().writes)) return;
    next.granted = true;
    queue.holders.splice(queue.holders.end(), queue.waiting, queue.waiting.begin());
    if (--tickets_.at(next.ticket).missing == 0) ready_.push_back(next.ticket);
  }
}

void Turns::run() {
  while (!ready_.empty()) {
    const auto ticket = tickets_.find(ready_.front());
    ready_.pop_front();
    if (ticket != tickets_.end()) std::exchange(ticket->second.start, nullptr)();
  }
}

}  // namespace jumar::actors
