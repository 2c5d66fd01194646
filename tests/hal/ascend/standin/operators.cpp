#include "tests/hal/ascend/standin/operators.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "hal/cpu/kernel.hpp"
#include "messages/values/numeric.hpp"
#include "tests/hal/ascend/standin/kernel_tables.hpp"

namespace standin {
namespace {

size_t width_of(DType dtype) { return jumar::bits_of(dtype) / 8; }

/// Calls `move` with the byte offsets of each run of elements, in a view's storage and in a dense tensor of shape `as`.
template <class Move>
void for_each_run(const View& view, const Dims& as, Move move) {
  Dims sizes = as;
  Dims strides(as.size());
  for (size_t i = 0; i < view.shape.size(); ++i) {
    strides[as.size() - view.shape.size() + i] = view.shape[i] == 1 ? 0 : view.strides[i];
  }
  int64_t run = 1;
  for (; !sizes.empty() && (sizes.back() == 1 || strides[sizes.size() - 1] == run); sizes.pop_back())
    run *= sizes.back();
  const size_t width = width_of(view.dtype);
  Dims position(sizes.size());
  int64_t offset = view.offset;
  for (int64_t dense = 0, count = jumar::element_count(as); dense < count; dense += run) {
    move(offset * width, dense * width, run * width);
    for (size_t axis = sizes.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++position[axis] < sizes[axis]) break;
      offset -= strides[axis] * std::exchange(position[axis], 0);
    }
  }
}

/// An NPU works in blocks of 32 bytes, and may touch one more.
std::byte* storage_of(const View& view) {
  return reach(view.data, (view.stored * width_of(view.dtype) + 31) / 32 * 32 + 32);
}

/// The plain elements of weights whose storage is in tiles. The shapes are those of GetWeightNzShape, in ops-nn's
/// matmul/mat_mul_v3/op_host/op_api/aclnn_matmul.cpp, and of Graph Engine's format_transfer_fracz_nchw.cc.
jumar::Tensor load_tiles(const View& view) {
  const Dims& shape = view.shape;
  const int64_t tiles_along_first_axis = (shape[0] + kTileEdge - 1) / kTileEdge;
  const int64_t taps = view.tiles == View::Tiles::FractalZ ? shape[2] * shape[3] : 1;
  const size_t width = width_of(view.dtype);
  const std::byte* storage = storage_of(view);
  jumar::Tensor dense(view.dtype, shape);
  for (int64_t i = 0; i < dense.size(); ++i) {
    const int64_t first = i / taps / shape[1];
    const int64_t second = i / taps % shape[1];
    const int64_t tile = (second / kTileEdge * taps + i % taps) * tiles_along_first_axis + first / kTileEdge;
    const int64_t stored_at = (tile * kTileEdge + first % kTileEdge) * kTileEdge + second % kTileEdge;
    std::memcpy(dense.data() + i * width, storage + stored_at * width, width);
  }
  return dense;
}

/// "Add" for "aclnnAddGetWorkspaceSize".
std::string operator_of(std::string_view first_phase) {
  first_phase.remove_prefix(std::string_view("aclnn").size());
  first_phase.remove_suffix(std::string_view("GetWorkspaceSize").size());
  return std::string(first_phase);
}

/// Changes one element of a result, as a kernel with a bad edge case would.
void spoil_last_element(const View& view) {
  const jumar::Tensor result = view.load();
  const int64_t last = result.size() - 1;
  jumar::store_number(view.dtype, result.data(), last, result.number_at(last) > 0.5 ? 0 : 1);
  view.store(result);
}

}  // namespace

jumar::Tensor View::load(const Dims& as) const {
  if (tiles != Tiles::None) return load_tiles(*this);
  jumar::Tensor dense(dtype, as);
  const std::byte* storage = storage_of(*this);
  for_each_run(*this, as,
               [&](size_t from, size_t to, size_t bytes) { std::memcpy(dense.data() + to, storage + from, bytes); });
  return dense;
}

void View::store(const jumar::Tensor& dense) const {
  if (dense.dtype() != dtype || dense.size() != jumar::element_count(shape))
    violation("a result does not fit its tensor");
  std::byte* storage = storage_of(*this);
  for_each_run(*this, shape,
               [&](size_t to, size_t from, size_t bytes) { std::memcpy(storage + to, dense.data() + from, bytes); });
}

int first_phase(Phase phase, std::vector<const void*> tensors, const std::function<Compute(const Tensors&)>& check,
                const uint64_t& own_workspace) {
  return api(phase.name, [&] {
    current_context();
    const auto executor = std::make_shared<Executor>();
    for (const void* handle : tensors) {
      expect(handle != nullptr, 161001, "a tensor is null");
      const auto list = std::dynamic_pointer_cast<Views>(find_object(handle));
      for (const void* member : list ? list->members : std::vector{handle}) {
        executor->descriptors.push_back(member);
        expect(executor->tensors.emplace_back(*get<View>(member)).rank() <= 8, kInvalid, "a rank past 8");
      }
    }
    for (const View& view : executor->tensors) expect(!is_310p() || view.dtype != DType::BF16, kInvalid, "no bfloat16");
    executor->name = operator_of(phase.name);
    expect_listed_types(executor->name, executor->tensors);
    executor->compute = check(executor->tensors);
    executor->workspace = own_workspace;
    const int missing = lacks_kernel(executor->name) ? code_for_missing_kernel(executor->name, executor->tensors) : 0;
    expect(missing == 0, missing, "no kernel was found");
    // CANN copies a strided tensor into the workspace first, and cannot repeat such an executor.
    for (const View& view : executor->tensors) {
      if (view.tiles != View::Tiles::None) continue;
      const int64_t count = jumar::element_count(view.shape);
      if (count != view.stored) executor->may_repeat = false;
      if (count != view.stored || view.format != 2) executor->workspace += count * width_of(view.dtype);
    }
    *phase.workspace = executor->workspace;
    *phase.executor = keep(executor);
  });
}

int second_phase(const char* name, void* workspace, uint64_t bytes, void* executor_handle, void* stream_handle) {
  std::shared_ptr<Executor> executor;
  api("", [&] {
    executor = get<Executor>(executor_handle);
    if (!executor->repeatable) forget(executor_handle);
  });
  return api(name, [&] {
    const auto stream = own_stream(stream_handle);
    if (executor->thread != std::this_thread::get_id()) violation("an executor moved between threads");
    if (bytes != executor->workspace || (bytes > 0 && workspace == nullptr)) violation("a workspace of the wrong size");
    expect(!lacks_kernel(executor->name), 561000, "no kernel was found");
    const auto is_tiled = [](const View& view) { return view.tiles != View::Tiles::None; };
    const bool spoiled =
        is_spoiled(executor->name) || (is_spoiled("tiles") && std::ranges::any_of(executor->tensors, is_tiled));
    Task task{[tensors = executor->tensors, compute = executor->compute, workspace, bytes, spoiled] {
      strike("task");
      if (bytes > 0) std::memset(reach(workspace, bytes), 0xff, bytes);
      compute(tensors);
      if (spoiled) spoil_last_element(tensors.back());
      return true;
    }};
    if (bytes > 0) task.uses.push_back(workspace);
    for (const void* descriptor : executor->descriptors) get<View>(descriptor);
    for (const View& view : executor->tensors) task.uses.push_back(view.data);
    for (const void* address : task.uses) {
      const Block* block = block_at(address);
      if (block == nullptr || block->card != stream->context->card) violation("an operand is not in the card's memory");
      if (reinterpret_cast<uintptr_t>(address) % 32 != 0) violation("an operand is not aligned to 32 bytes");
    }
    enqueue(stream, std::move(task));
  });
}

DType type_numbered(int acl_type) {
  using enum DType;
  static const std::map<int, DType> kTypes = {{0, F32}, {1, F16}, {2, I8},   {3, I32},  {4, U8},    {6, I16},  {7, U16},
                                              {8, U32}, {9, I64}, {10, U64}, {11, F64}, {12, Bool}, {27, BF16}};
  expect(kTypes.contains(acl_type), kInvalid, "not a data type");
  return kTypes.at(acl_type);
}

void expect_type(DType dtype, std::initializer_list<DType> allowed) {
  if (std::ranges::count(allowed, dtype) == 0)
    refuse(kInvalid, "the operator does not take " + std::string(name_of(dtype)));
}

Dims broadcast(const Dims& a, const Dims& b) {
  Dims result = a.size() >= b.size() ? a : b;
  const Dims& other = a.size() >= b.size() ? b : a;
  for (size_t i = 0; i < other.size(); ++i) {
    int64_t& size = result[result.size() - other.size() + i];
    expect(size == other[i] || size == 1 || other[i] == 1, kInvalid, "shapes that do not broadcast");
    if (size == 1) size = other[i];
  }
  return result;
}

int64_t axis_of(const View& view, int64_t dim) {
  expect(dim >= -view.rank() && dim < view.rank(), kInvalid, "a dim outside the rank");
  return dim < 0 ? dim + view.rank() : dim;
}

jumar::Tensor converted(const jumar::Tensor& x, DType dtype) {
  // The host's vector kernel gives the same values, many times faster.
  const bool is_between_floats = is_float(x.dtype()) && is_float(dtype) && x.dtype() != dtype;
  if (is_between_floats && x.size() > 0) return simulate(jumar::Cast(), {x}, dtype, x.shape());
  jumar::Tensor y(dtype, x.shape());
  for (int64_t i = 0; i < x.size(); ++i) {
    if (dtype == DType::Bool) {
      jumar::store_integer(dtype, y.data(), i, x.number_at(i) != 0 ? 1 : 0);
    } else if (is_float(x.dtype()) || is_float(dtype)) {
      jumar::store_number(dtype, y.data(), i, x.number_at(i));
    } else {
      jumar::store_integer(dtype, y.data(), i, x.integer_at(i));
    }
  }
  return y;
}

jumar::Tensor simulate(const jumar::Op& op, const std::vector<jumar::Tensor>& inputs, DType dtype, const Dims& shape) {
  jumar::Kernel kernel{op, {}, {{dtype, jumar::shape_of(shape)}}};
  for (const jumar::Tensor& input : inputs) kernel.inputs.push_back({input.dtype(), jumar::shape_of(input.shape())});
  return jumar::hal::cpu::run_once(kernel, std::vector<jumar::Value>(inputs.begin(), inputs.end()))[0].tensor;
}

}  // namespace standin
