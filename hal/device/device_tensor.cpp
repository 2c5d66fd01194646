#include "hal/device/device_tensor.hpp"

#include <cstring>

#include "hal/device/memory.hpp"
#include "messages/values/fail.hpp"

namespace jumar::hal {
namespace {

/// The deleter of a Tensor's storage. It carries the Holding, so every copy of the Tensor can find that.
struct HoldingDeleter {
  Holding holding;
  void operator()(void* /*data*/) { holding.bytes.reset(); }
};

/// One end of a copy.
struct End {
  void* address = nullptr;
  int leading_axis = 0;
  std::shared_ptr<Device> device;  // null on the host's side

  Side side() const { return device ? Side::Device : Side::Host; }
};

End end_of(const Tensor& tensor) {
  if (!is_opaque(tensor)) return {tensor.data()};
  const Holding& holding = *holding_of(tensor);
  const std::shared_ptr<Device> device = holding.side == Side::Device ? holding.device.lock() : nullptr;
  if (is_lost(tensor)) {
    fail(ErrorCode::DeviceFault, "this {} was lost when its device was reset or closed", tensor.describe());
  }
  return {holding.bytes.get(), holding.leading_axis, device};
}

void transfer(const End& from, const End& to, size_t bytes, Traffic* traffic) {
  if (!from.device && !to.device) {
    std::memmove(to.address, from.address, bytes);
    return;
  }
  Device& device = to.device ? *to.device : *from.device;
  device.transfer(to.address, to.side(), from.address, from.side(), bytes);
  if (traffic != nullptr) traffic->add(from.side(), to.side(), bytes);
}

/// Reads `source` as [rows, columns, ...], and returns its bytes in the order [columns, rows, ...].
Tensor transpose_blocks(const Tensor& source, int64_t rows, int64_t columns) {
  Tensor result(source.dtype(), source.shape());
  const size_t block = source.byte_size() / (rows * columns);
  std::byte* next = result.data();
  for (int64_t column = 0; column < columns; ++column) {
    for (int64_t row = 0; row < rows; ++row) {
      next = std::copy_n(source.data() + (row * columns + column) * block, block, next);
    }
  }
  return result;
}

}  // namespace

Tensor hold(DType dtype, Dims shape, Holding holding) {
  void* readable = holding.side == Side::Host && holding.leading_axis == 0 ? holding.bytes.get() : nullptr;
  return {dtype, std::move(shape), std::shared_ptr<void>(readable, HoldingDeleter{std::move(holding)})};
}

const Holding* holding_of(const Tensor& tensor) {
  const HoldingDeleter* deleter = std::get_deleter<HoldingDeleter>(tensor.storage());
  return deleter != nullptr ? &deleter->holding : nullptr;
}

bool is_lost(const Tensor& tensor) {
  if (side_of(tensor) == Side::Host) return false;
  const std::shared_ptr<Device> device = holding_of(tensor)->device.lock();
  return !device || device->is_retired();
}

Tensor allocate_tensor(Device& device, DType dtype, Dims shape, int leading_axis, size_t capacity) {
  capacity = std::max(capacity, byte_count(dtype, element_count(shape)));
  const Side side = own_side(device.profile());
  return hold(dtype, std::move(shape),
              {device.memory().buffer(capacity, side), capacity, side, leading_axis, device.options().rank,
               device.weak_from_this()});
}

void copy_tensor(const Tensor& from, const Tensor& to, Traffic* traffic) {
  JUMAR_ASSERT(from.dtype() == to.dtype() && from.shape() == to.shape());
  const End source = end_of(from);
  const End target = end_of(to);
  const size_t bytes = from.byte_size();
  if (bytes == 0) return;
  const bool two_devices = source.device && target.device && source.device != target.device;
  if (source.leading_axis == target.leading_axis && !two_devices) return transfer(source, target, bytes, traffic);

  Tensor staged(from.dtype(), from.shape());
  transfer(source, {staged.data()}, bytes, traffic);
  const Dims& shape = from.shape();
  const auto before = [&](int axis) { return element_count(std::span(shape).first(axis)); };
  if (const int axis = source.leading_axis; axis != 0) staged = transpose_blocks(staged, shape[axis], before(axis));
  if (const int axis = target.leading_axis; axis != 0) staged = transpose_blocks(staged, before(axis), shape[axis]);
  transfer({staged.data()}, target, bytes, traffic);
}

Tensor copy_to_host(const Tensor& tensor, Traffic* traffic) {
  Tensor copy(tensor.dtype(), tensor.shape());
  copy_tensor(tensor, copy, traffic);
  return copy;
}

}  // namespace jumar::hal
