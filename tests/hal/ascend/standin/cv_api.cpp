#include "tests/hal/ascend/standin/operators.hpp"

// Image operators, on the simulator's kernels.

using namespace standin;
using Handle = const void*;

namespace {

/// ops-cv image/grid_sample/op_api/aclnn_grid_sampler2d.cpp and aclnn_grid_sampler3d.cpp
int grid_sampler(Phase phase, int64_t axes, const std::vector<Handle>& tensors, int64_t mode, int64_t padding,
                 bool align_corners) {
  return first_phase(phase, tensors, [&](const Tensors& given) -> Compute {
    const Dims& x = given[0].shape;
    const Dims& grid = given[1].shape;
    expect(given[0].rank() == axes + 2 && grid.size() == x.size() && grid[0] == x[0] && grid.back() == axes, kInvalid,
           "bad shapes");
    Dims shape = {x[0], x[1]};
    shape.insert(shape.end(), grid.begin() + 1, grid.end() - 1);
    expect(shape == given[2].shape, kInvalid, "out has the wrong shape");
    for (const View& view : given) expect(view.dtype == given[0].dtype, kInvalid, "types that differ");
    expect(mode >= 0 && mode <= (axes == 2 ? 2 : 1) && padding >= 0 && padding <= 2, kInvalid, "a bad mode");
    const jumar::HostCall call{
        "GridSample", {{"mode", mode}, {"padding_mode", padding}, {"align_corners", int64_t{align_corners ? 1 : 0}}}};
    return [call](const Tensors& t) {
      const DType working = t[0].dtype == DType::F64 ? DType::F64 : DType::F32;
      const jumar::Tensor result =
          simulate(call, {converted(t[0].load(), working), converted(t[1].load(), working)}, working, t[2].shape);
      t[2].store(converted(result, t[2].dtype));
    };
  });
}

}  // namespace

STANDIN_OPERATOR(GridSampler2D, Handle input, Handle grid, int64_t mode, int64_t padding, bool align, Handle out) {
  return grid_sampler(PHASE, 2, {input, grid, out}, mode, padding, align);
}

STANDIN_OPERATOR(GridSampler3D, Handle input, Handle grid, int64_t mode, int64_t padding, bool align, Handle out) {
  return grid_sampler(PHASE, 3, {input, grid, out}, mode, padding, align);
}
