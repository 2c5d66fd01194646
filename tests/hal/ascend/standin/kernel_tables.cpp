#include "tests/hal/ascend/standin/kernel_tables.hpp"

#include <algorithm>
#include <initializer_list>

namespace standin {
namespace {

using enum DType;
using Types = std::vector<DType>;

Types operator+(Types a, const Types& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// The 910B's lists. Each comment names the file, in the repository hicann/ops-math unless it says ops-nn or ops-cv.
/// An operator that is not here takes `usual`.
const Types& types_of(std::string_view name) {
  static const Types reals = {F32, F16, BF16};
  static const Types integers = {I8, U8, I16, I32, I64};
  static const Types numbers = reals + integers + Types{F64};
  static const Types usual = numbers + Types{Bool};
  static const Types all = usual + Types{U16, U32, U64};
  static const std::map<std::string_view, Types> lists = {
      {"Neg", reals + Types{F64, I8, I32, I64}},     // math/neg/op_api/aclnn_neg.cpp
      {"Sign", reals + Types{F64, I32, I64, Bool}},  // math/sign/op_api/aclnn_sign.cpp
      {"Trunc", reals},                              // math/trunc/op_api/aclnn_trunc.cpp
      {"Expm1", reals + Types{I64, Bool}},           // math/expm1/op_api/aclnn_expm1.cpp
      {"Tanh", reals + integers + Types{Bool}},      // math/tanh/op_api/aclnn_tanh.cpp
      {"Softplus", reals},                           // ops-nn activation/softplus_v2/op_api/aclnn_softplus.cpp
      {"Clamp", numbers},                            // conversion/clip_by_value_v2/op_api/aclnn_clamp.cpp
      {"ArgMin", numbers},                           // math/arg_min/op_api/aclnn_argmin.cpp
      {"ArgMax", numbers},                           // math/arg_max_v2/op_api/aclnn_argmax.cpp
      {"Cumsum", numbers},                           // math/cumsum/op_api/aclnn_cumsum.cpp
      {"Cumprod", numbers + Types{U16, U32, U64}},   // math/cumprod/op_api/aclnn_cumprod.cpp
      {"Sort", reals + integers + Types{Bool}},      // math/sort/op_api/aclnn_sort.cpp
      {"Cast", all},                                 // math/cast/op_api/aclnn_cast.cpp
      {"InplaceCopy", all},                          // conversion/view_copy/op_api/aclnn_copy.cpp
      {"InplaceFillScalar", all},                    // conversion/fill/op_api/aclnn_fill_scalar.cpp
      // conversion/masked_fill/op_api/aclnn_masked_fill_scalar.cpp
      {"InplaceMaskedFillScalar", reals + Types{I8, I32, I64, Bool}},
      // math/floor_mod/op_api/aclnn_remainder.cpp
      {"RemainderTensorTensor", reals + Types{F64, I32, I64}},
      // math/mod/op_api/aclnn_fmod_tensor.cpp
      {"FmodTensor", reals + Types{F64, I8, U8, I32, I64}},
      // ops-cv image/grid_sample/op_api/aclnn_grid_sampler2d.cpp and aclnn_grid_sampler3d.cpp
      {"GridSampler2D", reals + Types{F64}},
      {"GridSampler3D", reals + Types{F64}}};
  const auto found = lists.find(name);
  return found == lists.end() ? usual : found->second;
}

}  // namespace

void expect_listed_types(std::string_view name, const Tensors& tensors) {
  const DType dtype = tensors[0].dtype;
  if (std::ranges::count(types_of(name), dtype) > 0) return;
  refuse(kInvalid, "the operator does not take " + std::string(name_of(dtype)));
}

int code_for_missing_kernel(std::string_view name, const Tensors& tensors) {
  // These drop the result of the step that finds the kernel, and opbase's CreatAiCoreKernelLauncher, in
  // src/nnopbase/composite_op/aclnn_engine/op_executor.cpp, queues the launcher all the same. See ops-nn's
  // softmax_v2_op.cpp, layer_norm_v3.cpp and max_pool_v3.cpp, and ops-math's mul.cpp, select.cpp, sub.cpp, round.cpp,
  // mod.cpp and reduce_prod.cpp.
  for (const char* late :
       {"Softmax", "LayerNorm", "MaxPool", "Mul", "Muls", "SWhere", "Sub", "Round", "FmodTensor", "ProdDim"}) {
    if (name == late) return 0;
  }
  // ops-nn conv/convolution_forward/op_host/op_api/aclnn_convolution.cpp, and convolution.cpp for three axes.
  if (name == "Convolution") return tensors[0].rank() == 5 ? 0 : 361001;
  // ops-nn pooling/avg_pool3_d/op_api/aclnn_avgpool2d.cpp
  if (name == "AvgPool2d") return 561000;
  // opbase's aclnn_engine/kernel_workspace.cpp hides the cause, and the operator then sees only a null tensor.
  return 561103;
}

}  // namespace standin
