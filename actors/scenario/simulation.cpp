#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fstream>
#include <jumar/simulation.hpp>

#include "actors/api/calls.hpp"
#include "actors/api/session_port.hpp"
#include "actors/compile/plan_cache.hpp"
#include "actors/scenario/cluster.hpp"
#include "actors/scenario/router.hpp"
#include "hal/device/backend.hpp"
#include "hal/device/faults.hpp"
#include "hal/executor/seeded_executor.hpp"

namespace jumar {
namespace {

/// One call that needs more jobs is taken to be endless.
constexpr int64_t kMaxJobs = 2'000'000;

/// How many timers finish() lets fire while it waits for requests to end.
constexpr int64_t kMaxTimers = 20'000;

[[noreturn]] void fail_endless() {
  fail(ErrorCode::Internal, "the work had not ended after {} jobs; is a Loop endless?", kMaxJobs);
}

/// The seeded executor, with callbacks that can be held back and waits that give up.
class SimulatedExecutor final : public hal::Executor {
 public:
  explicit SimulatedExecutor(uint64_t seed) : seeded(seed) {}

  void hold_callbacks(bool hold) {
    holding_ = hold;
    if (hold) return;
    for (hal::Job& job : std::exchange(held_, {})) seeded.post_callback(std::move(job));
  }

  void post_callback(hal::Job job) override {
    if (holding_) {
      held_.push_back(std::move(job));
    } else {
      seeded.post_callback(std::move(job));
    }
  }
  void lend(const hal::Job& start, hal::Latch& done) override {
    start();
    for (int64_t jobs = 0; !done.is_open(); ++jobs) {
      if (jobs == kMaxJobs) fail_endless();
      if (!seeded.step()) fail(ErrorCode::Internal, "deadlock: the host waits, and no job or timer is left");
    }
  }

  void post(hal::Job job) override { seeded.post(std::move(job)); }
  void post_slow(hal::Job job) override { seeded.post_slow(std::move(job)); }
  hal::Duration now() const override { return seeded.now(); }
  hal::TimerId after(hal::Duration delay, hal::Job job) override { return seeded.after(delay, std::move(job)); }
  bool cancel(hal::TimerId timer) override { return seeded.cancel(timer); }
  hal::Workers& workers() override { return seeded.workers(); }
  void begin_work() override { seeded.begin_work(); }
  bool should_yield() override { return seeded.should_yield(); }
  void yield(hal::Duration modelled, hal::Job rest) override { seeded.yield(modelled, std::move(rest)); }

  hal::SeededExecutor seeded;

 private:
  bool holding_ = false;
  std::vector<hal::Job> held_;
};

/// Cuts each cache file short or changes one of its bytes.
int damage_cache(const std::string& folder, hal::SeededExecutor& chance) {
  int damaged = 0;
  for (const std::filesystem::path& path : actors::PlanCache::files_in(folder)) {
    std::ifstream file(path, std::ios::binary);
    std::string bytes(std::istreambuf_iterator<char>(file), {});
    if (bytes.empty()) continue;
    const size_t place = chance.random(bytes.size());
    if (chance.random(2) == 0) {
      bytes.resize(place);
    } else {
      bytes[place] ^= 0x10;
    }
    std::ofstream(path, std::ios::binary) << bytes;
    ++damaged;
  }
  return damaged;
}

SessionOptions simulated(SessionOptions options, uint64_t seed) {
  for (const std::string& device : options.devices) {
    if (hal::backend_of(device).runs_on_executor()) continue;
    fail(ErrorCode::InvalidArgument, "a simulation cannot use the device '{}'", device);
  }
  options.strict = true;
  options.seed = seed;
  return options;
}

}  // namespace

struct Simulation::State {
  State(uint64_t seed, SessionOptions options)
      : executor(seed),
        cluster(executor.seeded, simulated(options, seed), faults),
        router(std::make_shared<actors::Router>(executor, [this] { on_shutdown(); })),
        session(std::make_shared<actors::SessionPort>(
            simulated(std::move(options), seed),
            actors::Environment{.executor = &executor, .interceptor = router, .link = cluster.client_link()}, faults)),
        devices(session.port()->devices()) {}

  void clear_faults(bool restart_nodes = false) {
    faults->clear();
    cluster.clear_faults(restart_nodes);
    router->clear_faults();
    executor.hold_callbacks(false);
  }

  void on_shutdown() {
    clear_faults();
    ended = true;
  }

  void settle() {
    if (!executor.seeded.settle(kMaxJobs)) fail_endless();
  }

  void check(std::vector<std::string> violations = {}) const {
    for (std::string& violation : router->violations()) violations.push_back(std::move(violation));
    if (!violations.empty()) fail(ErrorCode::Internal, "{}", fmt::join(violations, "; "));
  }

  /// With no request left, a graph holds no credit; with no graph left, a device lends nothing.
  std::vector<std::string> find_leaks() {
    std::vector<std::string> leaks;
    for (const std::string& id : session.graphs()) {
      actors::GraphPort& port = *session.graph(id).port();
      const actors::GraphSnapshot idle = actors::inspect(port);
      if (idle.credits_taken != 0 || idle.counters.in_flight != 0 || idle.counters.queued != 0 ||
          port.unfinished != 0) {
        leaks.push_back(
            fmt::format("the idle graph '{}' holds {} credits, and counts {} requests in flight, {} queued "
                        "and {} admitted",
                        id, idle.credits_taken, idle.counters.in_flight, idle.counters.queued, port.unfinished.load()));
      }
      session.remove(id);
    }
    settle();
    for (const DeviceStatus& device : session.devices()) {
      if (device.leased_streams == 0 && device.loaded_plans == 0) continue;
      leaks.push_back(fmt::format("with no graph left, {} has {} streams leased and {} plans loaded", device.name,
                                  device.leased_streams, device.loaded_plans));
    }
    return leaks;
  }

  SimulatedExecutor executor;
  std::shared_ptr<hal::Faults> faults = std::make_shared<hal::Faults>();
  actors::SimulatedCluster cluster;
  std::shared_ptr<actors::Router> router;
  bool ended = false;
  int struck = 0;
  Session session;
  actors::DeviceTable devices;
};

Simulation::Simulation(uint64_t seed, SessionOptions options)
    : state_(std::make_unique<State>(seed, std::move(options))) {}

Simulation::~Simulation() {
  try {
    state_->session.finalize();
    state_->settle();
    state_->router->forget_ended();
    if (state_->session.port()->context().has_stopped()) return;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): finish() is the call that reports
  }
  // Actors that never stop cannot be destroyed.
  [[maybe_unused]] const State* stuck = state_.release();
}

Session& Simulation::session() { return state_->session; }
bool Simulation::step() { return state_->executor.seeded.step(); }
void Simulation::make_punctual() { state_->executor.seeded.make_punctual(); }
void Simulation::settle() { state_->settle(); }
std::chrono::nanoseconds Simulation::now() const { return state_->executor.now(); }
uint64_t Simulation::random(uint64_t bound) { return state_->executor.seeded.random(std::max<uint64_t>(bound, 1)); }
void Simulation::withhold(const std::string& message_kind) { state_->router->withhold(message_kind); }
void Simulation::clear_faults() { state_->clear_faults(!state_->ended); }
Simulation::Traffic Simulation::traffic() const {
  return {state_->cluster.network().frames(), state_->cluster.network().bytes()};
}
const std::vector<std::string>& Simulation::log() const { return state_->router->log(); }
int Simulation::faults_struck() const { return state_->struck + state_->faults->struck() + state_->router->struck(); }

void Simulation::advance(std::chrono::nanoseconds span) {
  hal::SeededExecutor& executor = state_->executor.seeded;
  if (span.count() < 0 || span > hal::Duration::max() / 2 - now()) {
    fail(ErrorCode::InvalidArgument, "the clock cannot go there");
  }
  const hal::Duration end = now() + span;
  for (int64_t jobs = 0; executor.step(end); ++jobs) {
    if (jobs == kMaxJobs) fail_endless();
  }
  executor.advance(end - now());
}

void Simulation::inject(const Fault& fault) {
  const auto on_device = [&](hal::Fault::Kind kind) {
    state_->faults->inject({kind, fault.node, fault.skip, fault.times});
  };
  switch (fault.kind) {
    case Fault::Kind::KernelFails: return on_device(hal::Fault::Kind::KernelFails);
    case Fault::Kind::KernelHangs: return on_device(hal::Fault::Kind::KernelHangs);
    case Fault::Kind::DeviceLost: return on_device(hal::Fault::Kind::DeviceLost);
    case Fault::Kind::NoMemory: return on_device(hal::Fault::Kind::NoMemory);
    case Fault::Kind::NoStreams: return on_device(hal::Fault::Kind::NoStreams);
    case Fault::Kind::NoEvents: return on_device(hal::Fault::Kind::NoEvents);
    case Fault::Kind::WorkerCrashes:
    case Fault::Kind::WorkerStalls: return state_->router->inject(fault);
    case Fault::Kind::SlowConsumer: return state_->executor.hold_callbacks(!state_->ended);
    case Fault::Kind::NodeCrashes:
    case Fault::Kind::NodeFreezes:
    case Fault::Kind::NodeCutOff:
    case Fault::Kind::NodeDrains: ++state_->struck; return state_->cluster.inject(fault);
    case Fault::Kind::CacheDamaged:
      state_->struck += damage_cache(session().port()->options().cache_dir, state_->executor.seeded);
  }
}

void Simulation::finish() {
  clear_faults();
  settle();
  // Only a deadline, or a node's timers, may still end a request. Those never run out.
  for (int64_t timers = 0; timers < kMaxTimers && !state_->router->violations().empty() && step(); ++timers) settle();
  state_->check();
  if (!state_->ended) state_->check(state_->find_leaks());
  session().finalize();
  settle();
  state_->check(state_->cluster.finish());
}

uint64_t Simulation::bytes_in_use() const {
  uint64_t bytes = 0;
  for (const auto& device : state_->devices) {
    const hal::MemoryUse use = device->current()->memory_use();
    bytes += use.weights + use.working;
  }
  return bytes;
}

}  // namespace jumar
