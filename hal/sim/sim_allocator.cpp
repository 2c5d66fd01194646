#include "hal/sim/sim_allocator.hpp"

#include <cstring>

#include "hal/device/faults.hpp"
#include "messages/values/fail.hpp"

namespace jumar::hal {

void* SimAllocator::allocate(size_t bytes) {
  if (faults_ && faults_->strikes(Fault::Kind::NoMemory)) {
    fail(ErrorCode::ResourceExhausted, "no memory for {} bytes (an injected fault)", bytes);
  }
  void* data = host_->allocate(bytes);
  if (!strict_) return data;
  std::memset(data, 0xff, bytes);  // These bytes are NaN in every wide float type.
  const std::lock_guard lock(mutex_);
  living_[reinterpret_cast<uintptr_t>(data)] = {bytes, ++blocks_};
  return data;
}

void SimAllocator::free(void* data, size_t bytes) {
  if (strict_) {
    const std::lock_guard lock(mutex_);
    living_.erase(reinterpret_cast<uintptr_t>(data));
  }
  host_->free(data, bytes);
}

uint64_t SimAllocator::identify(const void* data, size_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(data);
  const std::lock_guard lock(mutex_);
  const auto after = living_.upper_bound(address);
  if (after == living_.begin()) return 0;
  const auto& [begin, block] = *std::prev(after);
  return address + bytes <= begin + block.bytes ? block.number : 0;
}

}  // namespace jumar::hal
