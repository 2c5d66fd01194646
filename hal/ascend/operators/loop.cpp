#include <algorithm>

#include "hal/ascend/operators/lowering.hpp"
#include "messages/plan/plan.hpp"

// A loop whose trips are known once its sizes are: the calls of its body, once per trip.

namespace jumar::hal::ascend {
namespace {

/// Each call is planned by CANN when the sizes are bound, and kept in memory.
constexpr int64_t kMaxCalls = 16'384;
constexpr int kFirstCarried = 2;  // among the loop's inputs

AclProgram copy_of(const Size& bytes) {
  const Type type{DType::U8, {bytes}};
  return lower_to_aclnn({Reshape(), {type}, {type}});
}

class Unroller {
 public:
  Unroller(Lowering& to, const Loop& loop)
      : to_(to),
        loop_(loop),
        body_(*loop.body),
        trips_(loop.trips.value_or(0).value()),
        buffers_(body_.buffers.size()) {}

  void lower() {
    const int64_t calls = lower_steps();
    if (!to_.require(calls == 0 || trips_ <= kMaxCalls / calls, "it past 16,384 calls in all")) return;
    place_fixed_operands();
    for (int64_t trip = 0; calls > 0 && trip < trips_; ++trip) lower_trip(trip);
    for (int i = 0; trips_ == 0 && i < loop_.carried; ++i) {
      to_.include(copy_of(body_.inputs[1 + i].bytes()), {{kFirstCarried + i}, {output(i)}}, {});
    }
  }

 private:
  /// One command of the body, as calls.
  struct BodyTask {
    const Command* command;
    AclProgram program;
    std::vector<Place> temporaries;
  };

  int output(int index) const { return static_cast<int>(to_.inputs()) + index; }
  Place spare(const Size& bytes) { return {to_.temporary(DType::U8, {bytes.value()}).operand}; }
  bool is_first(const Operand& operand, PlanBuffer::Home home) const {
    return body_.buffers[operand.buffer].home == home && body_.buffers[operand.buffer].index == 0;
  }

  /// Returns the calls of one trip.
  int64_t lower_steps() {
    int64_t calls = 0;
    for (const Command& command : body_.commands) {
      const bool is_copy = command.kind == Command::Kind::Copy;
      if (is_copy && is_first(command.outputs[0], PlanBuffer::Home::Output)) continue;  // nothing reads the condition
      BodyTask step{&command, is_copy ? copy_of(command.bytes) : to_.lower_part(body_.kernels[command.kernel])};
      // A refusal holds however few the trips are.
      if (!step.program.refusal.empty()) to_.include(step.program, {}, {});
      step.temporaries = to_.temporaries_for(step.program);
      calls += std::ssize(step.program.calls);
      steps_.push_back(std::move(step));
    }
    return calls;
  }

  void place_fixed_operands() {
    for (size_t i = 0; i < buffers_.size(); ++i) {
      if (body_.buffers[i].home == PlanBuffer::Home::Arena) buffers_[i] = spare(body_.buffers[i].bytes);
    }
    for (int i = 0; i < std::ssize(body_.inputs); ++i) inputs_.push_back({1 + i});
    outputs_.assign(body_.outputs.size(), spare(1));
    for (int i = 0; i < loop_.carried; ++i) spares_.push_back(spare(body_.inputs[1 + i].bytes()));
    const auto reads_trip = [&](const BodyTask& step) {
      return std::ranges::any_of(step.command->inputs,
                                 [&](const Operand& input) { return is_first(input, PlanBuffer::Home::Input); });
    };
    if (std::ranges::none_of(steps_, reads_trip)) return;
    const Type counts{DType::I64, {trips_}};
    inputs_[0] = spare(counts.bytes());
    to_.include(to_.lower_part({Iota(), {}, {counts}}), {inputs_[0]}, {});
  }

  /// A carried value alternates between a spare and its output, where the last trip leaves it.
  void lower_trip(int64_t trip) {
    const int64_t row = loop_.reverse ? trips_ - 1 - trip : trip;
    inputs_[0].offset = trip * static_cast<int64_t>(sizeof(int64_t));
    for (int i = 1 + loop_.carried; i < 1 + loop_.carried + loop_.scanned; ++i) {
      inputs_[i].offset = row * body_.inputs[i].bytes().value();
    }
    for (int i = 0; i + 1 < std::ssize(outputs_); ++i) {
      if (i >= loop_.carried) {
        outputs_[1 + i] = {output(i), row * body_.outputs[1 + i].bytes().value()};
      } else if ((trips_ - trip) % 2 == 1) {
        outputs_[1 + i] = {output(i)};
      } else {
        outputs_[1 + i] = spares_[i];
      }
    }
    for (const BodyTask& step : steps_) {
      std::vector<Place> operands;
      for (const Operand& input : step.command->inputs) operands.push_back(place_of(input));
      for (const Operand& result : step.command->outputs) operands.push_back(place_of(result));
      to_.include(step.program, std::move(operands), step.temporaries);
    }
    std::copy_n(outputs_.begin() + 1, loop_.carried, inputs_.begin() + 1);
  }

  Place place_of(const Operand& operand) const {
    const PlanBuffer& buffer = body_.buffers[operand.buffer];
    Place start = buffers_[operand.buffer];
    if (buffer.home == PlanBuffer::Home::Input) start = inputs_[buffer.index];
    if (buffer.home == PlanBuffer::Home::Output) start = outputs_[buffer.index];
    return {start.operand, start.offset + operand.offset.value()};
  }

  Lowering& to_;
  const Loop& loop_;
  const Plan& body_;
  int64_t trips_;
  std::vector<BodyTask> steps_;
  std::vector<Place> buffers_;  // of the body's arena
  std::vector<Place> inputs_;   // of the body, in this trip
  std::vector<Place> outputs_;
  std::vector<Place> spares_;
};

}  // namespace

void lower(Lowering& to, const Loop& loop) {
  if (to.require(loop.trips.has_value(), "it with trips that depend on data")) Unroller(to, loop).lower();
}

}  // namespace jumar::hal::ascend
