#pragma once

#include "messages/plan/op.hpp"
#include "tests/hal/ascend/standin/machine.hpp"

#pragma GCC visibility push(default)
namespace standin {

using jumar::Dims;
using jumar::DType;

constexpr int kInvalid = 161002;
constexpr int64_t kTileEdge = 16;

struct View : Object {
  enum class Tiles : uint8_t { None, FractalNZ, FractalZ };

  DType dtype = DType::Undefined;
  Dims shape;
  Dims strides;
  int64_t offset = 0;
  int64_t stored = 0;  // elements
  int format = 0;
  Tiles tiles = Tiles::None;  // the format of the storage, where it is not that of the view
  void* data = nullptr;

  int64_t rank() const { return std::ssize(shape); }
  /// A dense copy, broadcast to `as`.
  jumar::Tensor load(const Dims& as) const;
  jumar::Tensor load() const { return load(shape); }
  void store(const jumar::Tensor& dense) const;
};

struct Scalar : Object {
  jumar::Tensor value;
};
struct Numbers : Object {
  Dims values;
};
struct Views : Object {
  std::vector<const void*> members;
};

using Tensors = std::vector<View>;
using Compute = std::function<void(const Tensors&)>;

struct Executor : Object {
  std::string name;  // such as "Add"
  std::vector<const void*> descriptors;
  Tensors tensors;
  Compute compute;
  uint64_t workspace = 0;
  bool may_repeat = true;
  bool repeatable = false;
  std::thread::id thread = std::this_thread::get_id();
};

/// A first phase's last two arguments.
struct Phase {
  const char* name;
  uint64_t* workspace;
  void** executor;
};

/// `check` validates the tensors, and returns what the second phase enqueues. It may set the kernel's `own_workspace`.
int first_phase(Phase phase, std::vector<const void*> tensors, const std::function<Compute(const Tensors&)>& check,
                const uint64_t& own_workspace = 0);
int second_phase(const char* name, void* workspace, uint64_t bytes, void* executor, void* stream);

DType type_numbered(int acl_type);
/// Refuses a type outside `allowed`, or one that the chip lacks.
void expect_type(DType dtype, std::initializer_list<DType> allowed);
Dims broadcast(const Dims& a, const Dims& b);
int64_t axis_of(const View& view, int64_t dim);
/// An exact cast.
jumar::Tensor converted(const jumar::Tensor& x, DType dtype);
/// Runs one of the simulator's kernels.
jumar::Tensor simulate(const jumar::Op& op, const std::vector<jumar::Tensor>& inputs, DType dtype, const Dims& shape);

}  // namespace standin
#pragma GCC visibility pop

/// Defines an operator's second phase, and opens the definition of its first, in which `PHASE` stands for the rest.
#define STANDIN_OPERATOR(name, ...)                                                               \
  STANDIN_EXPORT int aclnn##name(void* workspace, uint64_t bytes, void* executor, void* stream) { \
    return standin::second_phase(__func__, workspace, bytes, executor, stream);                   \
  }                                                                                               \
  STANDIN_EXPORT int aclnn##name##GetWorkspaceSize(__VA_ARGS__, uint64_t* workspace, void** executor)
#define PHASE (standin::Phase{__func__, workspace, executor})
