#pragma once

#include "actors/compile/worker.hpp"
#include "actors/core/ready_queue.hpp"

namespace jumar::actors {

/// The part of the session actor that supervises the compile workers and the placer. It hands jobs to idle workers,
/// replaces a worker that crashes, and gives up on a job that keeps crashing them.
class CompilePool {
 public:
  CompilePool(const Actor& session, std::shared_ptr<CompileContext> shared);

  /// Takes CompileSlice, WorkerIdle and WorkerCrashed.
  void receive(Message& message);
  void stop();

 private:
  struct Job {
    fb::CompileSliceFields fields;
    std::shared_ptr<const CompileJob> payload;
    hal::Duration since{0};
    int crashes = 0;
  };
  struct Worker {
    Address address;
    std::optional<Job> job;
  };

  Address spawn_worker();
  void announce_workers();
  void enqueue(Job job);
  void hand_out_jobs();
  void replace(Worker& worker, const Error& error);

  const Actor& session_;
  std::shared_ptr<CompileContext> shared_;
  Address placer_;
  std::vector<Worker> workers_;
  int workers_spawned_ = 0;
  ReadyQueue<Job> queue_;
};

}  // namespace jumar::actors
