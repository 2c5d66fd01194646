#pragma once

#include <deque>

#include "actors/compile/worker.hpp"

namespace jumar::actors {

struct CompileJob;

/// The session actor's supervision of the compile workers and the placer. It hands jobs to idle workers, replaces a
/// worker that crashes, and gives up on a job that keeps crashing them.
class CompilePool {
 public:
  CompilePool(Stage& stage, Address session, std::shared_ptr<Workshop> workshop);

  /// CompileSlice, WorkerIdle or WorkerCrashed.
  void receive(const Message& message);
  void stop();

 private:
  struct Attempt {
    std::shared_ptr<CompileJob> job;
    int crashes = 0;
  };
  struct Worker {
    Address address;
    Attempt attempt;  // without a job while idle
  };

  Address spawn_worker();
  void announce_workers();
  void replace(Worker& worker, const Error& error);

  Stage& stage_;
  Address session_;
  std::shared_ptr<Workshop> workshop_;
  Address placer_;
  std::vector<Worker> workers_;
  int spawned_ = 0;
  std::deque<Attempt> queue_;
};

}  // namespace jumar::actors
