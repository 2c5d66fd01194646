#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include <jumar/session.hpp>

namespace jumar {

struct Fault {
  enum class Kind {
    KernelFails,    // its request ends with ErrorCode::Internal
    KernelHangs,    // until the faults are cleared, or its request is cancelled
    DeviceLost,     // at a kernel; the device is reset and its requests run again
    NoMemory,       // these three give ErrorCode::ResourceExhausted
    NoStreams,      //
    NoEvents,       //
    WorkerCrashes,  // a compile worker, at one of its messages
    WorkerStalls,   // a compile worker holds its job until the faults are cleared
    SlowConsumer,   // no callback runs until the faults are cleared
    CacheDamaged,   // at once: each file in SessionOptions::cache_dir loses its end, or has a byte changed
    // The rest strike the cluster's node `node` at once. Clearing the faults brings it back.
    NodeCrashes,
    NodeFreezes,
    NodeCutOff,  // from `peer`, which may be "client"; or else from all
    NodeDrains,  // as on SIGTERM; the call returns when the node has left
  };
  Kind kind = Kind::KernelFails;
  std::string node;  // for the first three: only kernels that work for this ONNX node
  int skip = 0;      // occasions to let pass first
  int times = 1;     // -1 until cleared
  std::string peer;
};

/// A session whose actors, kernels, compilations and callbacks all run on the calling thread, against a virtual clock.
/// The seed decides their order, so one seed replays a whole run. Simulated devices are strict. Each name in
/// SessionOptions::nodes becomes a simulated node with one device.
///
/// Work advances only inside the calls below and the session's blocking calls. One that could never return throws.
class JUMAR_API Simulation {
 public:
  explicit Simulation(uint64_t seed, SessionOptions options = {});
  Simulation(const Simulation&) = delete;
  ~Simulation();

  Session& session();

  /// Runs one job, moving the clock to it if need be. False if there is none.
  bool step();
  /// Runs until only timers and withheld work are left.
  void settle();
  void advance(std::chrono::nanoseconds span);
  std::chrono::nanoseconds now() const;
  /// The seed also lets time pass while actors wait for their turn. This stops that, so that only kernels and links
  /// take time and modelled rates can be compared.
  void make_punctual();
  /// A number below `bound`, from the seed.
  uint64_t random(uint64_t bound);

  void inject(const Fault& fault);
  /// Holds back messages of this kind, such as "EventRecorded", and those that follow them from the same sender.
  void withhold(const std::string& message_kind);
  /// Drops the faults that are left, and lets all that hangs, stalls or is withheld go on. Ending the session does too.
  void clear_faults();
  int faults_struck() const;

  /// One line per message, in the order handled: "12.500us graph g -> device 0: Lease { step: 1, streams: 2 }".
  const std::vector<std::string>& log() const;

  struct Traffic {
    uint64_t frames = 0;  // heartbeats apart
    uint64_t bytes = 0;
  };
  /// Between nodes, so far.
  Traffic traffic() const;

  /// Clears the faults, lets all work end and finalizes the session. Throws ErrorCode::Internal if a request never
  /// ended or ended twice, a message was malformed, an actor crashed, or a credit, stream or plan was not given back.
  void finish();
  /// The devices' memory that is in use. After finish(), that is only outputs which the host still holds.
  uint64_t bytes_in_use() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace jumar
