#include "actors/cluster/membership/roster.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace jumar::actors {
namespace {

constexpr hal::Duration kAvoidFor = std::chrono::seconds(10);
/// Keeps sums of loads from overflowing, whatever a peer reports.
constexpr int kMaxLoad = 1 << 20;

}  // namespace

Roster::Roster(Peers& peers, const std::vector<std::string>& addresses, bool uses_own_devices)
    : peers_(peers), uses_own_devices_(uses_own_devices), members_(1, {.connection = kSelf}) {
  for (const std::string& address : addresses) members_.push_back({address});
  tick();
}

std::optional<int> Roster::member_at(Connection connection) const {
  const auto found = std::ranges::find(members_, connection, &Member::connection);
  return found == members_.end() ? std::nullopt : std::optional<int>(found - members_.begin());
}

void Roster::update(int index, const fb::Status& status) {
  Member& member = members_[index];
  if (index != kOwnProcess && !member.up && !status.draining()) {
    peers_.context().log(LogLevel::Info, member.name() + " joined");
  }
  member.up = member.tried = true;
  member.draining = status.draining();
  if (member.draining) member.reason = "it is draining";
  member.incarnation = status.node();
  member.advertised = status.address()->empty() ? member.address : status.address()->str();
  if (index == kOwnProcess && !uses_own_devices_) return;
  // Attempts name devices by position, so a connection's list never shrinks.
  member.devices.resize(std::max<size_t>(member.devices.size(), status.devices()->size()));
  for (size_t i = 0; i < member.devices.size(); ++i) {
    Device& device = member.devices[i];
    const fb::Offer* offer = i < status.devices()->size() ? status.devices()->Get(i) : nullptr;
    device.memory = offer ? offer->memory() : 0;
    if (!offer) continue;
    device.name = offer->name()->str();
    device.used = offer->used();
    device.others_requests = std::clamp(offer->load(), 0, kMaxLoad);
  }
}

void Roster::lost(int index, const std::string& reason) {
  Member& member = members_[index];
  if ((member.up && !member.draining) || !member.tried) {
    peers_.context().log(LogLevel::Warning, member.name() + ": " + reason);
  }
  member.connection.reset();
  member.up = member.draining = false;
  member.tried = true;
  member.reason = reason;
  for (Device& device : member.devices) device.avoided_until = {};
}

void Roster::avoid(DeviceRef device, const std::string& reason) {
  members_[device.member].reason = reason;
  const hal::Duration now = peers_.context().executor().now();
  const bool was_avoided = (*this)[device].avoided_until > now;
  (*this)[device].avoided_until = now + kAvoidFor;
  if (was_avoided) return;
  peers_.context().log(LogLevel::Warning, members_[device.member].name() + ": " + reason);
}

void Roster::tick() {
  for (Member& member : members_) {
    if (!member.connection) member.connection = peers_.dial(member.address);
  }
}

std::vector<DeviceRef> Roster::usable() const {
  const hal::Duration now = peers_.context().executor().now();
  std::vector<DeviceRef> devices;
  for (int index = 0; index < std::ssize(members_); ++index) {
    const Member& member = members_[index];
    if (!member.up || member.draining) continue;
    for (int device = 0; device < std::ssize(member.devices); ++device) {
      if (member.devices[device].memory > 0 && member.devices[device].avoided_until <= now) {
        devices.push_back({index, device});
      }
    }
  }
  return devices;
}

int Roster::number_of(DeviceRef device) const {
  int number = device.device;
  for (int member = 0; member < device.member; ++member) number += static_cast<int>(members_[member].devices.size());
  return number;
}

std::string Roster::absences() const {
  const hal::Duration now = peers_.context().executor().now();
  std::string text;
  for (const Member& member : members_) {
    const bool avoided =
        std::ranges::any_of(member.devices, [&](const Device& device) { return device.avoided_until > now; });
    if (!member.up || member.draining || avoided) {
      text += fmt::format("; {}: {}", member.name(), member.tried ? member.reason : "connecting");
    }
  }
  return text;
}

bool Roster::has_tried_all() const { return std::ranges::all_of(members_, &Member::tried); }

std::vector<DeviceStatus> Roster::statuses() const {
  const std::vector<DeviceRef> healthy = usable();
  std::vector<DeviceStatus> statuses;
  for (int index = kOwnProcess + 1; index < std::ssize(members_); ++index) {
    const Member& member = members_[index];
    if (member.devices.empty()) {
      statuses.push_back({.available = false, .reason = member.reason, .node = member.address});
    }
    for (int i = 0; i < std::ssize(member.devices); ++i) {
      const Device& device = member.devices[i];
      const bool available = std::ranges::binary_search(healthy, DeviceRef{index, i});
      statuses.push_back({.name = device.name,
                          .description = fmt::format("device {} of {}", i, member.name()),
                          .available = available,
                          .reason = available ? "" : member.reason,
                          .memory_bytes = device.memory,
                          .used_bytes = device.used,
                          .node = member.address,
                          .requests = device.others_requests + device.own_requests});
    }
  }
  return statuses;
}

}  // namespace jumar::actors
