#include "actors/compile/pool.hpp"

#include <algorithm>

#include "actors/compile/job.hpp"
#include "actors/compile/placer.hpp"
#include "actors/core/stage.hpp"

namespace jumar::actors {
namespace {

// With two, one long compilation does not hold up all others.
constexpr int kMinWorkers = 2;
constexpr int kMaxWorkers = 8;
constexpr int kMaxCrashes = 3;

}  // namespace

CompilePool::CompilePool(Stage& stage, Address session, std::shared_ptr<Workshop> workshop)
    : stage_(stage),
      session_(std::move(session)),
      workshop_(std::move(workshop)),
      placer_(stage.spawn("placer", make_placer())),
      workers_(std::clamp(stage.executor().workers().size(), kMinWorkers, kMaxWorkers)) {
  for (Worker& worker : workers_) worker.address = spawn_worker();
  announce_workers();
}

Address CompilePool::spawn_worker() {
  return stage_.spawn("worker " + std::to_string(spawned_++), make_compile_worker(session_, placer_, workshop_));
}

void CompilePool::announce_workers() {
  auto addresses = std::make_shared<std::vector<Address>>();
  for (const Worker& worker : workers_) addresses->push_back(worker.address);
  send(session_, placer_, Message::of<fb::WorkersChanged>(static_cast<int>(workers_.size())).with(addresses));
}

void CompilePool::receive(const Message& message) {
  const auto sender = std::ranges::find(workers_, message.sender, &Worker::address);
  if (message.kind() == fb::Body::CompileSlice) {
    queue_.push_back({message.cargo<CompileJob>()});
  } else if (sender == workers_.end()) {
    return;  // from the slow job of a worker that was replaced
  } else if (message.kind() == fb::Body::WorkerCrashed) {
    replace(*sender, *error_of(message.body<fb::WorkerCrashed>().failure()));
  } else {
    sender->attempt = {};
  }
  for (Worker& worker : workers_) {
    if (worker.attempt.job || queue_.empty()) continue;
    worker.attempt = std::move(queue_.front());
    queue_.pop_front();
    const std::shared_ptr<CompileJob>& job = worker.attempt.job;
    send(session_, worker.address, Message::of<fb::CompileSlice>(job->id, job->slice).with(job));
  }
}

void CompilePool::replace(Worker& worker, const Error& error) {
  stage_.log(LogLevel::Warning, error.within("replacing " + worker.address->name()).what());
  Attempt attempt = std::exchange(worker, {spawn_worker()}).attempt;
  announce_workers();
  if (!attempt.job) return;
  if (++attempt.crashes < kMaxCrashes) return queue_.push_front(std::move(attempt));
  const Error failure(ErrorCode::Internal, error.within("compile workers keep crashing on this slice").what());
  send(session_, attempt.job->graph, Message::of<fb::SliceCompiled>(attempt.job->id, false, failure));
}

void CompilePool::stop() {
  send(session_, placer_, Message::of<fb::Stop>());
  for (const Worker& worker : workers_) send(session_, worker.address, Message::of<fb::Stop>());
}

}  // namespace jumar::actors
