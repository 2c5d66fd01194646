#include "tests/hal/ascend/standin/operators.hpp"

// The operators that convert weights to the cube's layouts. Their first phases change the descriptor, so that later
// calls take its bytes for tiles. Paths are those of ops-math.

using namespace standin;
using enum jumar::DType;
using Handle = const void*;

namespace {

int64_t padded(int64_t size) { return (size + kTileEdge - 1) / kTileEdge * kTileEdge; }

void never_run(const Tensors& /*tensors*/) { violation("a conversion of weights, which the stand-in lacks"); }

/// `weights` has two axes that are padded to whole tiles, and any others after them.
void mark_as_tiled(Handle weights, View::Tiles tiles) {
  api("", [&] {
    View& view = *get<View>(weights);
    view.tiles = tiles;
    view.stored =
        padded(view.shape[0]) * padded(view.shape[1]) * jumar::element_count(std::span(view.shape).subspan(2));
  });
}

}  // namespace

// conversion/trans_data/op_api/aclnn_trans_matmul_weight.cpp, for matrices of floats.
STANDIN_OPERATOR(TransMatmulWeight, Handle weights) {
  const int status = first_phase(PHASE, {weights}, [](const Tensors& given) -> Compute {
    expect_type(given[0].dtype, {F16, BF16});
    expect(given[0].rank() == 2 && given[0].format == 2, kInvalid, "not an ND matrix");
    return never_run;
  });
  if (status == 0) mark_as_tiled(weights, View::Tiles::FractalNZ);
  return status;
}

// conversion/trans_data/op_api/aclnn_trans_convolution_weight.cpp
STANDIN_OPERATOR(TransConvolutionWeight, Handle plain, bool transposed, int64_t groups, Handle tiled) {
  const int status = first_phase(PHASE, {plain, tiled}, [&](const Tensors& given) -> Compute {
    if (groups != 1) violation("a form that the stand-in lacks");
    expect(is_310p(), kInvalid, "only support ascend310P");
    expect(given[0].rank() == 4 && !transposed, kInvalid, "not a plain convolution with two axes");
    expect_type(given[0].dtype, {F16, F32});
    expect_type(given[1].dtype, {F16});
    expect(given[0].format == 0 && given[1].format == 0, kInvalid, "a format other than NCHW");
    return never_run;
  });
  if (status == 0) mark_as_tiled(tiled, View::Tiles::FractalZ);
  return status;
}
