#include "hal/device/fabric.hpp"

#include <array>
#include <cstring>
#include <utility>

#include "hal/cpu/kernel.hpp"
#include "messages/values/fail.hpp"

namespace jumar::hal {

struct Fabric::Ticket {
  Arrival arrival;
  Collective collective;
  Type type;  // of the result
  bool abandoned = false;
  bool ended = false;
  std::optional<Error> error;
};

namespace {

using Kind = Collective::Kind;
using Ticket = Fabric::Ticket;
using Meeting = std::vector<Ticket*>;  // by rank; or the sender, then the receiver

bool is_pairwise(const Ticket& ticket) {
  return ticket.collective.kind == Kind::Send || ticket.collective.kind == Kind::Receive;
}

/// Those of `heads` that can go ahead together; none if they must wait for a rank.
Meeting find_meeting(const Meeting& heads) {
  for (Ticket* sender : heads) {
    if (sender->collective.kind != Kind::Send) continue;
    for (Ticket* receiver : heads) {
      const bool paired = receiver->arrival.rank == sender->collective.peer &&
                          receiver->collective.kind == Kind::Receive &&
                          receiver->collective.peer == sender->arrival.rank;
      if (paired) return {sender, receiver};
    }
  }
  return !heads.empty() && std::ssize(heads) >= heads[0]->collective.ranks ? heads : Meeting();
}

/// Throws if a rank has given up, or if the ranks do not all ask for the same collective.
void check(const Meeting& meeting) {
  const Ticket& first = *meeting.front();
  const bool transfer =
      meeting.size() == 2 && first.collective.kind == Kind::Send && meeting[1]->collective.kind == Kind::Receive &&
      meeting[1]->arrival.rank == first.collective.peer && meeting[1]->collective.peer == first.arrival.rank;
  for (const Ticket* ticket : meeting) {
    const Collective& a = first.collective;
    const Collective& b = ticket->collective;
    if (ticket->abandoned) {
      fail(ErrorCode::Cancelled, "the request of rank {} failed or was cancelled", ticket->arrival.rank);
    }
    const bool alike =
        !is_pairwise(first) && a.kind == b.kind && a.op == b.op && a.peer == b.peer && a.ranks == b.ranks;
    if ((transfer || alike) && ticket->type == first.type) continue;
    if (ticket == &first && meeting.size() > 1) continue;
    fail(ErrorCode::InvalidArgument, "deadlock: rank {} waits in {}, and rank {} in {}; they do not match",
         first.arrival.rank, first.arrival.who, ticket->arrival.rank, ticket->arrival.who);
  }
}

Tensor reduce(const Meeting& meeting) {
  const Type& type = meeting[0]->type;
  static constexpr std::array kSteps = {BinaryOp::Add, BinaryOp::Mul, BinaryOp::Min, BinaryOp::Max};
  const Kernel step{Binary{kSteps.at(static_cast<size_t>(meeting[0]->collective.op))}, {type, type}, {type}};
  auto input = [&](size_t rank) {
    return Tensor::borrow(type.dtype, evaluate(type.shape), meeting[rank]->arrival.input);
  };
  Tensor total = input(0);
  for (size_t rank = 1; rank < meeting.size(); ++rank) {
    total = cpu::run_once(step, std::array<Value, 2>{total, input(rank)})[0].tensor;
  }
  return total;
}

void exchange(const Meeting& meeting) {
  const Collective& collective = meeting[0]->collective;
  const size_t bytes = meeting[0]->type.bytes().value();
  if (bytes == 0 || meeting[0]->arrival.output == nullptr) return;
  const Tensor total = collective.kind == Kind::AllReduce ? reduce(meeting) : Tensor();
  for (const Ticket* ticket : meeting) {
    auto* output = static_cast<std::byte*>(ticket->arrival.output);
    if (collective.kind == Kind::AllGather) {
      const size_t part = bytes / meeting.size();
      for (size_t rank = 0; rank < meeting.size(); ++rank) {
        std::memmove(output + rank * part, meeting[rank]->arrival.input, part);
      }
    } else if (collective.kind == Kind::AllReduce) {
      std::memmove(output, total.data(), bytes);
    } else {
      std::memmove(output, meeting[collective.kind == Kind::Broadcast ? collective.peer : 0]->arrival.input, bytes);
    }
  }
}

}  // namespace

/// Carries out every collective whose ranks have all arrived. Returns the jobs that wake those ranks.
std::vector<Job> Fabric::match(Queues& queues) {
  std::vector<Job> wakes;
  while (true) {
    Meeting heads;
    for (const auto& [rank, queue] : queues) {
      if (!queue.empty()) heads.push_back(queue.front().get());
    }
    const Meeting meeting = find_meeting(heads);
    if (meeting.empty()) return wakes;
    std::optional<Error> error;
    try {
      check(meeting);
      exchange(meeting);
    } catch (...) {
      error = current_error();
    }
    for (Ticket* ticket : meeting) {
      ticket->ended = true;
      ticket->error = error;
      if (!ticket->abandoned) wakes.push_back(std::exchange(ticket->arrival.wake, nullptr));
      queues[ticket->arrival.rank].pop_front();
    }
  }
}

std::shared_ptr<Ticket> Fabric::arrive(Arrival arrival) {
  const Kernel& kernel = *arrival.kernel;
  const auto& collective = std::get<Collective>(kernel.op);
  if (arrival.rank >= collective.ranks || collective.peer < 0 || collective.peer >= collective.ranks) {
    fail(ErrorCode::InvalidArgument, "rank {} or its peer {} is outside the group of {}", arrival.rank, collective.peer,
         collective.ranks);
  }
  const bool abandoned = arrival.wake == nullptr;
  auto ticket = std::make_shared<Ticket>(Ticket{std::move(arrival), collective, kernel.outputs[0], abandoned});
  std::vector<Job> wakes;
  {
    const std::lock_guard lock(mutex_);
    Queues& queues = groups_[collective.group];
    queues[ticket->arrival.rank].push_back(ticket);
    wakes = match(queues);
  }
  for (const Job& wake : wakes) wake();
  return ticket;
}

bool Fabric::ended(const Ticket& ticket) {
  const std::lock_guard lock(mutex_);
  if (ticket.error) throw Error(*ticket.error);
  return ticket.ended;
}

void Fabric::abandon(Ticket& ticket) {
  const std::lock_guard lock(mutex_);
  ticket.abandoned = true;
  ticket.arrival.wake = nullptr;
}

std::shared_ptr<void> Fabric::agree(const std::string& group, const void* outdated,
                                    const std::function<std::shared_ptr<void>()>& make) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<void> agreed = agreed_[group].lock();
  if (!agreed || agreed.get() == outdated) {
    agreed = make();
    agreed_[group] = agreed;
  }
  return agreed;
}

std::shared_ptr<Fabric> make_fabric() { return std::make_shared<Fabric>(); }

}  // namespace jumar::hal
