#include "actors/session/turns.hpp"

namespace jumar::actors {

void Turns::enter(uint64_t id, std::span<const Claim> claims) {
  Ticket& ticket = tickets_.try_emplace(id, memory_).first->second;
  ticket.missing = claims.size();
  ticket.places.reserve(claims.size());
  if (claims.empty()) ready_.push_back(id);
  for (const Claim& claim : claims) {
    const auto queue =
        queues_.try_emplace({claim.kind, claim.number, std::pmr::string(claim.name, memory_)}, memory_).first;
    Places& waiting = queue->second.waiting;
    ticket.places.emplace_back(queue, waiting.insert(waiting.end(), {id, claim.writes}));
    grant(queue->second);
  }
}

void Turns::leave(uint64_t id) {
  const auto ticket = tickets_.extract(id);
  for (const auto& [entry, place] : ticket.mapped().places) {
    Queue& queue = entry->second;
    Places& list = place->granted ? queue.holders : queue.waiting;
    list.erase(place);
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

std::optional<uint64_t> Turns::next() {
  while (!ready_.empty()) {
    const uint64_t ticket = ready_.front();
    ready_.pop_front();
    if (contains(ticket)) return ticket;
  }
  return std::nullopt;
}

}  // namespace jumar::actors
