#include <array>
#include <numbers>

#include "hal/cpu/attention/paged.hpp"
#include "hal/cpu/matmul/rows.hpp"
#include "hal/executor/cache_line.hpp"
#include "messages/values/fail.hpp"

// CachedAttention: checks the page tables, and shares the queries and keys out among the threads.

namespace jumar::hal::cpu {
namespace {

using Access = CachedAttention::Access;

/// So many queries pass over a segment of keys while it is in cache.
constexpr int64_t kBlockQueries = 96;
/// A few tokens are too little work to share out by query, so their segments are shared out.
constexpr int64_t kMaxSplitTokens = 16;
constexpr int64_t kSplitBytesPerThread = 1 << 20;
/// In multiplications: what reading a key costs beside the queries' own work, and what storing an element costs.
constexpr double kQueriesPerRead = 8;
constexpr double kWorkPerStore = 32;

constexpr int64_t kFloatsPerLine = kCacheLine / sizeof(float);

enum Input : uint8_t { kCache, kPlaces, kTable, kFirstFloats };

struct Place {
  int32_t table_start;
  int32_t keys;
};

/// Queries of one conversation that share each head of the cache. They are counted token by token, and within a token
/// by member of the head's group.
struct Block {
  Range queries;
  Range segments;
  int64_t first_part;  // the segments of all blocks before it
};

class CachedAttentionKernel final : public CpuKernel {
 public:
  CachedAttentionKernel(const CachedAttention& attention, const Kernel& kernel, int threads)
      : attention_(attention),
        functions_(paged_functions(attention.stored)),
        appends_(attention.access != Access::Read),
        reads_(attention.access != Access::Append),
        key_input_(kFirstFloats + (reads_ ? 1 : 0)),
        pages_(kernel.inputs[kCache].shape[0].value()),
        page_bytes_(kernel.inputs[kCache].shape[1].value()),
        tokens_(kernel.inputs[kPlaces].shape[0].value()),
        table_size_(kernel.inputs[kTable].shape[0].value()),
        group_(kernel.inputs[kFirstFloats].shape[1].value() / attention.key_heads),
        key_size_(kernel.inputs[kFirstFloats].shape[2].value()),
        value_size_((reads_ ? kernel.outputs[0] : kernel.inputs[key_input_ + 1]).shape[2].value()),
        bias_length_(attention.has_bias ? kernel.inputs.back().shape[1].value() : 0),
        layout_(attention.stored, key_size_, value_size_),
        partial_floats_(PartialSum::kHeaderFloats + layout_.value_stride),
        threads_(threads),
        scratch_(threads) {
    JUMAR_ASSERT(attention.page_offset + attention.key_heads * layout_.bytes <= page_bytes_);
    if (!reads_) return;
    const int64_t queries = tokens_ * group_;
    block_queries_ = std::min(queries, kBlockQueries);
    const int64_t block_bytes = block_queries_ * partial_floats_ * sizeof(float);
    const int64_t most_parts = tokens_ * divide_up(table_size_ * kPageTokens, kSegmentKeys);
    if (threads > 1 && tokens_ <= kMaxSplitTokens) {
      part_capacity_ = std::min(most_parts, threads * kSplitBytesPerThread / (attention.key_heads * block_bytes));
    }
    blocks_ = scratch_.shared(queries * sizeof(Block));
    shared_parts_ = scratch_.shared(part_capacity_ * attention.key_heads * block_bytes);
    scores_ = scratch_.per_thread(block_queries_ * kScoreStride * sizeof(float));
    own_parts_ = scratch_.per_thread(block_bytes);
    wholes_ = scratch_.per_thread(block_bytes);
  }

  size_t scratch_bytes() const override { return scratch_.bytes(); }
  std::string implementation() const override { return "paged attention"; }

  void run(const Call& call) const override {
    check_places(call);
    if (appends_) append(call);
    if (!reads_) {
      std::ranges::copy(places(call), static_cast<Place*>(call.outputs[0]));
      return;
    }
    const std::span<const Block> blocks = make_blocks(call);
    double work = 0;
    for (const Block& block : blocks) {
      const int64_t keys = keys_of(call, block.queries.end - 1).size();
      work += (block.queries.size() + kQueriesPerRead) * keys * (key_size_ + value_size_) * attention_.key_heads;
    }
    const int64_t parts = blocks.back().first_part + blocks.back().segments.size();
    const int64_t chunks = chunks_for(work, threads_);
    if (chunks > 1 && parts > std::ssize(blocks) && parts <= part_capacity_) {
      attend_by_segment(call, blocks, parts);
    } else {
      attend_by_block(call, blocks, chunks > 1);
    }
  }

 private:
  using Queries = std::array<Query, kBlockQueries>;

  std::span<const Place> places(const Call& call) const {
    return {static_cast<const Place*>(call.inputs[kPlaces]), static_cast<size_t>(tokens_)};
  }

  static const float* floats(const Call& call, size_t input) { return static_cast<const float*>(call.inputs[input]); }

  void check_places(const Call& call) const {
    for (const int32_t page : std::span(static_cast<const int32_t*>(call.inputs[kTable]), table_size_)) {
      if (page < 0 || page >= pages_) fail(ErrorCode::InvalidArgument, "the cache has no page {}", page);
    }
    for (const auto& [table_start, keys] : places(call)) {
      if (table_start < 0 || keys < 1 || table_start + pages_for(keys) > table_size_) {
        fail(ErrorCode::InvalidArgument, "the page table has no room for {} keys from entry {}", keys, table_start);
      }
    }
    for (int64_t token = 0; attention_.has_bias && token < tokens_; ++token) {
      const int64_t keys = keys_of(call, token * group_).size();
      if (keys > bias_length_) fail(ErrorCode::InvalidArgument, "the bias is too short for {} keys", keys);
    }
  }

  PagedHead head_of(const Call& call, int64_t token, int64_t head) const {
    return {.first = static_cast<std::byte*>(call.inputs[kCache]) + attention_.page_offset + head * layout_.bytes,
            .page_bytes = page_bytes_,
            .pages = static_cast<const int32_t*>(call.inputs[kTable]) + places(call)[token].table_start,
            .layout = &layout_,
            .key_size = key_size_,
            .value_size = value_size_};
  }

  Range keys_of(const Call& call, int64_t query) const {
    const int64_t end = places(call)[query / group_].keys;
    return {attention_.window > 0 ? std::max<int64_t>(end - attention_.window, 0) : 0, end};
  }

  /// The query's row in q and in the output.
  int64_t row_of(int64_t query, int64_t head) const {
    return (query / group_ * attention_.key_heads + head) * group_ + query % group_;
  }

  int64_t query_head_of(int64_t query, int64_t head) const { return head * group_ + query % group_; }

  void append(const Call& call) const {
    const int64_t heads = attention_.key_heads;
    const int64_t chunks = chunks_for(kWorkPerStore * tokens_ * heads * (key_size_ + value_size_), threads_);
    call.workers.parallel_for(chunks, [&](int64_t chunk, int) {
      const Range tokens = share(tokens_, chunks, chunk);
      for (int64_t head = 0; head < heads; ++head) {
        for (int64_t token = tokens.begin; token < tokens.end; ++token) {
          const int64_t row = token * heads + head;
          functions_.append(head_of(call, token, head), places(call)[token].keys - 1,
                            floats(call, key_input_) + row * key_size_,
                            floats(call, key_input_ + 1) + row * value_size_);
        }
      }
    });
  }

  std::span<const Block> make_blocks(const Call& call) const {
    const std::span<const Place> tokens = places(call);
    const auto continues = [&](int64_t token) {
      return tokens[token].table_start == tokens[token - 1].table_start && tokens[token].keys >= tokens[token - 1].keys;
    };
    auto* blocks = scratch_.at<Block>(call, blocks_);
    size_t count = 0;
    int64_t parts = 0;
    for (int64_t first = 0, end = 1; first < tokens_; first = end++) {
      while (end < tokens_ && continues(end)) ++end;
      for (int64_t query = first * group_; query < end * group_; query += block_queries_) {
        const Range queries{query, std::min(query + block_queries_, end * group_)};
        const Range segments{keys_of(call, queries.begin).begin / kSegmentKeys,
                             divide_up(keys_of(call, queries.end - 1).end, kSegmentKeys)};
        blocks[count++] = {queries, segments, parts};
        parts += segments.size();
      }
    }
    return {blocks, count};
  }

  /// The caller chooses the segment, and where its sums go.
  SegmentWork work_for(const Call& call, int worker, const Block& block, int64_t head, Queries& queries) const {
    for (int64_t index = block.queries.begin; index < block.queries.end; ++index) {
      Query& query = queries[index - block.queries.begin];
      query = {floats(call, kFirstFloats) + row_of(index, head) * key_size_, keys_of(call, index)};
      // Another core may have written it, and a tile reads it one float at a time.
      for (int64_t i = 0; i < key_size_; i += kFloatsPerLine) __builtin_prefetch(query.values + i);
      if (attention_.has_bias) {
        const float* row = floats(call, call.inputs.size() - 1) + query_head_of(index, head) * bias_length_;
        query.bias = row + bias_length_ - query.keys.size();
      }
    }
    return {.attention = &attention_,
            .head = head_of(call, block.queries.begin / group_, head),
            .queries = std::span(queries).first(block.queries.size()),
            .scores = scratch_.at<float>(call, scores_, worker),
            .partial_stride = partial_floats_};
  }

  /// Merges the sums that `sums_of(segment)` gives into the block's rows of the output.
  template <class SumsOf>
  void merge_segments(const Call& call, int worker, const Block& block, int64_t head, const SumsOf& sums_of) const {
    auto* wholes = scratch_.at<float>(call, wholes_, worker);
    const float* sinks = attention_.has_sinks ? floats(call, key_input_ + (appends_ ? 2 : 0)) : nullptr;
    const int64_t count = block.queries.size();
    std::fill_n(wholes, count * partial_floats_, 0.0F);
    for (int64_t i = 0; i < count; ++i) {
      const PartialSum whole{wholes + i * partial_floats_};
      whole.peak() = PartialSum::kNoPeak;
      if (sinks == nullptr) continue;
      const float sink = sinks[query_head_of(block.queries.begin + i, head)];
      whole.peak() = std::max(sink * std::numbers::log2e_v<float>, PartialSum::kNoPeak);
      whole.total_weight() = 1;
    }
    for (int64_t segment = block.segments.begin; segment < block.segments.end; ++segment) {
      float* parts = sums_of(segment);
      for (int64_t i = 0; i < count * partial_floats_; i += partial_floats_) {
        functions_.merge({parts + i}, {wholes + i}, layout_.value_stride);
      }
    }
    for (int64_t i = 0; i < count; ++i) {
      const PartialSum whole{wholes + i * partial_floats_};
      float* out = static_cast<float*>(call.outputs[0]) + row_of(block.queries.begin + i, head) * value_size_;
      rows_.scale(whole.values(), 1 / whole.total_weight(), value_size_, out);
    }
  }

  void attend_by_block(const Call& call, std::span<const Block> blocks, bool shares) const {
    const int64_t units = std::ssize(blocks) * attention_.key_heads;
    const int64_t chunks = shares ? units : 1;
    call.workers.parallel_for(chunks, [&](int64_t chunk, int worker) {
      Queries queries;
      const Range own = share(units, chunks, chunk);
      for (int64_t unit = own.begin; unit < own.end; ++unit) {
        call.poll();
        // A prompt's later blocks see more keys, so they go first.
        const Block& block = blocks[blocks.size() - 1 - unit % blocks.size()];
        const int64_t head = unit / std::ssize(blocks);
        SegmentWork work = work_for(call, worker, block, head, queries);
        work.partial_sums = scratch_.at<float>(call, own_parts_, worker);
        merge_segments(call, worker, block, head, [&](int64_t segment) {
          work.first_key = segment * kSegmentKeys;
          functions_.sum_segment(work);
          return work.partial_sums;
        });
      }
    });
  }

  void attend_by_segment(const Call& call, std::span<const Block> blocks, int64_t parts) const {
    const int64_t heads = attention_.key_heads;
    const auto sums_at = [&](int64_t head, int64_t part) {
      return scratch_.at<float>(call, shared_parts_) + (head * parts + part) * block_queries_ * partial_floats_;
    };
    call.workers.parallel_for(heads * parts, [&](int64_t chunk, int worker) {
      const int64_t head = chunk / parts;
      const int64_t part = chunk % parts;
      const Block& block = *std::prev(std::ranges::upper_bound(blocks, part, {}, &Block::first_part));
      Queries queries;
      SegmentWork work = work_for(call, worker, block, head, queries);
      work.first_key = (block.segments.begin + part - block.first_part) * kSegmentKeys;
      work.partial_sums = sums_at(head, part);
      functions_.sum_segment(work);
    });

    const int64_t units = std::ssize(blocks) * heads;
    const double work = kWorkPerStore * heads * parts * block_queries_ * partial_floats_;
    const int64_t chunks = std::min(units, chunks_for(work, threads_));
    call.workers.parallel_for(chunks, [&](int64_t chunk, int worker) {
      const Range own = share(units, chunks, chunk);
      for (int64_t unit = own.begin; unit < own.end; ++unit) {
        const Block& block = blocks[unit / heads];
        const int64_t head = unit % heads;
        merge_segments(call, worker, block, head, [&](int64_t segment) {
          return sums_at(head, block.first_part + segment - block.segments.begin);
        });
      }
    });
  }

  CachedAttention attention_;
  PagedFunctions functions_;
  const RowFunctions& rows_ = row_functions();
  bool appends_;
  bool reads_;
  size_t key_input_;
  int64_t pages_;
  int64_t page_bytes_;
  int64_t tokens_;
  int64_t table_size_;
  int64_t group_;  // query heads for each head of the cache
  int64_t key_size_;
  int64_t value_size_;
  int64_t bias_length_;
  CachedHead layout_;
  int64_t partial_floats_;
  int threads_;
  int64_t block_queries_ = 0;
  int64_t part_capacity_ = 0;  // the segments whose sums fit in `shared_parts_`
  ScratchLayout scratch_;
  ScratchLayout::Slot blocks_;
  ScratchLayout::Slot shared_parts_;
  ScratchLayout::Slot scores_;
  ScratchLayout::Slot own_parts_;
  ScratchLayout::Slot wholes_;
};

}  // namespace

CpuKernelPtr prepare_cached_attention(const Kernel& kernel, int threads) {
  return std::make_shared<CachedAttentionKernel>(std::get<CachedAttention>(kernel.op), kernel, threads);
}

}  // namespace jumar::hal::cpu
