#pragma once

#include "hal/device/device.hpp"

// Tensors whose bytes a device holds. Unless the host can read those as they lie, such a Tensor has no data(), so code
// that knows nothing of devices sees only its type and shape.

namespace jumar::hal {

/// Where and how a device holds the bytes of a tensor.
struct Holding {
  Buffer bytes;
  size_t capacity = 0;  // may be more than the tensor fills
  Side side = Side::Host;
  int leading_axis = 0;  // the axis that is stored outermost
  int rank = 0;          // the device's place in its session
  std::weak_ptr<Device> device;
};

Tensor hold(DType dtype, Dims shape, Holding holding);
/// Null for a tensor that hold() did not make.
const Holding* holding_of(const Tensor& tensor);
/// Whether it has bytes that the host cannot read as they lie.
inline bool is_opaque(const Tensor& tensor) { return tensor.data() == nullptr && holding_of(tensor) != nullptr; }
/// The address of its bytes, on whichever side they lie.
inline void* address_of(const Tensor& tensor) {
  return is_opaque(tensor) ? holding_of(tensor)->bytes.get() : tensor.data();
}
inline Side side_of(const Tensor& tensor) { return is_opaque(tensor) ? holding_of(tensor)->side : Side::Host; }
/// Whether its bytes went with a device that was reset or closed.
bool is_lost(const Tensor& tensor);

/// Where a device keeps tensors. A device with the host's profile has only the host's side.
inline Side own_side(const Profile& profile) { return profile.is_host() ? Side::Host : Side::Device; }
/// Uninitialised, on the device's own side and within its budget, with room for at least `capacity` bytes. On a card it
/// may block.
Tensor allocate_tensor(Device& device, DType dtype, Dims shape, int leading_axis = 0, size_t capacity = 0);

/// Bytes that crossed between the host and a device.
struct Traffic {
  uint64_t to_device = 0;
  uint64_t to_host = 0;

  void add(Side from, Side to, size_t bytes) {
    if (from == Side::Host && to == Side::Device) to_device += bytes;
    if (from == Side::Device && to == Side::Host) to_host += bytes;
  }
};

/// Between tensors of one type and shape, wherever and in whichever order they lie. It blocks, and is not ordered with
/// any stream.
void copy_tensor(const Tensor& from, const Tensor& to, Traffic* traffic = nullptr);
/// A dense copy in the process's own memory.
Tensor copy_to_host(const Tensor& tensor, Traffic* traffic = nullptr);

}  // namespace jumar::hal
