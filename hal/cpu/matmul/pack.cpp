#include "hal/cpu/matmul/pack.hpp"

// clang-format off
#include "hal/cpu/simd/targets.hpp"
#include <hwy/highway.h>
// clang-format on

#include <array>
#include <cstring>

namespace jumar::hal::cpu {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Writes word i of each of `columns` runs, `stride` apart, to row i of a panel. Moving blocks of 4 by 4 is within
/// reach of every CPU's baseline instructions.
void transpose_to_panel(const Word* from, int64_t stride, int64_t words, int64_t columns, Word* panel) {
  const hn::FixedTag<Word, 4> four;
  const hn::FixedTag<uint64_t, 2> two;
  const int64_t whole_words = words / 4 * 4;
  const int64_t whole_columns = columns / 4 * 4;
  for (int64_t column = 0; column < whole_columns; column += 4) {
    for (int64_t word = 0; word < whole_words; word += 4) {
      auto run = [&](int index) { return hn::LoadU(four, from + (column + index) * stride + word); };
      auto put = [&](int index, auto row) {
        hn::StoreU(hn::BitCast(four, row), four, panel + (word + index) * kPanelColumns + column);
      };
      const auto front_low = hn::BitCast(two, hn::InterleaveLower(four, run(0), run(1)));
      const auto front_high = hn::BitCast(two, hn::InterleaveUpper(four, run(0), run(1)));
      const auto back_low = hn::BitCast(two, hn::InterleaveLower(four, run(2), run(3)));
      const auto back_high = hn::BitCast(two, hn::InterleaveUpper(four, run(2), run(3)));
      put(0, hn::InterleaveLower(two, front_low, back_low));
      put(1, hn::InterleaveUpper(two, front_low, back_low));
      put(2, hn::InterleaveLower(two, front_high, back_high));
      put(3, hn::InterleaveUpper(two, front_high, back_high));
    }
  }
  for (int64_t column = 0; column < columns; ++column) {
    for (int64_t word = column < whole_columns ? whole_words : 0; word < words; ++word) {
      std::memcpy(panel + word * kPanelColumns + column, from + column * stride + word, sizeof(Word));
    }
  }
}

/// Packs a matrix of at most kPanelColumns columns as F32. Other columns of the panel are left as they are.
void copy_to_panel(const MatrixView& matrix, Word* panel) {
  if (matrix.column_stride == 1 && matrix.columns == kPanelColumns) {
    for (int64_t k = 0; k < matrix.depth; ++k) {
      std::memcpy(panel + k * kPanelColumns, matrix.data + k * matrix.depth_stride, kPanelColumns * sizeof(Word));
    }
  } else if (matrix.depth_stride == 1) {
    transpose_to_panel(matrix.data, matrix.column_stride, matrix.depth, matrix.columns, panel);
  } else {
    for (int64_t k = 0; k < matrix.depth; ++k) {
      for (int64_t column = 0; column < matrix.columns; ++column) {
        panel[k * kPanelColumns + column] = matrix.data[k * matrix.depth_stride + column * matrix.column_stride];
      }
    }
  }
}

/// Rows of a matrix that are packed across all panels before the next ones, so that each line is read once.
constexpr int64_t kBandRows = 16;

void pack_panels(const RowFunctions& functions, Arithmetic arithmetic, const MatrixView& matrix, Word* to,
                 int64_t panel_stride) {
  const int64_t band_rows = arithmetic == Arithmetic::F32 && matrix.column_stride != 1 ? matrix.depth : kBandRows;
  for (int64_t row = 0; row < matrix.depth; row += band_rows) {
    for (int64_t column = 0; column < matrix.columns; column += kPanelColumns) {
      const MatrixView part{matrix.data + row * matrix.depth_stride + column * matrix.column_stride,
                            std::min(band_rows, matrix.depth - row), std::min(kPanelColumns, matrix.columns - column),
                            matrix.depth_stride, matrix.column_stride};
      Word* panel = to + column / kPanelColumns * panel_stride + row / per_word(arithmetic) * kPanelColumns;
      const int64_t words = divide_up(part.depth, per_word(arithmetic));
      if (part.columns < kPanelColumns) std::fill_n(panel, words * kPanelColumns, Word{});
      if (arithmetic == Arithmetic::F32) {
        copy_to_panel(part, panel);
        continue;
      }
      std::array<float, kBandRows * kPanelColumns> wide;
      copy_to_panel(part, wide.data());
      if (part.depth % 2 != 0) std::fill_n(&wide[part.depth * kPanelColumns], kPanelColumns, 0.0F);
      for (int64_t word = 0; word < words; ++word) {
        const float* even = &wide[2 * word * kPanelColumns];
        functions.pair(even, even + kPanelColumns, part.columns, panel + word * kPanelColumns);
      }
    }
  }
}

class Packer final : public CpuKernel {
 public:
  Packer(const PackWeights& work, const Kernel& kernel)
      : work_(work),
        depth_(kernel.inputs[0].shape[work.depth_first ? 0 : 1].value()),
        taps_(product(std::span(kernel.inputs[0].shape).subspan(2)).value()),
        words_(divide_up(depth_, per_word(work.arithmetic))),
        panel_stride_(kernel.outputs[0].shape[2].value() * kPanelColumns),
        sign_flip_(kernel.inputs[0].dtype == DType::U8 ? 0x80 : 0) {
    for (const Type& input : kernel.inputs)
      columns_.push_back(input.shape[work.depth_first ? 1 : 0].value() / work.groups);
  }

  void run(const Call& call) const override {
    auto* packed = static_cast<Word*>(call.outputs[0]);
    for (size_t input = 0; input < columns_.size(); ++input) {
      const int64_t count = columns_[input];
      const int64_t panels = divide_up(count, kPanelColumns);
      const Strides strides = work_.depth_first ? Strides{1, count} : Strides{depth_ * taps_, taps_};
      // A matmul's rows run across many panels, and a convolution's taps across one.
      constexpr int64_t kPanelsAtOnce = 16;
      const int64_t parts =
          taps_ > 1 ? panels : std::min(panels, round_up(divide_up(panels, kPanelsAtOnce), call.workers.size()));
      call.workers.parallel_for(work_.groups * parts, [&](int64_t chunk, int) {
        call.poll();
        const int64_t group = chunk / parts;
        const Range columns = share(count, parts, chunk % parts, kPanelColumns);
        const int64_t first = (group * count + columns.begin) * strides.column;
        Word* to = packed + (group * panels + columns.begin / kPanelColumns) * panel_stride_;
        if (work_.arithmetic == Arithmetic::Int8) {
          return pack_bytes(static_cast<const uint8_t*>(call.inputs[input]) + first, strides, columns.size(), to);
        }
        if (work_.stored != DType::F32) {
          const float* from = static_cast<const float*>(call.inputs[input]) + first;
          return pack_halves({from, depth_, columns.size(), strides.depth, strides.column}, to);
        }
        for (int64_t tap = 0; tap < taps_; ++tap) {
          const float* from = static_cast<const float*>(call.inputs[input]) + first + tap;
          pack_panels(functions_, work_.arithmetic, {from, depth_, columns.size(), strides.depth, strides.column},
                      to + tap * words_ * kPanelColumns, panel_stride_);
        }
        if (work_.arithmetic == Arithmetic::F32) write_trailers(to, divide_up(columns.size(), kPanelColumns));
      });
      packed += panels * panel_stride_;
    }
  }

 private:
  struct Strides {
    int64_t column;
    int64_t depth;
  };

  void write_trailers(Word* panel, int64_t panels) const {
    for (int64_t index = 0; index < panels; ++index, panel += panel_stride_) {
      if (taps_ > 1) {
        functions_.mark_direct_columns(panel, taps_, depth_);
      } else {
        std::fill_n(panel + panel_stride_ - kPanelColumns, kPanelColumns, Word{});
      }
    }
  }

  /// Packs in F32 first, and then keeps 16 bits of each weight.
  void pack_halves(const MatrixView& matrix, Word* to) const {
    const int64_t stride = round_up(depth_, 2) * kPanelColumns;
    const int64_t panels = divide_up(matrix.columns, kPanelColumns);
    const Tensor buffer(DType::F32, {panels, stride});
    float* panel = buffer.values<float>().data();
    pack_panels(functions_, Arithmetic::F32, matrix, panel, stride);
    for (int64_t index = 0; index < panels; ++index, panel += stride) {
      std::fill(panel + depth_ * kPanelColumns, panel + stride, 0.0F);
      functions_.halve(panel, stride, work_.stored, to + index * panel_stride_);
    }
    write_trailers(to, panels);
  }

  using PanelRow = std::array<uint32_t, kPanelColumns>;

  /// Up to four `steps` of `columns`, as signed bytes. What is missing is zero.
  PanelRow row_of_bytes(const uint8_t* from, Strides strides, int64_t steps, int64_t columns) const {
    PanelRow words{};
    if (strides.depth == 1 && steps == 4) {
      for (int64_t column = 0; column < columns; ++column) {
        std::memcpy(&words[column], from + column * strides.column, sizeof(Word));
        words[column] ^= sign_flip_ * 0x01010101U;
      }
      return words;
    }
    for (int64_t byte = 0; byte < steps; ++byte, from += strides.depth) {
      std::array<uint8_t, kPanelColumns> bytes;
      bytes.fill(sign_flip_);
      if (strides.column == 1 && columns == kPanelColumns) {
        std::memcpy(bytes.data(), from, kPanelColumns);
      } else {
        for (int64_t column = 0; column < columns; ++column) bytes[column] = from[column * strides.column];
      }
      for (int64_t column = 0; column < kPanelColumns; ++column) {
        words[column] |= static_cast<uint32_t>(bytes[column] ^ sign_flip_) << (8 * byte);
      }
    }
    return words;
  }

  void pack_bytes(const uint8_t* from, Strides strides, int64_t columns, Word* to) const {
    for (int64_t first = 0; first < columns; first += kPanelColumns, to += panel_stride_) {
      PanelRow sums{};
      Word* row = to;
      for (int64_t tap = 0; tap < taps_; ++tap) {
        for (int64_t k = 0; k < depth_; k += 4, row += kPanelColumns) {
          const PanelRow words =
              row_of_bytes(from + first * strides.column + tap + k * strides.depth, strides,
                           std::min<int64_t>(4, depth_ - k), std::min(kPanelColumns, columns - first));
          for (int shift = 0; shift < 32; shift += 8) {
            for (int64_t i = 0; i < kPanelColumns; ++i) sums[i] += static_cast<int32_t>(words[i] << shift) >> 24;
          }
          std::memcpy(row, words.data(), sizeof words);
        }
      }
      std::memcpy(row, sums.data(), sizeof sums);
    }
  }

  const RowFunctions& functions_ = row_functions();
  PackWeights work_;
  Dims columns_;  // of each input, in one group
  int64_t depth_;
  int64_t taps_;
  int64_t words_;
  int64_t panel_stride_;
  uint8_t sign_flip_;
};

}  // namespace

Panels pack_matrix(const RowFunctions& functions, Arithmetic arithmetic, const MatrixView& matrix, Word* to) {
  const int64_t panel_stride = packed_words(arithmetic, matrix.depth, kPanelColumns);
  pack_panels(functions, arithmetic, matrix, to, panel_stride);
  return {to, panel_stride};
}

CpuKernelPtr prepare_work(const PackWeights& work, const Kernel& kernel, int /*threads*/) {
  return std::make_shared<Packer>(work, kernel);
}

}  // namespace jumar::hal::cpu
