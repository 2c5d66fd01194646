#include "tests/hal/ascend/standin/reals.hpp"

// Only CANN 9 has this operator. Its rules come from ops-transformer's posembedding/rotary_position_embedding: from
// op_host/rope_rotate_half_tiling.cpp, op_host/rope_interleaved_tiling.cpp and docs/aclnnRotaryPositionEmbedding.md.

using namespace standin;
using enum jumar::DType;
using Handle = const void*;

namespace {

constexpr int kTilingFailed = 561002;

/// Whether the tiling has a form for tables of this shape.
bool has_layout(const Dims& x, const Dims& table, bool interleaved) {
  const auto is = [&](int64_t first, int64_t second, int64_t third) {
    return table == Dims{first, second, third, x[3]};
  };
  if (is(x[0], 1, 1) || is(1, x[1], 1)) return true;
  if (interleaved) return is(1, 1, x[2]);
  // CheckBnsdBlockSkip declines a short sequence under many heads.
  if (is(1, 1, x[2]) && x[0] > 1 && x[1] > 1) return x[0] * x[1] <= 8 * x[2];
  return table == x || is(x[0], 1, x[2]) || is(x[0], x[1], 1);
}

}  // namespace

STANDIN_OPERATOR(RotaryPositionEmbedding, Handle x, Handle cos, Handle sin, int64_t mode, Handle out) {
  return first_phase(PHASE, {x, cos, sin, out}, [&](const Tensors& given) -> Compute {
    const Dims& shape = given[0].shape;
    const bool interleaved = mode == 1;
    expect(!is_310p(), kTilingFailed, "no kernel for this chip");
    expect_type(given[0].dtype, {F32, F16, BF16});
    for (const View& view : given) expect(view.dtype == given[0].dtype && view.rank() == 4, kTilingFailed, "not alike");
    expect(mode == 0 || interleaved, kTilingFailed, "a mode that this chip lacks");
    expect(shape[3] <= 896 && shape[3] % 2 == 0, kTilingFailed, "a bad head size");
    expect(given[1].shape == given[2].shape && given[3].shape == shape, kTilingFailed, "shapes that differ");
    expect(has_layout(shape, given[1].shape, interleaved), kTilingFailed, "an unknown layout");
    return [interleaved](const Tensors& t) {
      const Reals values = reals_of(t[0]);
      const Reals cosines = reals_of(t[1], t[0].shape);
      const Reals sines = reals_of(t[2], t[0].shape);
      const size_t distance = interleaved ? 1 : t[0].shape[3] / 2;
      Reals result(values.size());
      for (size_t i = 0; i < values.size(); ++i) {
        const bool is_first = i / distance % 2 == 0;
        result[i] = values[i] * cosines[i] + (is_first ? -values[i + distance] : values[i - distance]) * sines[i];
      }
      store(t[3], result);
    };
  });
}
