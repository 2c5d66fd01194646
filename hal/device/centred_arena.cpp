#include "hal/device/centred_arena.hpp"

#include <algorithm>
#include <tuple>

#include "hal/device/layout.hpp"

namespace jumar::hal {
namespace {

/// The kernels of a smaller arena are seldom shared among threads.
constexpr size_t kLeastArenaBytes = 128 << 10;
/// Tensors that would need more than this do not stay in any cache.
constexpr size_t kMostExtraBytes = 4 << 20;
/// One thread writes the whole of a smaller buffer, so it shares no memory with larger ones.
constexpr size_t kLeastSharedBytes = 16 << 10;
/// It bounds the time to search the slots.
constexpr size_t kMostSlots = 64;

struct Tenant {
  int buffer = 0;
  size_t bytes = 0;
  int first_use = 0;  // a command
  int last_use = 0;
  size_t slot = 0;
};

/// Memory that buffers use in turn.
struct Slot {
  size_t bytes = 0;
  const Tenant* latest = nullptr;
};

/// The arena's buffers, in the order of their first uses.
std::vector<Tenant> tenants_of(const Plan& plan, std::span<const int64_t> symbols) {
  std::vector<Tenant> tenants;
  std::vector<int> tenant_of(plan.buffers.size(), -1);
  for (int command = 0; command < std::ssize(plan.commands); ++command) {
    for (const auto* operands : {&plan.commands[command].inputs, &plan.commands[command].outputs}) {
      for (const Operand& operand : *operands) {
        const PlanBuffer& buffer = plan.buffers[operand.buffer];
        if (buffer.home != PlanBuffer::Home::Arena || buffer.side != Side::Host) continue;
        int& tenant = tenant_of[operand.buffer];
        if (tenant < 0) {
          tenant = static_cast<int>(tenants.size());
          tenants.push_back({operand.buffer, footprint(buffer.bytes.evaluate(symbols), Side::Host), command});
        }
        tenants[tenant].last_use = command;
      }
    }
  }
  return tenants;
}

/// A free slot, or the number of slots if none is. One that last held the same size is best, and then the one that
/// must grow least, and then the smallest.
size_t choose_slot(const std::vector<Slot>& slots, const Tenant& tenant) {
  const auto drawbacks = [&](const Slot& slot) {
    return std::tuple(slot.latest->bytes != tenant.bytes, tenant.bytes - std::min(tenant.bytes, slot.bytes),
                      slot.bytes);
  };
  size_t best = slots.size();
  for (size_t index = 0; index < slots.size(); ++index) {
    const Slot& slot = slots[index];
    const bool is_alike = (slot.bytes < kLeastSharedBytes) == (tenant.bytes < kLeastSharedBytes);
    if (!is_alike || slot.latest->last_use >= tenant.first_use) continue;
    if (best == slots.size() || drawbacks(slot) < drawbacks(slots[best])) best = index;
  }
  return best;
}

}  // namespace

std::optional<CentredArena> centre_arena(const Plan& plan, std::span<const int64_t> symbols, size_t packed_bytes) {
  if (plan.streams != 1 || packed_bytes < kLeastArenaBytes) return std::nullopt;
  std::vector<Tenant> tenants = tenants_of(plan, symbols);
  std::vector<Slot> slots;
  for (Tenant& tenant : tenants) {
    tenant.slot = choose_slot(slots, tenant);
    if (tenant.slot == kMostSlots) return std::nullopt;
    if (tenant.slot == slots.size()) slots.emplace_back();
    slots[tenant.slot] = {std::max(slots[tenant.slot].bytes, tenant.bytes), &tenant};
  }

  CentredArena arena{std::vector<size_t>(plan.buffers.size())};
  std::vector<size_t> starts;
  for (const Slot& slot : slots) {
    starts.push_back(arena.bytes);
    arena.bytes += slot.bytes;
  }
  if (arena.bytes > packed_bytes + kMostExtraBytes) return std::nullopt;
  for (const Tenant& tenant : tenants) {
    const size_t margin = (slots[tenant.slot].bytes - tenant.bytes) / 2;
    arena.offsets[tenant.buffer] = starts[tenant.slot] + margin / kAlignment * kAlignment;
  }
  return arena;
}

}  // namespace jumar::hal
