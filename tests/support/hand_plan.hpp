#pragma once

#include <array>
#include <atomic>

#include "hal/device/launch.hpp"
#include "messages/values/fail.hpp"
#include "tests/support/basics.hpp"

// Plans written command by command, and a way to run them, for tests below the compiler.

namespace jumar::testing {

inline Type floats(Shape shape) { return {DType::F32, std::move(shape)}; }

template <class T = float>
std::vector<T> elements(const Value& value) {
  const std::span<T> values = value.tensor.values<T>();
  return {values.begin(), values.end()};
}

/// Values are buffer numbers. No two arena buffers share bytes, unless a test edits `above`.
class HandPlan {
 public:
  explicit HandPlan(Side side = Side::Host) : side_(side) {}

  /// Later commands go to this stream.
  HandPlan& on(int stream) {
    stream_ = stream;
    plan.streams = std::max(plan.streams, stream + 1);
    return *this;
  }

  /// An input, copied to the plan's side.
  int input(const Type& type) {
    plan.inputs.push_back(type);
    const int value = buffer(type, Side::Host, PlanBuffer::Home::Input, plan.inputs.size() - 1);
    return side_ == Side::Host ? value : move(value, side_);
  }

  int constant(const Tensor& tensor) {
    plan.constants.push_back(Constant::of(tensor));
    return buffer({tensor.dtype(), shape_of(tensor.shape())}, side_, PlanBuffer::Home::Constant,
                  plan.constants.size() - 1);
  }

  /// A kernel that runs where its first input lies.
  std::vector<int> kernel(const std::string& node, const Op& op, const std::vector<int>& inputs,
                          const std::vector<Type>& outputs) {
    const Side side = inputs.empty() ? side_ : plan.buffers[inputs[0]].side;
    Command command{.stream = stream_, .side = side, .kernel = static_cast<int>(plan.kernels.size())};
    Kernel& descriptor = plan.kernels.emplace_back(Kernel{op, {}, outputs});
    for (const int value : inputs) {
      descriptor.inputs.push_back(types_[value]);
      command.inputs.push_back({value});
    }
    std::vector<int> results;
    for (const Type& type : outputs) command.outputs.push_back({results.emplace_back(buffer(type, side))});
    command.origins = {static_cast<int>(plan.origins.size())};
    plan.origins.push_back({node, name_of(op)});
    plan.commands.push_back(std::move(command));
    return results;
  }

  /// The same, with one output of the first input's type.
  int apply(const std::string& node, const Op& op, const std::vector<int>& inputs) {
    return kernel(node, op, inputs, {types_[inputs[0]]})[0];
  }

  int move(int value, Side side) { return copy(value, buffer(Type(types_[value]), side)); }

  void output(int value) {
    plan.outputs.push_back(types_[value]);
    copy(value, buffer(plan.outputs.back(), Side::Host, PlanBuffer::Home::Output, plan.outputs.size() - 1));
  }

  /// Makes stream `to` wait for all that stream `from` holds so far, and goes on with `to`.
  HandPlan& order(int from, int to, int event = -1) {
    if (event < 0) event = plan.events++;
    plan.commands.push_back({.kind = Command::Kind::Record, .stream = from, .event = event});
    plan.commands.push_back({.kind = Command::Kind::Wait, .stream = to, .event = event});
    return on(to);
  }

  std::shared_ptr<const Plan> shared() const { return std::make_shared<Plan>(plan); }

  Plan plan;

 private:
  int buffer(const Type& type, Side side, PlanBuffer::Home home = PlanBuffer::Home::Arena, size_t index = 0) {
    const auto number = static_cast<int>(plan.buffers.size());
    PlanBuffer made{home, static_cast<int>(index), side, type.boxed(), type.boxed() ? 0 : type.bytes()};
    if (home == PlanBuffer::Home::Arena && type.boxed()) made.home = PlanBuffer::Home::Box;
    if (made.home == PlanBuffer::Home::Arena) {
      int& top = tops_[static_cast<int>(side)];
      if (top >= 0) made.above = {top};
      top = number;
    }
    plan.buffers.push_back(std::move(made));
    types_.push_back(type);
    return number;
  }

  int copy(int from, int to) {
    plan.commands.push_back({.kind = Command::Kind::Copy,
                             .stream = stream_,
                             .inputs = {{from}},
                             .outputs = {{to}},
                             .bytes = plan.buffers[from].bytes});
    return to;
  }

  Side side_;
  int stream_ = 0;
  std::vector<Type> types_;
  std::array<int, 2> tops_ = {-1, -1};
};

/// One request from submission to result.
class Request {
 public:
  Request(std::shared_ptr<const hal::Binding> binding, std::vector<Value> inputs, std::span<const Value> into = {})
      : device_(binding->resident().device), inputs_(std::move(inputs)) {
    launch.begin(std::move(binding), inputs_, into);
    while (std::ssize(streams_) < launch.streams()) streams_.push_back(device_->create_stream());
  }
  ~Request() { launch.end(); }

  Request& submit() {
    hal::issue_all(launch, streams_);
    unanswered_ = streams_.size();
    for (const auto& stream : streams_) {
      stream->notify([this] {
        if (--unanswered_ == 0) done_.open();
      });
    }
    return *this;
  }

  bool done() const { return done_.is_open(); }

  /// Waits, then gives the outputs or throws the error.
  std::vector<Value> result() {
    device_->executor().lend([] {}, done_);
    if (const std::optional<Error> error = launch.error()) throw Error(*error);
    return {launch.outputs().begin(), launch.outputs().end()};
  }

  hal::Launch launch;

 private:
  std::shared_ptr<hal::Device> device_;
  std::vector<Value> inputs_;
  std::vector<std::shared_ptr<hal::Stream>> streams_;
  std::atomic<size_t> unanswered_ = 0;
  hal::Latch done_;
};

inline std::shared_ptr<const hal::Binding> bind_on(const std::shared_ptr<hal::Device>& device, const HandPlan& plan,
                                                   const Dims& symbols = {}) {
  return hal::LoadedPlan(device, plan.shared()).bind(symbols);
}

inline std::vector<Value> run_on(const std::shared_ptr<hal::Device>& device, const HandPlan& plan,
                                 std::vector<Value> inputs, const Dims& symbols = {}) {
  return Request(bind_on(device, plan, symbols), std::move(inputs)).submit().result();
}

/// Waits until all that `stream` holds has ended.
inline void drain(hal::Device& device, hal::Stream& stream) {
  hal::Latch done;
  device.executor().lend([&] { stream.notify([&] { done.open(); }); }, done);
}

/// (x[n]) -> (-x) * |x| + |x|, with "negate" on stream 1 and the rest on stream 0.
inline HandPlan diamond(Side side = Side::Host) {
  HandPlan hand(side);
  const int x = hand.input(floats({Size::symbol(0)}));
  const int negated = hand.order(0, 1).apply("negate", Unary{UnaryOp::Neg}, {x});
  const int size = hand.on(0).apply("size", Unary{UnaryOp::Abs}, {x});
  const int product = hand.order(1, 0).apply("product", Binary{BinaryOp::Mul}, {negated, size});
  hand.output(hand.apply("sum", Binary{BinaryOp::Add}, {product, size}));
  return hand;
}

}  // namespace jumar::testing
