#include "hal/cpu/nested_plan.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "hal/device/describe.hpp"
#include "messages/values/fail.hpp"

namespace jumar::hal::cpu {
namespace {

std::vector<Value> constants_of(const Plan& plan) {
  std::vector<Value> constants;
  for (const PlanBuffer& buffer : plan.buffers) {
    if (buffer.home == PlanBuffer::Home::Constant) constants.emplace_back(plan.constants[buffer.index]->tensor());
  }
  return constants;
}

Value clone(const Value& value) {
  if (value.kind == ValueKind::Tensor) return value.tensor.clone();
  Value copy = value;
  for (Value& item : copy.items) item = clone(item);
  return copy;
}

class PlanKernel final : public CpuKernel {
 public:
  PlanKernel(Plan plan, int threads) : body_(std::make_shared<Plan>(std::move(plan)), threads) {}

  size_t scratch_bytes() const override { return body_.frame_bytes(); }
  std::string implementation() const override { return "expansion"; }

  void run(const Call& call) const override {
    body_.open(call.scratch);
    std::ranges::copy(call.inputs, body_.inputs(call.scratch));
    std::ranges::copy(call.outputs, body_.outputs(call.scratch));
    try {
      body_.run(call.scratch, call, nullptr);
    } catch (...) {
      body_.close(call.scratch);
      throw;
    }
    body_.close(call.scratch);
  }

 private:
  NestedPlan body_;
};

}  // namespace

void copy_operand(const Plan& plan, const Command& command, void* to, const void* from, size_t bytes) {
  const bool boxed = plan.buffers[command.inputs[0].buffer].boxed;
  JUMAR_ASSERT(boxed == plan.buffers[command.outputs[0].buffer].boxed);
  if (boxed) {
    *static_cast<Value*>(to) = clone(*static_cast<const Value*>(from));
  } else if (bytes > 0) {
    std::memmove(to, from, bytes);
  }
}

NestedPlan::NestedPlan(std::shared_ptr<const Plan> plan, int threads)
    : plan_(std::move(plan)), constants_(constants_of(*plan_)), layout_(*plan_, {}, constants_) {
  JUMAR_ASSERT(layout_.arena_bytes(Side::Device) == 0);
  size_t scratch_bytes = 0;
  for (const Kernel& kernel : plan_->kernels) {
    scratch_bytes = std::max(scratch_bytes, kernels_.emplace_back(prepare(kernel, threads))->scratch_bytes());
  }
  size_t most_operands = 0;
  // The order of the list satisfies every event.
  for (int index = 0; index < std::ssize(plan_->commands); ++index) {
    const Command& command = plan_->commands[index];
    if (command.kind == Command::Kind::Record || command.kind == Command::Kind::Wait) continue;
    const CpuKernel* kernel = command.kind == Command::Kind::Kernel ? kernels_[command.kernel].get() : nullptr;
    entries_.push_back({&command, kernel, dynamic_cast<const PausableKernel*>(kernel), layout_.operands(index),
                        command.inputs.size(), static_cast<size_t>(command.bytes.value())});
    most_operands = std::max(most_operands, entries_.back().operands.size());
  }
  bases_at_ = layout_.reserve(layout_.bases() * sizeof(void*), Side::Host).offset;
  addresses_at_ = layout_.reserve(most_operands * sizeof(void*), Side::Host).offset;
  boxes_at_ = layout_.reserve(layout_.boxes() * sizeof(Value), Side::Host).offset;
  position_at_ = layout_.reserve(sizeof(Position), Side::Host).offset;
  scratch_at_ = layout_.reserve(scratch_bytes, Side::Host).offset;
}

void NestedPlan::open(std::byte* frame) const {
  void** base = bases(frame);
  base[Layout::kAbsolute] = nullptr;
  base[Layout::arena_base(Side::Host)] = frame;
  base[Layout::kBoxes] = frame + boxes_at_;
  std::uninitialized_default_construct_n(reinterpret_cast<Value*>(frame + boxes_at_), layout_.boxes());
  new (frame + position_at_) Position;
}

void NestedPlan::close(std::byte* frame) const {
  std::destroy_n(reinterpret_cast<Value*>(frame + boxes_at_), layout_.boxes());
}

bool NestedPlan::run(std::byte* frame, const Call& outer, Executor* pacer) const {
  void* const* base = bases(frame);
  auto** addresses = reinterpret_cast<void**>(frame + addresses_at_);
  Position& position = *reinterpret_cast<Position*>(frame + position_at_);
  size_t index = std::exchange(position.entry, 0);
  try {
    for (; index < entries_.size(); ++index) {
      const Entry& entry = entries_[index];
      const std::span<void*> operands(addresses, entry.operands.size());
      for (size_t i = 0; i < operands.size(); ++i) operands[i] = entry.operands[i].resolve(base);
      const Call call{operands.first(entry.inputs), operands.subspan(entry.inputs), frame + scratch_at_, outer.workers,
                      outer.stop};
      if (entry.kernel == nullptr) {
        copy_operand(*plan_, *entry.command, operands[1], operands[0], entry.bytes);
      } else if (entry.pausable == nullptr) {
        entry.kernel->run(call);
      } else if (!entry.pausable->resume(call, !std::exchange(position.paused, false), pacer)) {
        position = {index, true};
        return false;
      }
    }
  } catch (...) {
    const Command& command = *entries_[index].command;
    throw current_error().within(describe_nodes(*plan_, command) + " with " + describe_operands(*plan_, command, {}));
  }
  return true;
}

CpuKernelPtr prepare_plan(Plan plan, int threads) { return std::make_shared<PlanKernel>(std::move(plan), threads); }

}  // namespace jumar::hal::cpu
