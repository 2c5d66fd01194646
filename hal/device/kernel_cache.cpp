#include "hal/device/kernel_cache.hpp"

namespace jumar::hal {

KernelCache::Entry KernelCache::get(Device& device, const Kernel& unbound, const KernelKey& identity,
                                    std::span<const int64_t> symbols, Side side) {
  constexpr size_t kCapacity = 1024;
  const Digest key = combine(identity.at(symbols), {static_cast<uint64_t>(side)});
  {
    const std::lock_guard lock(mutex_);
    if (const auto known = index_.find(key); known != index_.end()) {
      order_.splice(order_.begin(), order_, known->second);
      return known->second->second;
    }
  }
  const Kernel kernel = jumar::bind(unbound, symbols);
  const std::chrono::duration<double, std::micro> modelled(
      std::min(kernel_cost(device.profile(), side, kernel).us, 1e12));
  Entry entry{device.prepare(kernel, side), std::chrono::ceil<Duration>(modelled)};

  const std::lock_guard lock(mutex_);
  if (index_.contains(key)) return entry;
  index_[key] = order_.emplace(order_.begin(), key, entry);
  if (order_.size() > kCapacity) {
    index_.erase(order_.back().first);
    order_.pop_back();
  }
  return entry;
}

void KernelCache::trim() {
  const std::lock_guard lock(mutex_);
  order_.remove_if(
      [this](const auto& item) { return item.second.kernel.use_count() == 1 && index_.erase(item.first); });
}

}  // namespace jumar::hal
