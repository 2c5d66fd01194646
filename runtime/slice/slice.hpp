#pragma once

#include <optional>

#include "runtime/ir/builder.hpp"
#include "runtime/onnx/load/source.hpp"

// A model runs as a tree of regions. Compiling a region for given inputs yields one slice, which holds all the nodes
// whose shapes could be known, and a further region for each connected group of the rest. Those are independent of each
// other. A Loop whose shapes change leads back to a region with the same key.

namespace jumar {

/// A value that decides a shape may have this many bytes at most, because guards compare it on every request.
constexpr int64_t kMaxDecidingBytes = 64 << 10;

struct Region {
  std::shared_ptr<const frontend::SourceGraph> graph;
  Digest key;  // of its content, weights included
};

/// A whole model. `given` says for each of its inputs whether requests bring it; the others take their defaults, and
/// are not inputs of the region.
Region root_region(const std::shared_ptr<const frontend::SourceGraph>& model, const std::vector<bool>& given);

/// Whether `tensor` has the shape [1] where the model declares a scalar. It runs with that shape, as in ONNX Runtime.
bool is_scalar_as_list(const frontend::SourceType& declared, const Tensor& tensor);

/// Throws ErrorCode::InvalidArgument if `value` is not of the declared type and shape.
void check_input(const frontend::SourceValue& declared, const Value& value);

/// The inputs that a slice serves.
struct Signature {
  struct Input {
    std::string name;
    Type type;                     // each size is a constant or one symbol
    std::vector<Size> elements;    // where they decide shapes: one symbol each
    std::optional<Tensor> pinned;  // where the plan holds for these contents only
    bool filled = false;           // whether an optional holds a value; `type` is then that value's
  };
  std::vector<Input> inputs;
  std::vector<Guard> guards;
  std::vector<std::string> symbols;

  /// Whether the slice serves `values`. If it does, `bound` gets the symbols' values. If it does not, `miss` gets the
  /// guard that failed. With a null `miss` and a large enough `bound`, the call allocates nothing.
  bool match(std::span<const Value> values, std::vector<int64_t>& bound, std::string* miss = nullptr) const;
};

// A slot is the index of a value that exists once a slice has run. The region's inputs come first, and the plan's
// outputs follow.

/// A region that runs after a slice.
struct Continuation {
  Region region;
  std::vector<int> inputs;   // slots
  std::vector<int> outputs;  // for each of its outputs, which output of the slice's own region it is
  std::string reason;        // why it could not be part of the slice
};

/// Where the values go once a slice has run.
struct Routing {
  struct Result {
    int output = 0;  // of the region
    int slot = 0;    // always a plan's output, so that no result shares bytes with an input
  };
  std::vector<Result> results;
  std::vector<Continuation> next;
};

/// A slice in primitives. The graph's inputs are all of the region's, in order.
struct TracedSlice {
  Graph graph;
  std::vector<Signature::Input> inputs;
  Routing routing;
};

/// What a graph's 16-bit floats are computed in.
enum class HalfArithmetic : uint8_t {
  AsDeclared,
  InF32,  // rounded only at the model's own Casts and outputs
};

/// Lowers as much of `region` as `inputs` decide. A tensor may lack data, when compiling ahead; a node that needs its
/// contents then moves to a later slice.
TracedSlice trace(const Region& region, std::span<const Value> inputs, const PassContext& context,
                  HalfArithmetic halves = HalfArithmetic::AsDeclared);

}  // namespace jumar
