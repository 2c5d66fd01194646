#include "hal/cpu/conv/conv.hpp"

#include <cstring>

#include "hal/cpu/matmul/amx_product.hpp"
#include "hal/cpu/matmul/product.hpp"
#include "hal/cpu/matmul/rows.hpp"
#include "hal/cpu/matmul/shallow_product.hpp"
#include "hal/cpu/simd/instruction_sets.hpp"
#include "hal/cpu/token_spans.hpp"

namespace jumar::hal::cpu {
namespace {

constexpr int64_t kCachedWords = 64 * 1024;  // a quarter of a second-level cache
constexpr int64_t kRowsToHideWeights = 40;
/// With more weights than this, reading them all costs a thread more than fetching inputs from other cores does.
constexpr int64_t kMostWeightsReadByAll = 640 * 1024;
constexpr int64_t kShortBlockRows = 48;
constexpr int64_t kMaxBlockRows = 528;
constexpr int64_t kMaxGatheredRows = 16 * 1024;  // rows times taps

/// A convolution or matmul as one product, whose rows are output pixels. Nothing is unfolded: a table says where each
/// tap of each row is.
class DirectConv final : public CpuKernel {
 public:
  DirectConv(const PackedConv& work, const Kernel& kernel, int threads)
      : arithmetic_(work.arithmetic),
        stored_(work.stored),
        tail_(work.tail),
        tokens_(work.tokens),
        multiply_(multiply_for(arithmetic_)),
        axes_(window_axes(kernel, work.kernel, work.window, 3)),
        groups_(work.groups),
        depth_(kernel.inputs[0].shape.back().value() / groups_),
        columns_(kernel.outputs[0].shape.back().value() / groups_),
        pixels_(kernel.inputs[0].elements().value() / (groups_ * depth_)),
        rows_(kernel.outputs[0].elements().value() / (groups_ * columns_)),
        words_(divide_up(depth_, per_word(arithmetic_))),
        pixel_stride_(groups_ * words_),
        taps_(element_count(work.kernel)),
        total_depth_(taps_ * depth_),
        panel_rows_(panel_rows(arithmetic_, taps_, depth_, stored_)),
        input_flip_(kernel.inputs[0].dtype == DType::I8 ? 0x80 : 0),
        signed_weights_(arithmetic_ == Arithmetic::Int8 && kernel.inputs[3].dtype == DType::I8),
        converts_(arithmetic_ == Arithmetic::BF16 || input_flip_ != 0 || depth_ % per_word(arithmetic_) != 0),
        has_pixels_(!work.kernel.empty()),
        threads_(threads),
        scratch_(threads) {
    gathers_ = std::ranges::any_of(axes_, [](const WindowAxis& axis) {
      return axis.taps != 1 || axis.stride != 1 || axis.pad != 0 || axis.input != axis.output;
    });
    if (tokens_ != Tokens::All) sequences_ = kernel.inputs[spans_input()].shape[0].value();
    output_row_bytes_ = groups_ * columns_ * bits_of(kernel.outputs[0].dtype) / 8;
    join_neighbouring_taps();
    const WindowAxis& wide = axes_.back();
    for (int64_t tap = 0; gathers_ && tap < wide.taps; ++tap) {
      inside_.push_back(places_inside(wide.output, wide.stride, wide.source(0, tap), wide.input));
    }
    divide_work();
    choose_blocks();
    if (tokens_ == Tokens::All) choose_amx();
    converted_ = scratch_.shared(converts_ ? pixels_ * pixel_stride_ * sizeof(Word) : 0);
    padding_ = scratch_.per_thread(gathers_ ? groups_ * words_ * sizeof(Word) : 0);
    table_ = scratch_.per_thread(gathers_ ? block_rows_ * taps_ * sizeof(Word*) : 0);
    const bool integers = arithmetic_ == Arithmetic::Int8;
    weight_zeros_ = scratch_.shared(integers ? (groups_ * columns_ + kPanelColumns) * sizeof(int32_t) : 0);
    row_sums_ = scratch_.per_thread(integers ? block_rows_ * sizeof(int32_t) : 0);
    widened_ = scratch_.per_thread(stored_ == DType::F32 ? 0 : kWidenedWords * sizeof(Word));
  }

  size_t scratch_bytes() const override { return scratch_.bytes(); }
  std::string implementation() const override {
    if (amx_) return "oneDNN blocks";
    return gathers_ ? "direct" : "matmul";
  }

  void run(const Call& call) const override {
    const Word* x = converts_ ? convert(call) : static_cast<const Word*>(call.inputs[0]);
    const int32_t* weight_zeros = arithmetic_ == Arithmetic::Int8 ? centre_weight_zeros(call) : nullptr;
    if (tokens_ != Tokens::All) {
      const TokenSpans spans(call.inputs[spans_input()], sequences_, rows_ / sequences_);
      if (spans.tokens() < rows_) return run_spans(call, {x, weight_zeros}, spans);
    }
    call.workers.parallel_for(group_parts_ * row_parts_ * column_parts_, [&](int64_t chunk, int worker) {
      const Range groups = share(groups_, group_parts_, chunk / (row_parts_ * column_parts_));
      const Range rows = share(rows_, row_parts_, chunk / column_parts_ % row_parts_);
      const Range columns = share(columns_, column_parts_, chunk % column_parts_, column_unit_);
      const int64_t blocks = divide_up(rows.size(), block_rows_);
      if (gathers_) fill_padding(call, worker);
      for (int64_t index = 0; index < blocks; ++index) {
        const Range part = share(rows.size(), blocks, index, block_unit_);
        const Range block{rows.begin + part.begin, rows.begin + part.end};
        if (gathers_) {
          gather_rows(x, scratch_.at<Word>(call, padding_, worker), block,
                      scratch_.at<const Word*>(call, table_, worker));
        }
        // The block can prefetch one thing: the next columns' weights, or else the next block's input.
        const Word* upcoming = nullptr;
        if (groups_ == 1 && has_later_columns(columns)) {
          upcoming = weights_at(call, columns.end);
        } else if (streams_input_ && index + 1 < blocks) {
          upcoming = x + block.end * pixel_stride_;
        }
        for (int64_t group = groups.begin; group < groups.end; ++group) {
          run_block(call, worker, {x, weight_zeros}, group, block, columns, upcoming);
        }
      }
    });
  }

 private:
  struct Prepared {
    const Word* x;
    const int32_t* weight_zeros;
  };

  size_t spans_input() const { return arithmetic_ == Arithmetic::Int8 ? 4 : 2; }

  /// Shares out only the rows that lie in the spans.
  void run_spans(const Call& call, Prepared prepared, const TokenSpans& spans) const {
    const int64_t tokens = spans.tokens();
    call.workers.parallel_for(row_parts_ * column_parts_, [&](int64_t chunk, int worker) {
      const Range own = share(tokens, row_parts_, chunk / column_parts_);
      const Range columns = share(columns_, column_parts_, chunk % column_parts_, column_unit_);
      const int64_t blocks = divide_up(own.size(), block_rows_);
      for (int64_t index = 0; index < blocks; ++index) {
        const Range part = share(own.size(), blocks, index, kTileRows);
        const TokenSpans::Runs runs = spans.rows_of({own.begin + part.begin, own.begin + part.end});
        // The block's runs take turns at a few columns, so that the weights come from memory once for all of them.
        const int64_t cached_columns = std::max<int64_t>(kCachedWords / words_ / kTileColumns, 1) * kTileColumns;
        for (int64_t first = columns.begin; first < columns.end; first += cached_columns) {
          const Range some{first, std::min(first + cached_columns, columns.end)};
          const bool goes_on = some.end < columns.end || has_later_columns(columns);
          const Word* upcoming = goes_on ? weights_at(call, some.end) : nullptr;
          for (const Range rows : runs) run_block(call, worker, prepared, 0, rows, some, upcoming);
        }
      }
      if (tokens_ == Tokens::InSpansElseZero) {
        spans.clear_padding(call.outputs[0], output_row_bytes_, share(sequences_, row_parts_ * column_parts_, chunk));
      }
    });
  }

  /// Where no padding lies between them, the taps along the last axis are one longer run of words.
  void join_neighbouring_taps() {
    WindowAxis& last = axes_.back();
    if (groups_ > 1 || last.dilation > 1 || last.pad > 0 || !last.holds(last.source(last.output - 1, last.taps - 1)))
      return;
    words_ *= last.taps;
    taps_ /= last.taps;
    last.taps = 1;
  }

  void divide_work() {
    const int64_t weight_words = taps_ * words_;
    // A few rows cost as much as a whole tile, because they wait for the weights.
    const double work = static_cast<double>(groups_ * std::max(rows_, 2 * kTileRows)) *
                        round_up(columns_, kPanelColumns) * weight_words;
    int64_t chunks = chunks_for(work, threads_);
    group_parts_ = rows_ >= chunks * kRowsToHideWeights ? 1 : std::min(groups_, chunks);
    chunks = divide_up(chunks, group_parts_);

    // A thread that keeps its rows from layer to layer finds its inputs in its own cache. But it reads all weights, and
    // needs enough rows to hide that. Finer chunks cut the larger operand.
    const int64_t panels = divide_up(columns_, kPanelColumns);
    const int64_t sharers = std::min<int64_t>(chunks, threads_);
    int64_t enough_rows = kRowsToHideWeights;
    if (has_pixels_ && total_depth_ * columns_ <= kMostWeightsReadByAll) enough_rows = kLeastPixelsPerThread;
    if (weight_words * columns_ <= kCachedWords) enough_rows = 2 * kTileRows;
    row_parts_ = sharers;
    while (row_parts_ > 1 && (sharers % row_parts_ != 0 || rows_ < row_parts_ * enough_rows)) --row_parts_;
    column_parts_ = sharers / row_parts_;
    if (rows_ > 2 * kTileRows && panels < 4 * column_parts_ && panels % column_parts_ != 0) {
      row_parts_ = std::min(sharers, divide_up(rows_, kTileRows));
      column_parts_ = 1;
    }
    column_parts_ = std::min(column_parts_, panels);
    int64_t finer = chunks / sharers;
    if (rows_ >= row_parts_ * finer * 4 * kShortBlockRows) {
      row_parts_ *= finer;
    } else {
      auto leaves_whole_strips = [&](int64_t parts) {
        return columns_ % (parts * kTileColumns) == 0 && columns_ >= 3 * parts * kTileColumns;
      };
      while (finer > 1 && !leaves_whole_strips(column_parts_ * finer)) --finer;
      column_parts_ *= finer;
    }
    column_unit_ = columns_ % (column_parts_ * kTileColumns) == 0 ? kTileColumns : kPanelColumns;
  }

  /// Weights that stay in cache allow short blocks of rows, whose outputs stay there too. Weights that come from memory
  /// should serve many rows each time.
  void choose_blocks() {
    const bool weights_stay =
        stored_ == DType::F32 && taps_ * words_ * divide_up(columns_, column_parts_) <= kCachedWords;
    const int64_t many = std::max(2 * kCachedWords / words_, 4 * kShortBlockRows + 24);
    block_rows_ = weights_stay ? kShortBlockRows : std::min({many, kMaxBlockRows, divide_up(rows_, row_parts_)});
    block_rows_ = round_up(std::clamp<int64_t>(kMaxGatheredRows / taps_, 1, block_rows_), kTileRows);
    streams_input_ = weights_stay && !gathers_ && groups_ == 1 && rows_ * words_ > threads_ * 2 * kCachedWords;
    if (weights_stay && rows_ >= row_parts_ * kShortBlockRows && block_rows_ == kShortBlockRows) {
      shallow_ = shallow_multiply_for(arithmetic_, taps_ * words_);
      if (shallow_) block_unit_ = kShallowRows;
      // A tail of bytes takes longer to set up.
      if (shallow_ && arithmetic_ == Arithmetic::Int8) block_rows_ *= 2;
    }
  }

  void choose_amx() {
    const int64_t columns = round_up(divide_up(columns_, column_parts_), column_unit_);
    amx_ = prepare_amx_product(arithmetic_, divide_up(rows_, row_parts_), taps_ * words_, columns);
    if (!amx_) return;
    block_rows_ = amx_->block_rows();
    block_unit_ = 1;
    amx_scratch_ = scratch_.per_thread(amx_->scratch_bytes());
  }

  void multiply(const Product& product, const Call& call, int worker) const {
    if (amx_) return amx_->multiply(product, scratch_.at<std::byte>(call, amx_scratch_, worker));
    const bool has_weight_zeros = product.integers && product.integers->weight_zeros;
    if (shallow_ && product.rows >= kShallowRows && !has_weight_zeros) return shallow_(product);
    multiply_(product);
  }

  /// Makes whole words of BF16 or of unsigned bytes.
  const Word* convert(const Call& call) const {
    Word* converted = scratch_.at<Word>(call, converted_);
    const int64_t words = pixel_stride_ / groups_;
    const int64_t runs = pixels_ * groups_;
    constexpr int64_t kElementsBetweenPolls = 4 << 20;
    const int64_t chunks = std::max(chunks_for(8.0 * runs * depth_, threads_), runs * depth_ / kElementsBetweenPolls);
    call.workers.parallel_for(chunks, [&](int64_t chunk, int) {
      call.poll();
      const Range range = share(runs, chunks, chunk);
      if (arithmetic_ == Arithmetic::Int8) {
        return functions_.widen_runs(static_cast<const uint8_t*>(call.inputs[0]) + range.begin * depth_, range.size(),
                                     depth_, input_flip_, converted + range.begin * words);
      }
      const int64_t step = depth_ % 2 == 0 ? range.size() : 1;
      for (int64_t run = range.begin; run < range.end; run += step) {
        functions_.narrow(static_cast<const float*>(call.inputs[0]) + run * depth_, step * depth_,
                          converted + run * words);
      }
    });
    return converted;
  }

  uint8_t input_zero(const Call& call) const { return *static_cast<const uint8_t*>(call.inputs[2]) ^ input_flip_; }

  /// Sums of bytes start from a correction that counts every tap, so padding can be skipped only if it is all zeros.
  /// Arm's dot products take 128 off each byte.
  static bool padding_adds_nothing(uint8_t input_zero) {
#if defined(__aarch64__)
    if (instruction_set().byte_dots) return false;
#endif
    return input_zero == 0;
  }

  /// The zero points of the packed weights, which are signed. Null if all are 0.
  const int32_t* centre_weight_zeros(const Call& call) const {
    const std::span given(static_cast<const uint8_t*>(call.inputs[3]), groups_ * columns_);
    const uint8_t centre = signed_weights_ ? 0 : 128;
    if (given[0] == centre && std::memcmp(given.data(), given.data() + 1, given.size() - 1) == 0) return nullptr;
    auto* zeros = scratch_.at<int32_t>(call, weight_zeros_);
    std::ranges::transform(given, zeros, [centre](uint8_t zero) { return (zero ^ centre ^ 0x80) - 128; });
    return zeros;
  }

  void fill_padding(const Call& call, int worker) const {
    auto* padding = scratch_.at<uint8_t>(call, padding_, worker);
    std::memset(padding, 0, groups_ * words_ * sizeof(Word));
    if (arithmetic_ != Arithmetic::Int8) return;
    for (int64_t word = 0; word < groups_ * words_; word += pixel_stride_ / groups_) {
      std::memset(padding + word * sizeof(Word), input_zero(call), depth_);
    }
  }

  void gather_rows(const Word* x, const Word* padding, Range rows, const Word** table) const {
    const WindowAxis& deep = axes_[0];
    const WindowAxis& tall = axes_[1];
    const WindowAxis wide = axes_[2];
    for (int64_t row = rows.begin; row < rows.end;) {
      const int64_t line = row / wide.output;
      const int64_t first = row % wide.output;
      const int64_t count = std::min(wide.output - first, rows.end - row);
      const int64_t plane = line / tall.output;
      const Word** entry = table + (row - rows.begin);
      for (int64_t deep_tap = 0; deep_tap < deep.taps; ++deep_tap) {
        const int64_t z = deep.source(plane % deep.output, deep_tap);
        for (int64_t tall_tap = 0; tall_tap < tall.taps; ++tall_tap) {
          const int64_t y = tall.source(line % tall.output, tall_tap);
          const int64_t line_start = ((plane / deep.output * deep.input + z) * tall.input + y) * wide.input;
          const bool has_line = deep.holds(z) && tall.holds(y);
          const int64_t step = wide.stride * pixel_stride_;
          for (int64_t tap = 0; tap < wide.taps; ++tap, entry += rows.size()) {
            const int64_t begin = has_line ? std::clamp<int64_t>(inside_[tap].begin - first, 0, count) : count;
            const int64_t end = std::clamp<int64_t>(inside_[tap].end - first, begin, count);
            int64_t offset = (line_start + wide.source(first + begin, tap)) * pixel_stride_;
            std::fill(entry, entry + begin, padding);
#pragma GCC unroll 4
            for (int64_t i = begin; i < end; ++i, offset += step) entry[i] = x + offset;
            std::fill(entry + end, entry + count, padding);
          }
        }
      }
      row += count;
    }
  }

  /// Whether the thread that has these columns probably takes the next ones too.
  bool has_later_columns(Range columns) const {
    return columns.end < columns_ && column_parts_ > threads_ / row_parts_;
  }

  const Word* weights_at(const Call& call, int64_t column) const {
    return Panels::packed(call.inputs[1], panel_rows_).at(column);
  }

  /// The product prefetches from `upcoming` during its last columns, unless that is null.
  void run_block(const Call& call, int worker, Prepared prepared, int64_t group, Range rows, Range columns,
                 const Word* upcoming) const {
    const int64_t column = group * columns_ + columns.begin;
    const int64_t stride = groups_ * columns_;
    const Panels weights = Panels::packed(call.inputs[1], panel_rows_);
    Product product{.rows = rows.size(),
                    .columns = columns.size(),
                    .words = words_,
                    .taps = taps_,
                    .b = weights.from_column(group * round_up(columns_, kPanelColumns) + columns.begin),
                    .stored = stored_,
                    .widened = scratch_.at<Word>(call, widened_, worker),
                    .upcoming = upcoming,
                    .stop = call.stop};
    if (gathers_) {
      product.gathered = scratch_.at<const Word*>(call, table_, worker);
      product.gathered_offset = group * words_;
      if (arithmetic_ != Arithmetic::Int8 || padding_adds_nothing(input_zero(call))) {
        product.zeros = scratch_.at<Word>(call, padding_, worker);
      }
    } else {
      product.a = prepared.x + rows.begin * pixel_stride_ + group * words_;
      product.a_stride = pixel_stride_;
    }
    if (arithmetic_ == Arithmetic::Int8) {
      IntegerResults results{IntegerTail::of(tail_, call, stride), rows.begin, column, input_zero(call)};
      if (prepared.weight_zeros) {
        results.weight_zeros = prepared.weight_zeros + column;
        results.row_sums = sum_rows(product, results.input_zero, scratch_.at<int32_t>(call, row_sums_, worker));
      }
      product.integers = &results;
      return multiply(product, call, worker);
    }
    const int64_t offset = rows.begin * stride + column;
    product.out = static_cast<float*>(call.outputs[0]) + offset;
    product.out_stride = stride;
    product.tail = TailOperands::of(tail_, call.inputs).at(offset, column);
    multiply(product, call, worker);
  }

  const int32_t* sum_rows(const Product& product, uint32_t zero, int32_t* sums) const {
    for (int64_t row = 0; row < product.rows; ++row) {
      uint32_t sum = 0 - zero * static_cast<uint32_t>(total_depth_);
      for (int64_t tap = 0; tap < taps_; ++tap) sum += functions_.sum_bytes(product.row(row, tap), words_);
      sums[row] = static_cast<int32_t>(sum);
    }
    return sums;
  }

  Arithmetic arithmetic_;
  DType stored_;
  Tail tail_;
  Tokens tokens_;
  Multiply multiply_;
  // Each of these may take the place of `multiply_`.
  Multiply shallow_ = nullptr;
  std::unique_ptr<const AmxProduct> amx_;
  const RowFunctions& functions_ = row_functions();
  std::vector<WindowAxis> axes_;
  int64_t groups_;
  int64_t depth_;    // channels of a group
  int64_t columns_;  // of a group
  int64_t pixels_;   // of the input
  int64_t rows_;
  int64_t words_;  // of a tap
  int64_t pixel_stride_;
  int64_t taps_;
  int64_t total_depth_;
  PanelRows panel_rows_;
  uint8_t input_flip_;
  bool signed_weights_;
  bool converts_;
  bool has_pixels_;
  bool gathers_ = false;
  std::vector<Range> inside_;  // for each tap along a line, the outputs at which it lies in the input
  int64_t sequences_ = 1;
  int64_t output_row_bytes_ = 0;

  int threads_;
  int64_t group_parts_ = 1;
  int64_t row_parts_ = 1;
  int64_t column_parts_ = 1;
  int64_t column_unit_ = kPanelColumns;
  bool streams_input_ = false;  // the weights stay in cache but the input does not, so the next block is prefetched
  int64_t block_rows_ = 0;
  int64_t block_unit_ = kTileRows;

  ScratchLayout scratch_;
  ScratchLayout::Slot converted_;
  ScratchLayout::Slot padding_;
  ScratchLayout::Slot table_;
  ScratchLayout::Slot weight_zeros_;
  ScratchLayout::Slot row_sums_;
  ScratchLayout::Slot widened_;
  ScratchLayout::Slot amx_scratch_;
};

}  // namespace

CpuKernelPtr prepare_work(const PackedConv& work, const Kernel& kernel, int threads) {
  const auto direct = std::make_shared<DirectConv>(work, kernel, threads);
  const CpuKernelPtr winograd = prepare_winograd(work, kernel, threads, direct);
  return winograd ? winograd : direct;
}

}  // namespace jumar::hal::cpu
