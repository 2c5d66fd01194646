#include <algorithm>

#include "hal/cpu/attention/matrices.hpp"
#include "hal/cpu/matmul/pack.hpp"

// The product of two activations, which are read through their views.

namespace jumar::hal::cpu {
namespace {

class BatchedProduct final : public CpuKernel {
 public:
  BatchedProduct(const StridedMatMul& work, const Shape& shape, int threads)
      : a_(work.a, shape),
        b_(work.b, shape),
        batch_(batch_size(shape)),
        rows_(shape[shape.size() - 2].value()),
        columns_(shape.back().value()),
        depth_(work.depth.value()),
        scratch_(threads) {
    // The threads share out the batch first, then the columns, and then the rows.
    const int64_t chunks =
        chunks_for(static_cast<double>(batch_) * (rows_ + 16) * round_up(columns_, kPanelColumns) * depth_, threads);
    batch_parts_ = std::min(batch_, chunks);
    const int64_t parts = divide_up(chunks, batch_parts_);
    column_parts_ = std::clamp<int64_t>(columns_ / kTileColumns, 1, parts);
    row_parts_ = std::min(divide_up(parts, column_parts_), divide_up(rows_, 4 * kTileRows));
    packed_ = scratch_.per_thread(
        packed_words(Arithmetic::F32, std::min(depth_, kBlockDepth), std::min(columns_, kBlockColumns)) * sizeof(Word));
  }

  size_t scratch_bytes() const override { return scratch_.bytes(); }
  std::string implementation() const override { return "strided matmul"; }

  void run(const Call& call) const override {
    call.workers.parallel_for(batch_parts_ * row_parts_ * column_parts_, [&](int64_t chunk, int worker) {
      const Range batch = share(batch_, batch_parts_, chunk / (row_parts_ * column_parts_));
      const Range rows = share(rows_, row_parts_, chunk / column_parts_ % row_parts_, kTileRows);
      const Range columns = share(columns_, column_parts_, chunk % column_parts_, kPanelColumns);
      for (int64_t index = batch.begin; index < batch.end; ++index) {
        for (int64_t column = columns.begin; column < columns.end; column += kBlockColumns) {
          run_block(call, worker, index, rows, {column, std::min(column + kBlockColumns, columns.end)});
        }
      }
    });
  }

 private:
  static constexpr int64_t kBlockColumns = 192;
  static constexpr int64_t kBlockDepth = 512;

  void run_block(const Call& call, int worker, int64_t index, Range rows, Range columns) const {
    const float* a = a_.matrix(call.inputs[0], index) + rows.begin * a_.row_stride();
    const float* b = b_.matrix(call.inputs[1], index) + columns.begin * b_.column_stride();
    float* out = static_cast<float*>(call.outputs[0]) + (index * rows_ + rows.begin) * columns_ + columns.begin;
    // A product of no depth still makes one pass, which writes its zeros.
    for (int64_t k = 0; k == 0 || k < depth_; k += kBlockDepth) {
      call.poll();
      const MatrixView part{b + k * b_.row_stride(), std::min(kBlockDepth, depth_ - k), columns.size(), b_.row_stride(),
                            b_.column_stride()};
      multiply_(
          {.rows = rows.size(),
           .columns = columns.size(),
           .words = part.depth,
           .a = a + k,
           .a_stride = a_.row_stride(),
           .b = panels_for(rows.size(), functions_, Arithmetic::F32, part, scratch_.at<Word>(call, packed_, worker)),
           .out = out,
           .out_stride = columns_,
           .tail = {.residual = k == 0 ? nullptr : out},
           .stop = call.stop});
    }
  }

  Multiply multiply_ = multiply_for(Arithmetic::F32);
  const RowFunctions& functions_ = row_functions();
  Matrices a_;
  Matrices b_;
  int64_t batch_;
  int64_t rows_;
  int64_t columns_;
  int64_t depth_;
  int64_t batch_parts_ = 1;
  int64_t row_parts_ = 1;
  int64_t column_parts_ = 1;
  ScratchLayout scratch_;
  ScratchLayout::Slot packed_;
};

}  // namespace

CpuKernelPtr prepare_work(const StridedMatMul& work, const Kernel& kernel, int threads) {
  return std::make_shared<BatchedProduct>(work, kernel.outputs[0].shape, threads);
}

}  // namespace jumar::hal::cpu
