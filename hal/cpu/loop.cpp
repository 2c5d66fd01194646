#include <algorithm>
#include <cstring>

#include "hal/cpu/nested_plan.hpp"
#include "hal/cpu/parallel_loop.hpp"
#include "hal/device/profile.hpp"
#include "messages/values/fail.hpp"

namespace jumar::hal::cpu {
namespace {

/// Each kernel of a trip waits for the one before, and threads that shared it would pass its operands from cache to
/// cache. That costs more than it saves, unless some kernel is modelled to take one thread at least this long.
constexpr double kShortestSharedKernelUs = 20;

bool is_worth_sharing(const Plan& body) {
  static const Profile one_thread = host_profile(1);
  return std::ranges::any_of(body.kernels, [](const Kernel& kernel) {
    // The model does not know how long a host call or an inner loop takes.
    return is_any<HostCall, Loop>(kernel.op) ||
           kernel_cost(one_thread, Side::Host, kernel).us >= kShortestSharedKernelUs;
  });
}

/// Trips copy nothing: a carried value alternates between its output and a spare, and rows are used where they lie.
/// The scratch holds the body's frame, the state, then the spares.
class LoopKernel final : public PausableKernel {
 public:
  LoopKernel(const Kernel& kernel, int threads)
      : loop_(std::get<Loop>(kernel.op)),
        shares_trips_(threads > 1 && is_worth_sharing(*loop_.body)),
        body_(loop_.body, shares_trips_ ? threads : 1),
        scratch_bytes_(body_.frame_bytes() + kAlignment) {
    for (int i = 0; i < loop_.carried; ++i) {
      const size_t bytes = kernel.outputs[i].bytes().value();
      carried_.push_back({bytes, scratch_bytes_});
      scratch_bytes_ += footprint(bytes, Side::Host);
    }
    auto rows_of = [this](const Type& whole, const Type& row) {
      const Rows rows{whole.shape[0].value(), static_cast<size_t>(row.bytes().value())};
      if (rows.count * rows.bytes != whole.bytes().value()) {
        fail(ErrorCode::Unsupported, "the rows of {} do not start on whole bytes", whole.describe());
      }
      most_trips_ = std::min(most_trips_, rows.count);
      return rows;
    };
    const Plan& body = body_.plan();
    for (int i = loop_.carried; i < loop_.carried + loop_.scanned; ++i) {
      scanned_.push_back(rows_of(kernel.inputs[2 + i], body.inputs[1 + i]));
    }
    for (size_t i = loop_.carried; i < kernel.outputs.size(); ++i) {
      stacked_.push_back(rows_of(kernel.outputs[i], body.outputs[1 + i]));
    }
  }

  size_t scratch_bytes() const override { return scratch_bytes_; }

  bool resume(const Call& call, bool first, Executor* pacer) const override {
    State& state = *reinterpret_cast<State*>(call.scratch + body_.frame_bytes());
    if (first) start(call, state);
    try {
      if (!run_trips(call, state, pacer)) return false;
    } catch (...) {
      body_.close(call.scratch);
      throw current_error().within("trip " + std::to_string(state.trip));
    }
    void* const* carried = body_.inputs(call.scratch) + 1;
    for (size_t i = 0; i < carried_.size(); ++i) {
      if (carried[i] != call.outputs[i] && carried_[i].bytes > 0) {
        std::memcpy(call.outputs[i], carried[i], carried_[i].bytes);
      }
    }
    body_.close(call.scratch);
    return true;
  }

 private:
  struct State {
    int64_t trip;
    int64_t trips;
    uint8_t condition;
    bool inside_trip;
  };
  struct Carried {
    size_t bytes;
    size_t spare_at;
  };
  struct Rows {
    int64_t count;
    size_t bytes;
  };

  void start(const Call& call, State& state) const {
    const int64_t trips = *static_cast<const int64_t*>(call.inputs[0]);
    state = {0, std::min(trips, most_trips_), *static_cast<const uint8_t*>(call.inputs[1]), false};
    body_.open(call.scratch);
    void** inputs = body_.inputs(call.scratch);
    inputs[0] = &state.trip;
    for (size_t i = 2; i < call.inputs.size(); ++i) inputs[i - 1] = call.inputs[i];
    body_.outputs(call.scratch)[0] = &state.condition;
  }

  bool run_trips(const Call& call, State& state, Executor* pacer) const {
    void** inputs = body_.inputs(call.scratch) + 1;
    void** outputs = body_.outputs(call.scratch) + 1;
    const size_t carried = carried_.size();
    InlineWorkers alone;
    const Call trip{{}, {}, nullptr, shares_trips_ ? call.workers : alone, call.stop};
    auto row = [&](void* whole, const Rows& rows) {
      return static_cast<std::byte*>(whole) + (loop_.reverse ? rows.count - 1 - state.trip : state.trip) * rows.bytes;
    };
    auto goes_on = [&] { return state.trip < state.trips && (state.condition != 0 || !stacked_.empty()); };
    while (state.inside_trip || goes_on()) {
      // A loop that is paused inside the body sees the flag itself, and cleans up.
      if (!state.inside_trip) call.poll();
      const bool to_output = (state.trips - state.trip) % 2 == 1;
      for (size_t i = 0; i < carried; ++i)
        outputs[i] = to_output ? call.outputs[i] : call.scratch + carried_[i].spare_at;
      for (size_t i = 0; i < scanned_.size(); ++i) inputs[carried + i] = row(call.inputs[2 + carried + i], scanned_[i]);
      for (size_t i = 0; i < stacked_.size(); ++i) outputs[carried + i] = row(call.outputs[carried + i], stacked_[i]);
      state.inside_trip = !body_.run(call.scratch, trip, pacer);
      if (state.inside_trip) return false;
      for (size_t i = 0; i < carried; ++i) inputs[i] = outputs[i];
      ++state.trip;
      if (pacer != nullptr && goes_on() && pacer->should_yield()) return false;
    }
    return true;
  }

  Loop loop_;
  bool shares_trips_;  // among threads
  NestedPlan body_;
  size_t scratch_bytes_;
  int64_t most_trips_ = INT64_MAX;
  std::vector<Carried> carried_;
  std::vector<Rows> scanned_;
  std::vector<Rows> stacked_;
};

}  // namespace

CpuKernelPtr prepare_loop(const Kernel& kernel, int threads) {
  if (CpuKernelPtr parallel = prepare_parallel_loop(kernel, threads)) return parallel;
  return std::make_shared<LoopKernel>(kernel, threads);
}

}  // namespace jumar::hal::cpu
