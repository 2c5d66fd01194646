#include "hal/cpu/tile/tile.hpp"
#include "hal/cpu/thread_areas.hpp"

#include <algorithm>

#include "hal/cpu/costs.hpp"
#include "hal/cpu/tile/schedule.hpp"

namespace jumar::hal::cpu {
namespace {

constexpr double kTurnNanoseconds = 4000;  // groups take turns this often, while their shared lines are in cache
constexpr int kChunksPerThread = 4;
/// A thread that is ahead takes chunks from the others. A shorter chunk takes longer to move between caches than to do.
constexpr double kWorthMoving = 40'000;
/// Work this long is on a tensor that two threads have probably just written, and will read again. One thread alone
/// would draw the other's half into its cache, and the next kernel would have to draw it back.
constexpr double kWorthStayingSpread = 400;
/// The same for each thread's part of a reduction down the columns.
constexpr double kWorthSplittingDown = 300;

bool has_no_output(const LoopNest& nest) {
  return std::ranges::any_of(nest.axes, [](const LoopAxis& axis) { return !axis.reduced && axis.size.value() <= 0; });
}

/// Elements narrower than a byte share it with their neighbours, so one thread must write them all.
bool writes_packed(const Kernel& kernel) {
  return std::ranges::any_of(kernel.outputs, [](const Type& type) { return bits_of(type.dtype) < 8; });
}

class TileKernel final : public CpuKernel {
 public:
  TileKernel(TileProgram program, int threads) : threads_(threads) {
    double nanoseconds = 0;
    int64_t tiles = 0;
    for (LoopNest& nest : program.groups) {
      if (has_no_output(nest)) continue;
      merge_axes(nest);
      while (nest.axes.size() < 2) add_unit_axis(nest);
      const Tiling tiling = choose_tiling(nest, program.groups.size() > 1);
      Schedule schedule(nest, tiling);
      frame_bytes_ = std::max(frame_bytes_, schedule.frame_bytes());
      const double time = estimate_nanoseconds(nest);
      if (splits_reduction(schedule, time, !nest.axes[tiling.column_axis].reduced)) {
        split_.push_back(std::move(schedule));
        continue;
      }
      nanoseconds += time;
      tiles += schedule.tiles();
      groups_.push_back(std::move(schedule));
    }
    const int64_t least = nanoseconds >= kWorthStayingSpread ? 2 : 1;
    const int64_t worthwhile =
        std::min(std::max(static_cast<int64_t>(nanoseconds / costs::kWorthAThread), least), tiles);
    const auto each =
        static_cast<int64_t>(std::clamp<double>(nanoseconds / threads / kWorthMoving, 1, kChunksPerThread));
    chunks_ = threads == 1 ? 1 : std::clamp<int64_t>(worthwhile, 1, threads * each);
    if (chunks_ > threads) chunks_ -= chunks_ % threads;
    if (groups_.size() > 1) {
      const auto turns =
          std::min<int64_t>(static_cast<int64_t>(nanoseconds / kTurnNanoseconds), tiles / groups_.size());
      turns_per_chunk_ = std::max<int64_t>(turns / chunks_, 1);
    }
    if (chunks_ > 1) frame_bytes_ = thread_area_stride(frame_bytes_, threads);
  }

  size_t scratch_bytes() const override { return frame_bytes_ * (chunks_ == 1 && split_.empty() ? 1 : threads_); }

  void run(const Call& call) const override {
    if (chunks_ == 1 && turns_per_chunk_ == 1) {
      for (const Schedule& group : groups_) group.run(call, 0, group.tiles(), call.scratch);
    } else {
      call.workers.parallel_for(chunks_, [&](int64_t chunk, int worker) {
        for (int64_t turn = 0; turn < turns_per_chunk_; ++turn) {
          run_turn(call, chunk * turns_per_chunk_ + turn, call.scratch + worker * frame_bytes_);
        }
      });
    }
    for (const Schedule& group : split_) group.run_split(call, threads_);
  }

  std::string implementation() const override {
    const size_t count = groups_.size() + split_.size();
    if (count == 0) return "tile";
    const std::string first = "tile: " + (split_.empty() ? groups_ : split_)[0].describe();
    return count == 1 ? first : first + ", first of " + std::to_string(count) + " groups";
  }

 private:
  static void add_unit_axis(LoopNest& nest) {
    nest.axes.insert(nest.axes.begin(), {1});
    for (Instruction& instruction : nest.instructions) {
      if (instruction.has_access()) instruction.access.strides.insert(instruction.access.strides.begin(), Size());
    }
  }

  /// Whether the tiles are too few to share out evenly, while each is a long reduction. A reduction down the
  /// rows is split sooner, since each thread has just written its share of those rows.
  bool splits_reduction(const Schedule& schedule, double nanoseconds, bool down) const {
    const int64_t tiles = schedule.tiles();
    const double each = nanoseconds / static_cast<double>(threads_ * tiles);
    return threads_ > 1 && tiles < 2 * threads_ && schedule.reduced_tiles() >= threads_ &&
           (down ? each >= kWorthSplittingDown : tiles % threads_ != 0 && each >= 2 * costs::kWorthAThread);
  }

  /// Runs the same share of every group. Groups with few tiles start at different turns, to spread the load.
  void run_turn(const Call& call, int64_t turn, std::byte* frame) const {
    const int64_t turns = chunks_ * turns_per_chunk_;
    for (size_t index = 0; index < groups_.size(); ++index) {
      const int64_t tiles = groups_[index].tiles();
      const int64_t share = tiles < chunks_ ? (turn + index * turns_per_chunk_) % turns : turn;
      const int64_t first = tiles * share / turns;
      const int64_t last = tiles * (share + 1) / turns;
      if (first < last) groups_[index].run(call, first, last, frame);
    }
  }

  int threads_;
  std::vector<Schedule> groups_;
  std::vector<Schedule> split_;
  size_t frame_bytes_ = 0;
  int64_t chunks_ = 1;
  int64_t turns_per_chunk_ = 1;
};

}  // namespace

CpuKernelPtr prepare_tile(const Kernel& kernel, int threads) {
  return std::make_shared<TileKernel>(lower_to_loops(kernel), writes_packed(kernel) ? 1 : threads);
}

}  // namespace jumar::hal::cpu
