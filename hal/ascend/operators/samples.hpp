#pragma once

#include <map>

#include "hal/ascend/operators/acl_program.hpp"

namespace jumar::hal::ascend {

/// A small kernel on which a card's results are compared with the host's.
struct Sample {
  Kernel kernel;
  /// The range of its float inputs.
  double low = -2;
  double high = 2;
  /// This many of its first inputs get integers that float32 cannot hold, to show a detour through that type. All other
  /// integers lie between -3 and 3, so that they can serve as indices.
  int large_inputs = 0;
  /// The values of the inputs that cannot be random, by their place.
  std::map<size_t, Tensor> fixed_inputs;
};

/// Between them, they make every kind of call that lower_to_aclnn() can make.
std::vector<Sample> all_samples();
/// Adds the part of all_samples() that covers the quantised and fused operators, and tiled weights.
void add_offload_samples(std::vector<Sample>& samples);
/// The same in every run.
std::vector<Value> inputs_of(const Sample& sample);

/// The unit in which calls are checked: the operator and its types, such as "aclnnCast(float32, int8)".
std::string call_kind(const AclCall& call);

}  // namespace jumar::hal::ascend
