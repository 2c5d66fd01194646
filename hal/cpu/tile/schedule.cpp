#include "hal/cpu/tile/schedule.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

namespace jumar::hal::cpu {

/// One thread's position in the nest. A frame holds the registers, then the slots, then the position on each axis.
class Schedule::Walker {
 public:
  Walker(const Schedule& schedule, const Call& call, std::byte* frame)
      : schedule_(schedule),
        call_(call),
        code_(schedule.code_),
        frame_(frame),
        cursors_(code_.cursors.size()),
        slots_(reinterpret_cast<Slot*>(frame + code_.frame_bytes)),
        position_(slots_ + cursors_ + code_.registers.size()) {}

  void start() {
    for (size_t i = 0; i < cursors_; ++i) {
      const Cursor& cursor = code_.cursors[i];
      const void* base = nullptr;
      if (cursor.base == Cursor::Base::Input) base = call_.inputs[cursor.operand];
      if (cursor.base == Cursor::Base::Output) base = call_.outputs[cursor.operand];
      slots_[i] = reinterpret_cast<Slot>(base) + cursor.offset;
    }
    std::fill_n(position_, schedule_.kept_.size() + schedule_.reduced_.size(), 0);
    place_registers(frame_);
  }

  void place_registers(const std::byte* partner) {
    const void* homes[] = {frame_, partner, code_.literals.data()};
    Slot* slot = slots_ + cursors_;
    for (const Register& entry : code_.registers) {
      *slot++ = reinterpret_cast<Slot>(homes[static_cast<int>(entry.home)]) + entry.offset;
    }
  }

  void move(int axis, int64_t position) {
    const int64_t distance = position - position_[axis];
    const int64_t* strides = code_.strides.data() + axis * cursors_;
    for (size_t i = 0; i < cursors_; ++i) slots_[i] += distance * strides[i];
    position_[axis] = position;
  }

  /// Goes to a tile by its number among `loops`.
  void seek(const std::vector<Loop>& loops, int64_t tile) {
    for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) {
      const int64_t rest = tile == 0 ? 0 : tile / loop->count;
      const int64_t position = (tile - rest * loop->count) * loop->step;
      if (position != position_[loop->axis]) move(loop->axis, position);
      tile = rest;
    }
  }

  template <class Body>
  void for_tiles(const std::vector<Loop>& loops, int64_t first, int64_t last, const Body& body) {
    if (first >= last) return;
    seek(loops, first);
    body();
    for (int64_t tile = first + 1; tile < last; ++tile) {
      call_.poll();
      auto loop = loops.rbegin();
      for (; position_[loop->axis] + loop->step >= loop->size; ++loop) {
        if (position_[loop->axis] != 0) move(loop->axis, 0);
      }
      move(loop->axis, position_[loop->axis] + loop->step);
      body();
    }
  }

  void execute(const std::vector<Step>& steps) const {
    const Tiling& tiling = schedule_.tiling_;
    const int64_t rows = std::min(tiling.tile.rows, schedule_.sizes_.rows - position_[tiling.row_axis]);
    const int64_t columns = std::min(tiling.tile.columns, schedule_.sizes_.columns - position_[tiling.column_axis]);
    const Extent extents[] = {{rows, columns}, {1, rows * columns}, {1, columns}, {1, rows}, {1, 1}};  // by Span
    for (const Step& step : steps) step.run(step, slots_, extents[static_cast<int>(step.span)]);
  }

  void sweep(const Pass& pass, int64_t first, int64_t last) {
    for_tiles(schedule_.reduced_, first, last, [&] { execute(pass.during); });
  }

  void run_tile() {
    for (const Pass& pass : code_.passes) {
      execute(pass.before);
      if (!pass.during.empty()) sweep(pass, 0, schedule_.reduced_tiles_);
    }
  }

 private:
  const Schedule& schedule_;
  const Call& call_;
  const Code& code_;
  std::byte* frame_;
  size_t cursors_;
  Slot* slots_;
  Slot* position_;
};

Schedule::Schedule(const LoopNest& nest, const Tiling& tiling)
    : tiling_(tiling),
      code_(translate(nest, tiling)),
      sizes_{nest.axes[tiling.row_axis].size.value(), nest.axes[tiling.column_axis].size.value()} {
  for (int axis = 0; axis < nest.axes.size(); ++axis) {
    const int64_t size = nest.axes[axis].size.value();
    const int64_t step = tiling.step_along(axis);
    const Loop loop{axis, size, step, (size + step - 1) / step};
    if (nest.axes[axis].reduced) {
      reduced_.push_back(loop);
      reduced_tiles_ *= loop.count;
    } else {
      kept_.push_back(loop);
      tiles_ *= loop.count;
    }
  }
  // Threads share out the first loop. In a transposition that should be the long side, which the kernels before and
  // after it share out too.
  const auto rows = std::ranges::find(kept_, tiling.row_axis, &Loop::axis);
  const auto columns = std::ranges::find(kept_, tiling.column_axis, &Loop::axis);
  if (tiling.transposes && std::max(rows, columns) != kept_.end() &&
      std::min(rows, columns)->size * 4 < std::max(rows, columns)->size) {
    std::iter_swap(rows, columns);
  }
  // The CPU prefetches past the end of a register. Without a gap, it would keep taking lines from the next thread.
  const size_t gap = code_.frame_bytes > 0 ? 8192 : 0;
  const size_t words = code_.cursors.size() + code_.registers.size() + nest.axes.size();
  frame_bytes_ = (code_.frame_bytes + words * sizeof(Slot) + gap + 255) / 128 * 128;
}

std::string Schedule::describe() const {
  size_t steps = 0;
  for (const Pass& pass : code_.passes) steps += pass.before.size() + pass.during.size();
  return fmt::format("{} steps on {}x{}", steps, tiling_.tile.rows, tiling_.tile.columns);
}

void Schedule::run(const Call& call, int64_t first, int64_t last, std::byte* frame) const {
  call.poll();
  Walker walker(*this, call, frame);
  walker.start();
  walker.execute(code_.prologue);
  walker.for_tiles(kept_, first, last, [&] { walker.run_tile(); });
}

void Schedule::run_split(const Call& call, int parts) const {
  std::byte* const frames = call.scratch;
  auto frame = [&](int64_t part) { return frames + part * frame_bytes_; };
  for (int part = 0; part < parts; ++part) Walker(*this, call, frame(part)).start();
  Walker leader(*this, call, frames);
  leader.execute(code_.prologue);
  for (int64_t tile = 0; tile < tiles_; ++tile) {
    leader.seek(kept_, tile);
    for (const Pass& pass : code_.passes) {
      leader.execute(pass.before);
      if (pass.during.empty()) continue;
      for (int part = 1; part < parts; ++part) std::memcpy(frame(part), frames, code_.lasting_bytes);
      call.workers.parallel_for(parts, [&](int64_t part, int /*worker*/) {
        Walker walker(*this, call, frame(part));
        walker.seek(kept_, tile);
        walker.sweep(pass, reduced_tiles_ * part / parts, reduced_tiles_ * (part + 1) / parts);
      });
      for (int part = 1; part < parts; ++part) {
        leader.place_registers(frame(part));
        leader.execute(pass.merge);
      }
    }
  }
}

}  // namespace jumar::hal::cpu
