#include "actors/graph/credit_scheduler.hpp"

#include "hal/device/binding.hpp"

namespace jumar::actors {
namespace {

/// Waiting for a launch that is shorter than this costs less than running beside it.
constexpr hal::Duration kLongLaunch = std::chrono::milliseconds(1);

/// The cost model knows little of loops and custom operators, so the time that a request has taken so far counts too.
bool is_long(Step& running, hal::Duration now) {
  if (now - running.request->urgency.since >= kLongLaunch) return true;
  if (!running.modelled_time) {
    running.modelled_time.emplace(0);
    for (const hal::Task& task : running.binding->tasks()) *running.modelled_time += task.modelled;
  }
  return *running.modelled_time >= kLongLaunch;
}

}  // namespace

void CreditScheduler::enqueue(Step& step) {
  Credits& credits = credits_of(step);
  step.queue_place = credits.waiting.push(&step, step.request->urgency);
  if (!step.slice->is_root) ++later_steps_queued_;
  reconsider(credits);
}

void CreditScheduler::dequeue(Step& step) {
  credits_of(step).waiting.erase(step.queue_place);
  if (!step.slice->is_root) --later_steps_queued_;
}

void CreditScheduler::take(Step& step, Credit credit) {
  step.credit = credit;
  if (credit == Credit::Extra) {
    credits_of(step).extra_taken = true;
  } else {
    ++credits_of(step).regular_taken;
  }
}

void CreditScheduler::give_back(Step& step) {
  if (step.credit == Credit::None) return;
  Credits& credits = credits_of(step);
  if (step.credit == Credit::Extra) {
    credits.extra_taken = false;
  } else {
    --credits.regular_taken;
  }
  step.credit = Credit::None;
  credits.short_of_memory = false;
  reconsider(credits);
}

void CreditScheduler::reconsider(Credits& credits) {
  if (credits.is_listed || credits.waiting.empty()) return;
  credits.is_listed = true;
  to_consider_.push_back(&credits);
}

CreditScheduler::Grant CreditScheduler::next(std::list<Step>& running) {
  if (later_steps_queued_ == 0) {
    for (Credits* credits : held_back_) reconsider(*credits);
    held_back_.clear();
  }
  while (!to_consider_.empty()) {
    Credits& credits = *to_consider_.back();
    if (!credits.waiting.empty() && !credits.short_of_memory) {
      if (has_regular_credit(credits)) {
        Step* step = credits.waiting.next(graph_.executor())->item;
        if (later_steps_queued_ == 0 || !step->slice->is_root) return {step, Credit::Regular};
        if (std::ranges::count(held_back_, &credits) == 0) held_back_.push_back(&credits);
      }
      if (Step* step = step_for_extra_credit(credits, running)) return {step, Credit::Extra};
    }
    credits.is_listed = false;
    to_consider_.pop_back();
  }
  return {};
}

bool CreditScheduler::has_regular_credit(const Credits& credits) const {
  return credits.regular_taken < int64_t{graph_.instances} * graph_.options().max_in_flight;
}

/// A step may run beside a long launch whose inputs are much larger, since it then adds little working memory.
Step* CreditScheduler::step_for_extra_credit(const Credits& credits, std::list<Step>& running) const {
  const bool one_at_a_time = graph_.options().max_in_flight == 1;
  if (credits.extra_taken || one_at_a_time) return nullptr;
  for (Step& other : running) {
    Step* const* shorter = credits.waiting.first_much_shorter_than(other.request->urgency);
    if (shorter == nullptr || (*shorter)->device != other.device) continue;
    if (is_long(other, graph_.executor().now())) return *shorter;
  }
  return nullptr;
}

}  // namespace jumar::actors
