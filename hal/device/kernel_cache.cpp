#include "hal/device/kernel_cache.hpp"

namespace jumar::hal {
namespace {

constexpr size_t kCapacity = 1024;
/// A longer time would overflow a Duration.
constexpr double kLongestModelledUs = 1e12;

}  // namespace

KernelCache::Entry KernelCache::get(Device& device, const Kernel& unbound, const KernelKey& identity,
                                    std::span<const int64_t> symbols, Side side) {
  const Digest key = combine(identity.at(symbols), {static_cast<uint64_t>(side)});
  {
    const std::lock_guard lock(mutex_);
    if (const Entry* known = entries_.find(key)) return *known;
  }
  const Kernel kernel = jumar::bind(unbound, symbols);
  const std::chrono::duration<double, std::micro> modelled(
      std::min(kernel_cost(device.profile(), side, kernel).us, kLongestModelledUs));
  Entry entry{device.prepare(kernel, side), std::chrono::ceil<Duration>(modelled)};

  const std::lock_guard lock(mutex_);
  entries_.insert(key, entry);
  entries_.shrink_to(kCapacity);
  return entry;
}

void KernelCache::trim() {
  const std::lock_guard lock(mutex_);
  entries_.erase_if([](const Digest&, const Entry& entry) { return entry.kernel.use_count() == 1; });
}

}  // namespace jumar::hal
