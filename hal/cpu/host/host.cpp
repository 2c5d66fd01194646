#include "hal/cpu/host/host.hpp"

#include "messages/plan/host_function.hpp"

namespace jumar::hal::cpu {
namespace {

/// Runs a user's operator, and checks its outputs against what it declared.
KernelBody custom_body(const HostCall& call) {
  return [call](const Operands& io) {
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs(io.output_count());
    for (size_t i = 0; i < io.input_count(); ++i) inputs.push_back(io.input(i));
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!io.output_type(i).boxed()) outputs[i] = io.output(i);
    }
    call.custom->run(inputs, call.attributes, outputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Type& type = io.output_type(i);
      const Tensor& given = outputs[i];
      // An output that was declared without a type may have any.
      const bool has_its_type =
          given.dtype() != DType::Undefined && (type.dtype == DType::Undefined || given.dtype() == type.dtype);
      if (!has_its_type || !given.has_data() || (type.sized && given.shape() != evaluate(type.shape))) {
        fail(ErrorCode::InvalidArgument, "custom operator {} gave {} as output {}, which it declared as {}", call.name,
             given.describe(), i, type.describe());
      }
      // The function may have handed back an input.
      io.set_output(i, type.boxed() ? given.clone() : given);
    }
  };
}

}  // namespace

CpuKernelPtr prepare_host_call(const Kernel& kernel, int threads) {
  const auto& call = std::get<HostCall>(kernel.op);
  if (call.custom) return make_kernel(kernel, custom_body(call));
  if (call.name == "ExpertMatMul") return prepare_expert_product(kernel, threads);
  for (const auto family : {sequence_kernels, string_kernels, token_kernels, lookup_kernels, selection_kernels,
                            suppression_kernels, sampling_kernels, region_kernels, image_kernels, signal_kernels,
                            random_kernels, forest_kernels, learning_kernels}) {
    for (const HostKernel& entry : family()) {
      if (entry.name == call.name) return make_kernel(kernel, entry.run ? entry.run : entry.prepare(kernel));
    }
  }
  fail(ErrorCode::Unsupported, "the host has no kernel named {}", call.name);
}

}  // namespace jumar::hal::cpu
