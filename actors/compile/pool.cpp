#include "actors/compile/pool.hpp"

#include <algorithm>

#include "actors/compile/job.hpp"
#include "actors/compile/placer.hpp"
#include "actors/core/context.hpp"

namespace jumar::actors {
namespace {

// With two, one long compilation does not hold up all others.
constexpr int kMinWorkers = 2;
constexpr int kMaxWorkers = 8;
constexpr int kMaxCrashes = 3;

}  // namespace

CompilePool::CompilePool(const Actor& session, std::shared_ptr<CompileContext> shared)
    : session_(session),
      shared_(std::move(shared)),
      placer_(session.context().spawn("placer", make_placer(shared_->devices))),
      workers_(std::clamp(session.context().executor().workers().size(), kMinWorkers, kMaxWorkers)) {
  for (Worker& worker : workers_) worker.address = spawn_worker();
  announce_workers();
}

Address CompilePool::spawn_worker() {
  const std::string name = "worker " + std::to_string(workers_spawned_++);
  return session_.context().spawn(name, make_compile_worker(session_.self(), placer_, shared_));
}

void CompilePool::announce_workers() {
  Addresses addresses;
  for (const Worker& worker : workers_) addresses.push_back(worker.address);
  session_.tell(placer_, Message::of<fb::WorkersChanged>({}, std::move(addresses)));
}

void CompilePool::receive(Message& message) {
  if (message.kind() == fb::Body::CompileSlice) {
    enqueue({message.fields<fb::CompileSlice>(), std::move(message.payload<fb::CompileSlice>()),
             session_.context().executor().now()});
  } else {
    const auto worker = std::ranges::find(workers_, message.sender, &Worker::address);
    JUMAR_ASSERT(worker != workers_.end());
    if (message.kind() == fb::Body::WorkerCrashed) {
      replace(*worker, error_in(message.body<fb::WorkerCrashed>()).value());
    } else {
      worker->job.reset();
    }
  }
  hand_out_jobs();
}

void CompilePool::enqueue(Job job) {
  const Urgency urgency{.priority = job.fields.priority, .since = job.since};
  queue_.push(std::move(job), urgency);
}

void CompilePool::hand_out_jobs() {
  for (Worker& worker : workers_) {
    if (worker.job || queue_.empty()) continue;
    const auto next = queue_.next(session_.context().executor());
    worker.job = std::move(next->item);
    queue_.erase(next);
    session_.tell(worker.address, Message::of<fb::CompileSlice>(worker.job->fields, worker.job->payload));
  }
}

void CompilePool::replace(Worker& worker, const Error& error) {
  session_.context().log(LogLevel::Warning, error.within("replacing " + worker.address->name()).what());
  std::optional<Job> job = std::move(worker.job);
  worker = {spawn_worker()};
  announce_workers();
  if (!job) return;
  if (++job->crashes < kMaxCrashes) {
    enqueue(std::move(*job));
    return;
  }
  const Error failure(ErrorCode::Internal, error.within("compile workers keep crashing on this slice").what());
  session_.tell(job->payload->graph,
                Message::of<fb::SliceCompiled>({.job = job->fields.job, .outcome = outcome_of(failure)}, nullptr));
}

void CompilePool::stop() {
  session_.tell(placer_, Message::of<fb::Stop>());
  for (const Worker& worker : workers_) session_.tell(worker.address, Message::of<fb::Stop>());
}

}  // namespace jumar::actors
