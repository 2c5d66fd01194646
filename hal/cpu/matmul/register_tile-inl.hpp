// What the products share: dealing rows to tiles, and finishing a tile's float sums.
// Highway compiles this header once for each instruction set.
#if defined(JUMAR_TUNED_REGISTER_TILE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef JUMAR_TUNED_REGISTER_TILE_INL
#undef JUMAR_TUNED_REGISTER_TILE_INL
#else
#define JUMAR_TUNED_REGISTER_TILE_INL
#endif

#include "hal/cpu/epilogue/ramp-inl.hpp"
#include "hal/cpu/matmul/product.hpp"
#include "hal/cpu/simd/prefetch.hpp"
#include "hal/executor/cache_line.hpp"

HWY_BEFORE_NAMESPACE();
namespace jumar::hal::cpu::HWY_NAMESPACE {

/// Rows are dealt evenly, because a tile of one or two rows waits for its loads.
struct RowTiles {
  RowTiles(int64_t rows, int64_t most) : count(divide_up(rows, most)), shortest(rows / count), taller(rows % count) {}

  Range operator[](int64_t tile) const {
    const int64_t first = tile * shortest + std::min(tile, taller);
    return {first, first + shortest + (tile < taller)};
  }

  int64_t count;
  int64_t shortest;
  int64_t taller;
};

template <class Weight>
HWY_INLINE Floats load_weights(const void* from) {
  const auto loaded = hn::LoadU(hn::Rebind<Weight, FloatTag>(), static_cast<const Weight*>(from));
  if constexpr (std::is_same_v<Weight, Word>) {
    return loaded;
  } else {
    return hn::PromoteTo(kFloats, loaded);
  }
}

template <class Half>
HWY_INLINE void widen_panel(const Word* panel, Range steps, int64_t ahead, float* to) {
  const Half* from = reinterpret_cast<const Half*>(panel) + steps.begin * kPanelColumns;
  HWY_UNROLL(4) for (int64_t k = steps.begin; k < steps.end; ++k, from += kPanelColumns, to += kPanelColumns) {
    __builtin_prefetch(from + 2 * ahead, 0, 2);
    JUMAR_UNROLLED for (int64_t lane = 0; lane < kPanelColumns; lane += kWidth) {
      hn::Store(load_weights<Half>(from + lane), kFloats, to + lane);
    }
  }
}

/// Some steps of a strip of the weights, as words. While it widens 16-bit weights, it prefetches `ahead` words on.
inline Panels weights_of(const Product& product, Range strip, Range steps, int64_t ahead) {
  const Panels& b = product.b;
  if (product.stored == DType::F32) {
    return {b.at(strip.begin) + steps.begin * b.row_stride, b.panel_stride, b.row_stride};
  }
  const auto widen = product.stored == DType::F16 ? widen_panel<hwy::float16_t> : widen_panel<hwy::bfloat16_t>;
  const int64_t stride = steps.size() * kPanelColumns;
  float* to = product.widened;
  for (int64_t column = strip.begin & -kPanelColumns; column < strip.end; column += kPanelColumns, to += stride) {
    widen(b.at(column), steps, ahead, to);
  }
  return {product.widened + strip.begin % kPanelColumns, stride};
}

/// Where one pass over a strip of a product's columns leaves its sums. Pointers are to the first row.
struct StripEnd {
  /// Stores the sums as they are.
  StripEnd(float* sums, int64_t stride, int64_t columns)
      : out(sums), stride(stride), columns(columns), last_lanes((columns - 1) % kWidth + 1) {}

  /// The first pass adds the residual, each later one adds to the output, and the last applies the rest of the tail.
  StripEnd(const Product& product, const SplitActivation& activation, Range strip, bool first_pass, bool last_pass)
      : StripEnd(product.out ? product.out + strip.begin : nullptr, product.out_stride, strip.size()) {
    const TailOperands tail = product.tail.at(strip.begin, strip.begin);
    addend = first_pass ? tail.residual : out;
    if (!last_pass) return;
    bias = tail.bias;
    if (activation.clamps) clamp = &activation;
    if (is_gated_ramp(activation.later)) {
      gate = activation.later;
    } else {
      later = activation.later;
    }
  }

  float* out;
  int64_t stride;
  int64_t columns;
  int64_t last_lanes;  // of the last vector
  const float* bias = nullptr;
  const float* addend = nullptr;
  const SplitActivation* clamp = nullptr;
  const Activation* gate = nullptr;
  const Activation* later = nullptr;
};

/// Asks for the lines that a tile will add and write, which lie too far apart for the CPU to foresee. Another
/// core may hold those of the output, from the tensor that was there before.
template <int kRows, int kVectors>
HWY_INLINE void fetch_for_tile(const StripEnd& end, int64_t first_row) {
  const float* addend = end.addend == end.out ? nullptr : end.addend;
  JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) {
    JUMAR_UNROLLED for (int64_t i = 0; i < kVectors * kWidth; i += kPanelColumns) {
      const int64_t offset = (first_row + r) * end.stride + i;
      prefetch_for_writing(end.out + offset);
      if (addend) __builtin_prefetch(addend + offset);
    }
  }
}

template <int kRows, int kVectors>
HWY_INLINE void finish_tile(Floats (&sums)[kRows][kVectors], const StripEnd& end, int64_t first_row) {
  const int64_t stride = end.stride;
  auto lanes = [last = end.last_lanes](int v) { return v + 1 < kVectors ? kWidth : last; };
  if (end.bias) {
    JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
      const Floats bias = load_some(end.bias + v * kWidth, lanes(v));
      JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) sums[r][v] = hn::Add(sums[r][v], bias);
    }
  }
  if (end.addend) {
    const float* addend = end.addend + first_row * stride;
    JUMAR_UNROLLED for (int r = 0; r < kRows; ++r, addend += stride) {
      JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = hn::Add(sums[r][v], load_some(addend + v * kWidth, lanes(v)));
      }
    }
  }
  if (end.clamp) {
    const Floats low = hn::Set(kFloats, end.clamp->low);
    const Floats high = hn::Set(kFloats, end.clamp->high);
    JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) {
      JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] = clamped(sums[r][v], low, high);
    }
  }
  if (end.gate) {
    const Ramp ramp(*end.gate);
    JUMAR_UNROLLED for (int r = 0; r < kRows; ++r) {
      JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Mul(sums[r][v], ramp(sums[r][v]));
    }
  }
  // Another activation reads the sums from the stack, since the lines of the output may not be in cache yet.
  HWY_ALIGN float held[kRows * kVectors * kWidth];
  float* out = end.out + first_row * stride;
  float* to = end.later ? held : out;
  const int64_t to_stride = end.later ? kVectors * kWidth : stride;
  JUMAR_UNROLLED for (int r = 0; r < kRows; ++r, to += to_stride) {
    JUMAR_UNROLLED for (int v = 0; v < kVectors; ++v) store_some(sums[r][v], to + v * kWidth, lanes(v));
  }
  if (end.later) activate(*end.later, held, to_stride, out, stride, kRows, end.columns);
}

}  // namespace jumar::hal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
