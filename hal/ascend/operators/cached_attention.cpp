#include <limits>
#include <numeric>

#include "hal/ascend/operators/lowering.hpp"
#include "messages/plan/cache_page.hpp"

// Attention over a paged cache, with the lengths as data on the card.
//
// CANN's paged attention takes its lengths from the host, so a captured call would keep those of one step. Here the
// pages of the table are gathered into one sequence, and a mask that is computed on the card shows each token its own
// part of it. Every argument on the host's side then depends only on shapes, and a step can be captured.
//
// A layer's part of a page holds keys as [heads, kPageTokens, size], and then values likewise.

namespace jumar::hal::ascend {
namespace {

using Access = CachedAttention::Access;

constexpr int kCache = 0;
constexpr int kPlaces = 1;
constexpr int kTable = 2;
constexpr int kFirstFloat = 3;

/// [a, b, c] as [b, a, c].
AclTensor swap_first_axes(AclTensor tensor) {
  std::swap(tensor.shape[0], tensor.shape[1]);
  std::swap(tensor.strides[0], tensor.strides[1]);
  return tensor;
}

class PagedAttention {
 public:
  PagedAttention(Lowering& to, const CachedAttention& op)
      : to_(to), op_(op), tokens_(to.in(kPlaces).shape[0]), slots_(to.in(kTable).shape[0] * kPageTokens) {
    int next = kFirstFloat;
    if (op.access != Access::Append) queries_ = to.in(next++);
    if (op.access != Access::Read) {
      new_keys_ = to.in(next++);
      new_values_ = to.in(next++);
    }
    if (op.has_sinks) sinks_ = to.in(next++);
    if (op.has_bias) bias_ = to.in(next++);
    key_size_ = (queries_.is_given() ? queries_ : new_keys_).shape.back();
    value_size_ = (queries_.is_given() ? to.out() : new_values_).shape.back();
  }

  void lower() {
    if (!to_.require(is_float(op_.stored), "it with a cache of integers")) return;
    if (!to_.require(slots_ > 0 || tokens_ == 0, "it without pages")) return;
    address_cache();
    find_places();
    if (op_.access != Access::Append) hide_other_keys();

    const int64_t heads = op_.key_heads;
    AclTensor keys;
    AclTensor values;
    if (key_size_ == value_size_) {
      // The values then count as further heads of keys, which halves the calls.
      const AclTensor both = append_and_gather(0, key_size_, {new_keys_, new_values_});
      if (both.is_given()) {
        keys = slice_of(both, 0, 0, heads);
        values = slice_of(both, 0, heads, heads);
      }
    } else {
      keys = append_and_gather(0, key_size_, {new_keys_});
      values = append_and_gather(heads * kPageTokens * key_size_, value_size_, {new_values_});
    }

    if (op_.access == Access::Append) return to_.call("InplaceCopy", to_.out(), to_.in(kPlaces));
    const AclTensor queries = converted_copy(swap_first_axes(queries_));
    const AclTensor result = to_.temporary(op_.stored, {queries.shape[0], tokens_, value_size_});
    if (can_fuse()) {
      attend_fused(queries, keys, values, result);
    } else {
      attend_plain(queries, keys, values, result);
    }
    convert(to_, result, swap_first_axes(to_.out()));
  }

 private:
  AclTensor indices(Dims shape) { return to_.temporary(DType::I32, std::move(shape)); }

  AclTensor converted_copy(const AclTensor& x) {
    const AclTensor copy = to_.temporary(op_.stored, x.shape);
    convert(to_, x, copy);
    return copy;
  }

  /// CANN would copy a strided view of the whole pool. So the pool is a dense matrix, whose rows are so short that
  /// every key and value is made of whole rows.
  void address_cache() {
    const int64_t width = bits_of(op_.stored) / 8;
    const Dims pool = to_.in(kCache).shape;
    const int64_t page = pool[1] / width;
    layer_start_ = op_.page_offset / width;
    row_ = std::gcd(std::gcd(key_size_, value_size_), std::gcd(page, layer_start_));
    cache_ = dense(kCache, op_.stored, {pool[0] * page / row_, row_});
    to_.require(cache_.shape[0] <= std::numeric_limits<int32_t>::max(), "it with a pool this large");
    page_rows_ = to_.temporary_like(to_.in(kTable));
    to_.call("Muls", to_.in(kTable), integer(page / row_), page_rows_);
  }

  /// Finds each token's first and last key among the slots of all the table's pages.
  void find_places() {
    const AclTensor places = to_.in(kPlaces);
    const AclTensor end = indices({tokens_, 1});
    first_ = indices({tokens_, 1});
    last_ = indices({tokens_, 1});
    to_.call("Muls", slice_of(places, 1, 0, 1), integer(kPageTokens), first_);
    to_.call("Add", first_, slice_of(places, 1, 1, 1), integer(1), end);
    to_.call("Adds", end, integer(-1), integer(1), last_);
    if (op_.window <= 0) return;
    const AclTensor window_start = indices({tokens_, 1});
    const AclTensor later = indices({tokens_, 1});
    to_.call("Adds", end, integer(-op_.window), integer(1), window_start);
    to_.call("Maximum", first_, window_start, later);
    first_ = later;
  }

  void hide_other_keys() {
    const AclTensor numbers = indices({slots_});
    to_.call("Arange", integer(0), integer(slots_), integer(1), numbers);
    slot_numbers_ = reshaped(numbers, {1, slots_});
    hidden_ = to_.temporary(DType::Bool, {tokens_, slots_});
    const AclTensor before = to_.temporary_like(hidden_);
    const AclTensor after = to_.temporary_like(hidden_);
    to_.call("LtTensor", slot_numbers_, first_, before);
    to_.call("LtTensor", last_, slot_numbers_, after);
    to_.call("LogicalOr", before, after, hidden_);
    unused_ = hidden_;
    if (tokens_ == 1) return;
    unused_ = to_.temporary(DType::Bool, {1, slots_});
    to_.call("Amin", hidden_, Dims{0}, true, unused_);
  }

  /// Works on the heads that start `start` elements into the layer's part of a page: `key_heads` of them for each of
  /// `fresh`. Returns their slots as [heads, slots, size], unless the kernel only appends.
  AclTensor append_and_gather(int64_t start, int64_t size, const std::vector<AclTensor>& fresh) {
    const int64_t heads = op_.key_heads * std::ssize(fresh);
    const int64_t rows_per_slot = size / row_;
    const int64_t rows_per_head = kPageTokens * rows_per_slot;
    const int64_t first_row = (layer_start_ + start) / row_;
    const int64_t pages = slots_ / kPageTokens;
    const AclTensor within_page = indices({heads * rows_per_head});
    const AclTensor by_page = indices({heads, pages, rows_per_head});
    to_.call("Arange", integer(first_row), integer(first_row + heads * rows_per_head), integer(1), within_page);
    to_.call("Add", reshaped(within_page, {heads, 1, rows_per_head}), reshaped(page_rows_, {1, pages, 1}), integer(1),
             by_page);
    const AclTensor rows = reshaped(by_page, {heads, slots_, rows_per_slot});
    const AclTensor own_rows = indices({heads, tokens_, rows_per_slot});
    to_.call("GatherV2", rows, int64_t{1}, reshaped(last_, {tokens_}), own_rows);

    if (op_.access != Access::Read) {
      const AclTensor stored = to_.temporary(op_.stored, {heads, tokens_, size});
      for (int64_t i = 0; i < std::ssize(fresh); ++i) {
        convert(to_, swap_first_axes(fresh[i]), slice_of(stored, 0, i * op_.key_heads, op_.key_heads));
      }
      const int64_t count = element_count(own_rows.shape);
      to_.call("InplaceIndexCopy", cache_, int64_t{0}, reshaped(own_rows, {count}), reshaped(stored, {count, row_}));
    }
    if (op_.access == Access::Append) return {};

    // A slot that no token sees may hold anything, and NaN times a weight of 0 is NaN. The first token's stands in for
    // it.
    const AclTensor safe_rows = to_.temporary_like(rows);
    to_.call("SWhere", reshaped(unused_, {1, slots_, 1}), slice_of(own_rows, 1, 0, 1), rows, safe_rows);
    const int64_t count = element_count(rows.shape);
    const AclTensor gathered = to_.temporary(op_.stored, {count, row_});
    to_.call("GatherV2", cache_, int64_t{0}, reshaped(safe_rows, {count}), gathered);
    return reshaped(gathered, {heads, slots_, size});
  }

  bool can_fuse() const {
    const bool is_plain = op_.soft_cap <= 0 && !op_.has_sinks && !op_.has_bias && key_size_ == value_size_;
    return is_plain &&
           fused_attention_takes(to_, op_.stored, key_size_, op_.key_heads, queries_.shape[1] / op_.key_heads);
  }

  void attend_fused(const AclTensor& queries, const AclTensor& keys, const AclTensor& values, const AclTensor& result) {
    const auto batch_of_one = [](const AclTensor& tensor) {
      Dims shape = tensor.shape;
      shape.insert(shape.begin(), 1);
      return reshaped(tensor, shape);
    };
    call_fused_attention(to_, {.queries = batch_of_one(queries),
                               .keys = batch_of_one(keys),
                               .values = batch_of_one(values),
                               .result = batch_of_one(result),
                               .key_heads = op_.key_heads,
                               .scale = op_.scale,
                               .hidden = reshaped(hidden_, {1, 1, tokens_, slots_})});
  }

  /// The query heads of one key head are rows of one product. Between the products, scores are in float32.
  void attend_plain(const AclTensor& queries, AclTensor keys, const AclTensor& values, const AclTensor& result) {
    const int64_t heads = queries.shape[0];
    const int64_t rows = heads / op_.key_heads * tokens_;
    const AclTensor scaled = to_.temporary(op_.stored, {op_.key_heads, rows, key_size_});
    const double scale = op_.soft_cap > 0 ? op_.scale / op_.soft_cap : op_.scale;
    to_.call("Muls", reshaped(queries, scaled.shape), scalar(scaled, scale), scaled);
    std::swap(keys.shape[1], keys.shape[2]);
    std::swap(keys.strides[1], keys.strides[2]);
    const AclTensor products = to_.temporary(op_.stored, {op_.key_heads, rows, slots_});
    to_.call("Matmul", scaled, keys, products, kKeepType);

    AclTensor scores = converted(to_, reshaped(products, {heads, tokens_, slots_}), DType::F32);
    if (op_.soft_cap > 0) scores = capped(scores);
    if (op_.has_bias) scores = with_bias(scores);
    to_.call("InplaceMaskedFillScalar", scores, hidden_, scalar(scores, -std::numeric_limits<double>::infinity()));
    if (op_.has_sinks) scores = with_sinks(scores);
    const AclTensor all_weights = to_.temporary_like(scores);
    to_.call("Softmax", scores, int64_t{2}, all_weights);
    const AclTensor weights =
        op_.has_sinks ? converted_copy(slice_of(all_weights, 2, 0, slots_)) : converted(to_, all_weights, op_.stored);
    to_.call("Matmul", reshaped(weights, products.shape), values, reshaped(result, {op_.key_heads, rows, value_size_}),
             kKeepType);
  }

  /// `scores` have been divided by the cap already.
  AclTensor capped(const AclTensor& scores) {
    const AclTensor bent = to_.temporary_like(scores);
    to_.call("Tanh", scores, bent);
    to_.call("Muls", bent, scalar(bent, op_.soft_cap), scores);
    return scores;
  }

  /// The bias's last column is for a token's last key.
  AclTensor with_bias(const AclTensor& scores) {
    const int64_t columns = bias_.shape[1];
    const AclTensor distances = indices({tokens_, slots_});
    const AclTensor shifted = to_.temporary_like(distances);
    const AclTensor chosen = to_.temporary_like(distances);
    to_.call("Sub", slot_numbers_, last_, integer(1), distances);
    to_.call("Adds", distances, integer(columns - 1), integer(1), shifted);
    to_.call("Clamp", shifted, integer(0), integer(columns - 1), chosen);
    const AclTensor addends = to_.temporary(DType::F32, {scores.shape[0], tokens_ * slots_});
    to_.call("GatherV2", bias_, int64_t{1}, reshaped(chosen, {tokens_ * slots_}), addends);
    const AclTensor sums = to_.temporary_like(scores);
    to_.call("Add", scores, reshaped(addends, scores.shape), scalar(scores, 1), sums);
    return sums;
  }

  /// A head's sink is one more score at the end of each of its rows.
  AclTensor with_sinks(const AclTensor& scores) {
    const int64_t heads = scores.shape[0];
    const AclTensor longer = to_.temporary(DType::F32, {heads, tokens_, slots_ + 1});
    to_.call("InplaceCopy", slice_of(longer, 2, 0, slots_), scores);
    to_.call("InplaceCopy", slice_of(longer, 2, slots_, 1), reshaped(sinks_, {heads, 1, 1}));
    return longer;
  }

  Lowering& to_;
  const CachedAttention& op_;
  int64_t tokens_;
  int64_t slots_;  // of all the table's pages, in its order
  int64_t key_size_ = 0;
  int64_t value_size_ = 0;
  AclTensor queries_;
  AclTensor new_keys_;
  AclTensor new_values_;
  AclTensor sinks_;
  AclTensor bias_;

  AclTensor cache_;          // [rows, row_]
  int64_t row_ = 1;          // elements
  int64_t layer_start_ = 0;  // elements into a page
  AclTensor page_rows_;      // the first row of each of the table's pages
  AclTensor first_;          // [tokens, 1]: the slot of the first key that a token sees
  AclTensor last_;           // [tokens, 1]: the slot of its last key
  AclTensor slot_numbers_;   // [1, slots]
  AclTensor hidden_;         // [tokens, slots]
  AclTensor unused_;         // [1, slots]: hidden from every token
};

}  // namespace

void lower(Lowering& to, const CachedAttention& attention) { PagedAttention(to, attention).lower(); }

}  // namespace jumar::hal::ascend
