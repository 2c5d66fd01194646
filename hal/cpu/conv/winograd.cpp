#include <cmath>
#include <cstring>
#include <utility>

#include "hal/cpu/conv/conv.hpp"
#include "hal/cpu/conv/winograd_transforms.hpp"
#include "hal/cpu/matmul/product.hpp"

// Weights are transformed in each run. Stored, they would be up to four times as large, and reading them from memory
// would take longer than transforming them does.

namespace jumar::hal::cpu {
namespace {

/// What a value that a transform writes or reads costs, in multiplications.
constexpr double kMoveCost = 6;

/// An axis cut into tiles. With a dilation, the tiles of each residue interleave.
struct TiledAxis {
  WindowAxis window;
  int64_t input_stride = 0;  // in pixels
  int64_t output_stride = 0;
  int outputs = 1;  // of a tile

  int64_t tiles() const { return window.dilation * divide_up(divide_up(window.output, window.dilation), outputs); }
};

struct Problem {
  Tail tail;
  WinogradTransforms transforms;
  TiledAxis tall;
  TiledAxis wide;
  int64_t depth;
  int64_t columns;
  int64_t tiles;
  int threads;
  CpuKernelPtr direct;
};

/// Moves tiles between the image and the points. The two kinds below multiply at the points.
class Winograd : public CpuKernel {
 public:
  explicit Winograd(const Problem& problem)
      : problem_(problem),
        points_(problem.transforms.points()),
        panel_rows_(panel_rows(Arithmetic::F32, problem.tall.window.taps * problem.wide.window.taps, problem.depth)),
        chunks_(chunks_for(static_cast<double>(points_) * (problem.tiles + kTileRows) * problem.depth * problem.columns,
                           problem.threads)),
        scratch_(problem.threads),
        zeros_(scratch_.shared(problem.depth * sizeof(float))) {}

  /// In multiplications, as fitted to measurements.
  virtual double cost() const = 0;

  size_t scratch_bytes() const final { return std::max(scratch_.bytes(), problem_.direct->scratch_bytes()); }
  std::string implementation() const final { return "winograd"; }

  void run(const Call& call) const final {
    if (needs_direct_sums(call)) return problem_.direct->run(call);
    std::memset(scratch_.at<float>(call, zeros_), 0, problem_.depth * sizeof(float));
    convolve(call);
  }

 protected:
  virtual void convolve(const Call& call) const = 0;

  Panels weights(const Call& call) const { return Panels::packed(call.inputs[1], panel_rows_); }
  const Word* panel(const Call& call, int64_t column) const { return weights(call).at(column); }

  /// `to` is for the first tile, and `tile_stride` leads to the next.
  void transform_inputs(const Call& call, Range tiles, int64_t first_channel, float* to, PointLayout layout,
                        int64_t tile_stride) const {
    for_each_tile(tiles, [&](int64_t image, int64_t y, int64_t x) {
      const float* pixels[kMaxTileInputs];
      InputsOfTile(*this, call, image, y, x).find(pixels);
      problem_.transforms.input(pixels, first_channel, to, layout);
      to += tile_stride;
    });
  }

  /// `from` is for the first tile and the first of `columns`. The next `layout.channels` are `part_stride` further on.
  void transform_outputs(const Call& call, Range tiles, Range columns, const float* from, PointLayout layout,
                         int64_t tile_stride, int64_t part_stride) const {
    const TiledAxis tall = problem_.tall;
    const TiledAxis wide = problem_.wide;
    const Destination to{static_cast<float*>(call.outputs[0]), TailOperands::of(problem_.tail, call.inputs),
                         relative_noise(), weights(call), problem_.depth};
    for_each_tile(tiles, [&](int64_t image, int64_t y, int64_t x) {
      const int64_t first = image * tall.window.output * wide.window.output;
      int64_t offsets[kMaxTileInputs];
      int64_t* next = offsets;
      for (int i = 0; i < tall.outputs; ++i) {
        const int64_t line = y + i * tall.window.dilation;
        for (int j = 0; j < wide.outputs; ++j) {
          const int64_t place = x + j * wide.window.dilation;
          const bool inside = line < tall.window.output && place < wide.window.output;
          *next++ = inside ? (first + line * tall.output_stride + place * wide.output_stride) * problem_.columns : -1;
        }
      }
      const InputsOfTile inputs(*this, call, image, y, x);
      const float* part = from;
      for (int64_t column = columns.begin; column < columns.end; column += layout.channels, part += part_stride) {
        problem_.transforms.output(part, layout, offsets, column, to, inputs);
      }
      from += tile_stride;
    });
  }

  Problem problem_;
  int points_;
  PanelRows panel_rows_;
  int64_t chunks_;
  ScratchLayout scratch_;

 private:
  /// The inputs of the tile whose first output is at (y, x) of `image`. Those in the padding point to zeros.
  class InputsOfTile final : public TileInputs {
   public:
    InputsOfTile(const Winograd& kernel, const Call& call, int64_t image, int64_t y, int64_t x)
        : kernel_(kernel), call_(call), image_(image), y_(y), x_(x) {}

    void find(const float** pixels) const override {
      const Problem& problem = kernel_.problem_;
      const TiledAxis tall = problem.tall;
      const TiledAxis wide = problem.wide;
      const int places = problem.transforms.wide.points;
      const auto* input = static_cast<const float*>(call_.inputs[0]);
      const float* zeros = kernel_.scratch_.at<float>(call_, kernel_.zeros_);
      const int64_t step = wide.window.dilation * wide.input_stride * problem.depth;
      const int64_t first =
          image_ * tall.window.input * wide.window.input + wide.window.source(x_, 0) * wide.input_stride;
      for (int i = 0; i < problem.transforms.tall.points; ++i) {
        const int64_t line = tall.window.source(y_, i);
        // As an unsigned number, a place before the line's start is past its end.
        const uint64_t limit = tall.window.holds(line) ? wide.window.input : 0;
        uint64_t place = wide.window.source(x_, 0);
        int64_t offset = (first + line * tall.input_stride) * problem.depth;
        for (int j = 0; j < places; ++j, offset += step, place += wide.window.dilation) {
          *pixels++ = place < limit ? input + offset : zeros;
        }
      }
    }

   private:
    const Winograd& kernel_;
    const Call& call_;
    int64_t image_;
    int64_t y_;
    int64_t x_;
  };

  /// Packing marks the columns whose sums the transforms would spoil, whatever the inputs are.
  bool needs_direct_sums(const Call& call) const {
    const Panels panels = weights(call);
    for (int64_t column = 0; column < problem_.columns; column += kPanelColumns) {
      const std::span marks(panels.at(column) + panels.trailer, kPanelColumns);
      if (std::ranges::count(marks, 0.0F) < kPanelColumns) return true;
    }
    return false;
  }

  /// The error at a point grows with the root of the roundings on the way to it, and the errors of the points partly
  /// cancel. The safety factor puts the bound several times above the largest error that tests find.
  float relative_noise() const {
    constexpr float kRoundoff = 0x1p-24F;
    constexpr float kRoundingsInTransforms = 32;
    constexpr float kSafetyFactor = 6;
    const float roundings = static_cast<float>(problem_.depth) + kRoundingsInTransforms;
    return kSafetyFactor * kRoundoff * std::sqrt(roundings / static_cast<float>(points_));
  }

  /// Gives the image and the first output of each tile.
  template <class Visit>
  void for_each_tile(Range tiles, const Visit& visit) const {
    auto first_output = [](const TiledAxis& axis, int64_t tile) {
      const int64_t dilation = axis.window.dilation;
      return dilation == 1 ? tile * axis.outputs : tile / dilation * axis.outputs * dilation + tile % dilation;
    };
    const int64_t lines = problem_.tall.tiles();
    const int64_t places = problem_.wide.tiles();
    for (int64_t tile = tiles.begin; tile < tiles.end;) {
      const int64_t image = tile / places / lines;
      const int64_t y = first_output(problem_.tall, tile / places % lines);
      for (int64_t place = tile % places; place < places && tile < tiles.end; ++place, ++tile) {
        visit(image, y, first_output(problem_.wide, place));
      }
    }
  }

  ScratchLayout::Slot zeros_;
};

/// For many tiles: all weights are transformed first, and each point of a block of tiles is one Product.
class ManyTiles final : public Winograd {
 public:
  explicit ManyTiles(const Problem& problem)
      : Winograd(problem), strip_columns_(std::min(problem.columns, 3 * kTileColumns)) {
    constexpr size_t kMaxOwnWeightBytes = 768 * 1024;
    constexpr int64_t kBlockWords = 96 * 1024;  // of a block's inputs and sums
    const int64_t parts = std::min<int64_t>(chunks_, problem.threads);
    const int64_t fitting =
        std::clamp<int64_t>(kBlockWords / (points_ * (problem.depth + strip_columns_)), 4 * kTileRows, 8 * kTileRows);
    blocks_ = std::min(problem.tiles, round_up(divide_up(problem.tiles, fitting), parts));
    chunks_ = std::min(blocks_, blocks_ >= 4 * chunks_ || blocks_ % chunks_ == 0 ? chunks_ : parts);
    const int64_t block_tiles = divide_up(problem.tiles, blocks_);
    input_stride_ = spread(block_tiles * problem.depth);
    weight_stride_ = spread(problem.depth * problem.columns);
    sum_stride_ = spread(block_tiles * strip_columns_);
    // Handing lines from core to core costs more than transforming them on each, as long as they stay in its cache.
    const size_t weight_bytes = points_ * weight_stride_ * sizeof(float);
    shares_weights_ = weight_bytes > kMaxOwnWeightBytes;
    weights_ = shares_weights_ ? scratch_.shared(weight_bytes) : scratch_.per_thread(weight_bytes);
    has_weights_ = scratch_.per_thread(sizeof(bool));
    inputs_ = scratch_.per_thread(points_ * input_stride_ * sizeof(float));
    sums_ = scratch_.per_thread(points_ * sum_stride_ * sizeof(float));
  }

  double cost() const override {
    const double weights = static_cast<double>(problem_.depth) * problem_.columns;
    const double tiles = problem_.tiles;
    return points_ * ((tiles + 3 * kMoveCost) * weights + kMoveCost * tiles * (problem_.depth + problem_.columns));
  }

 private:
  /// An odd number of cache lines, so that the points of a tile fall into different sets.
  static int64_t spread(int64_t words) { return (divide_up(words, kPanelColumns) | 1) * kPanelColumns; }

  void convolve(const Call& call) const override {
    if (shares_weights_) {
      call.workers.parallel_for(problem_.columns / kPanelColumns,
                                [&](int64_t index, int) { transform_panel(call, 0, index); });
    }
    for (int worker = 0; worker < problem_.threads; ++worker)
      *scratch_.at<bool>(call, has_weights_, worker) = shares_weights_;
    call.workers.parallel_for(chunks_, [&](int64_t chunk, int worker) {
      if (!std::exchange(*scratch_.at<bool>(call, has_weights_, worker), true)) {
        for (int64_t index = 0; index < problem_.columns / kPanelColumns; ++index) transform_panel(call, worker, index);
      }
      const Range blocks = share(blocks_, chunks_, chunk);
      for (int64_t block = blocks.begin; block < blocks.end; ++block)
        run_block(call, worker, share(problem_.tiles, blocks_, block));
    });
  }

  void transform_panel(const Call& call, int worker, int64_t index) const {
    const int64_t words = problem_.depth * kPanelColumns;
    float* to = scratch_.at<float>(call, weights_, worker) + index * words;
    problem_.transforms.weights(panel(call, index * kPanelColumns), words, to, {weight_stride_, words});
  }

  void run_block(const Call& call, int worker, Range tiles) const {
    const int64_t depth = problem_.depth;
    auto* inputs = scratch_.at<float>(call, inputs_, worker);
    auto* sums = scratch_.at<float>(call, sums_, worker);
    transform_inputs(call, tiles, 0, inputs, {input_stride_, depth}, depth);
    for (int64_t column = 0; column < problem_.columns; column += strip_columns_) {
      const Range strip{column, std::min(column + strip_columns_, problem_.columns)};
      for (int point = 0; point < points_; ++point) {
        const Word* weights = scratch_.at<float>(call, weights_, worker) + point * weight_stride_ + column * depth;
        multiply_({.rows = tiles.size(),
                   .columns = strip.size(),
                   .words = depth,
                   .a = inputs + point * input_stride_,
                   .a_stride = depth,
                   .b = {weights, depth * kPanelColumns},
                   .out = sums + point * sum_stride_,
                   .out_stride = strip.size(),
                   .upcoming = point + 1 < points_ ? weights + weight_stride_ : nullptr,
                   .stop = call.stop});
      }
      transform_outputs(call, tiles, strip, sums, {sum_stride_, strip.size()}, strip.size(), 0);
    }
  }

  Multiply multiply_ = multiply_for(Arithmetic::F32);
  int64_t strip_columns_;
  int64_t blocks_ = 1;
  int64_t input_stride_ = 0;  // from one point to the next
  int64_t weight_stride_ = 0;
  int64_t sum_stride_ = 0;
  bool shares_weights_ = false;
  ScratchLayout::Slot weights_;
  ScratchLayout::Slot has_weights_;
  ScratchLayout::Slot inputs_;
  ScratchLayout::Slot sums_;
};

/// For few tiles and many weights: Sweeps transform the weights in registers, again for every few tiles.
class FewTiles final : public Winograd {
 public:
  explicit FewTiles(const Problem& problem) : Winograd(problem), unit_(problem.transforms.sweep_tiles) {
    constexpr int64_t kMaxColumns = 256;
    constexpr int64_t kMinPartTiles = 16;
    constexpr int64_t kBlockWords = 144 * 1024;  // of a block's inputs and sums
    const int64_t parts = std::min<int64_t>(chunks_, problem.threads);
    const int64_t panels = problem.columns / kPanelColumns;
    column_parts_ = divide_up(problem.columns, kMaxColumns);
    if (problem.tiles < kMinPartTiles * parts) column_parts_ = std::min(panels, round_up(column_parts_, parts));
    const int64_t columns = divide_up(panels, column_parts_) * kPanelColumns;
    blocks_ = divide_up(problem.tiles * points_ * (kSweepDepth + columns), kBlockWords);
    blocks_ = std::min(round_up(blocks_, divide_up(parts, column_parts_)), divide_up(problem.tiles, unit_));
    block_tiles_ = divide_up(divide_up(problem.tiles, unit_), blocks_) * unit_;
    inputs_ = scratch_.per_thread(block_tiles_ * points_ * kSweepDepth * sizeof(float));
    sums_ = scratch_.per_thread(block_tiles_ * points_ * columns * sizeof(float));
  }

  double cost() const override {
    const double weights = static_cast<double>(problem_.depth) * problem_.columns;
    const double tiles = problem_.tiles;
    return points_ * ((tiles + 2.25 * divide_up(problem_.tiles, unit_) + 2.5 * blocks_) * weights +
                      kMoveCost * tiles * (problem_.depth * column_parts_ + problem_.columns));
  }

 private:
  void convolve(const Call& call) const override {
    call.workers.parallel_for(blocks_ * column_parts_, [&](int64_t chunk, int worker) {
      run_block(call, worker, share(problem_.tiles, blocks_, chunk / column_parts_, unit_),
                share(problem_.columns, column_parts_, chunk % column_parts_, kPanelColumns));
    });
  }

  void run_block(const Call& call, int worker, Range tiles, Range columns) const {
    auto* inputs = scratch_.at<float>(call, inputs_, worker);
    auto* sums = scratch_.at<float>(call, sums_, worker);
    const int64_t panel_sums = tiles.size() * points_ * kPanelColumns;
    for (int64_t k = 0; k < problem_.depth; k += kSweepDepth) {
      call.poll();
      const int64_t depth = std::min(kSweepDepth, problem_.depth - k);
      transform_inputs(call, tiles, k, inputs, {kSweepDepth, depth}, points_ * kSweepDepth);
      for (int64_t column = columns.begin; column < columns.end; column += kPanelColumns) {
        const bool last = column + kPanelColumns == columns.end;
        problem_.transforms.sweep({.first_tap = panel(call, column) + k * kPanelColumns,
                                   .tap_stride = problem_.depth * kPanelColumns,
                                   .depth = depth,
                                   .tiles = tiles.size(),
                                   .inputs = inputs,
                                   .sums = sums + (column - columns.begin) / kPanelColumns * panel_sums,
                                   .accumulates = k > 0,
                                   .upcoming = last ? panel(call, columns.begin) + (k + depth) * kPanelColumns
                                                    : panel(call, column + kPanelColumns) + k * kPanelColumns});
      }
    }
    transform_outputs(call, tiles, columns, sums, {kPanelColumns, kPanelColumns}, points_ * kPanelColumns, panel_sums);
  }

  int64_t unit_;
  int64_t column_parts_ = 1;
  int64_t blocks_ = 1;
  int64_t block_tiles_ = 0;
  ScratchLayout::Slot inputs_;
  ScratchLayout::Slot sums_;
};

}  // namespace

CpuKernelPtr prepare_winograd(const PackedConv& work, const Kernel& kernel, int threads, CpuKernelPtr direct) {
  constexpr int64_t kMaxTransformedWeights = 4 << 20;
  const int64_t depth = kernel.inputs[0].shape.back().value();
  const int64_t columns = kernel.outputs[0].shape.back().value();
  if (work.arithmetic != Arithmetic::F32 || work.groups != 1 || work.kernel.size() > 2 || depth % kPanelColumns != 0 ||
      columns % kPanelColumns != 0 ||
      std::ranges::any_of(work.window.strides, [](int64_t stride) { return stride != 1; })) {
    return nullptr;
  }
  const std::vector<WindowAxis> axes = window_axes(kernel, work.kernel, work.window, 2);
  TiledAxis tall{axes[0], axes[1].input, axes[1].output};
  TiledAxis wide{axes[1], 1, 1};
  if (wide.window.taps == 1) std::swap(tall, wide);
  const std::optional<WinogradTransforms> transforms = winograd_transforms(tall.window.taps, wide.window.taps);
  if (!transforms || tall.window.dilation > tall.window.output || wide.window.dilation > wide.window.output)
    return nullptr;
  tall.outputs = transforms->tall.outputs;
  wide.outputs = transforms->wide.outputs;
  const int64_t tiles = kernel.outputs[0].shape[0].value() * tall.tiles() * wide.tiles();
  const Problem problem{work.tail, *transforms, tall, wide, depth, columns, tiles, threads, std::move(direct)};

  CpuKernelPtr best;
  double lowest = static_cast<double>(kernel.outputs[0].elements().value()) * element_count(work.kernel) * depth;
  auto consider = [&](std::shared_ptr<const Winograd> candidate) {
    if (candidate->cost() >= lowest) return;
    lowest = candidate->cost();
    best = std::move(candidate);
  };
  if (transforms->points() * depth * columns <= kMaxTransformedWeights) consider(std::make_shared<ManyTiles>(problem));
  if (transforms->sweep) consider(std::make_shared<FewTiles>(problem));
  return best;
}

}  // namespace jumar::hal::cpu
