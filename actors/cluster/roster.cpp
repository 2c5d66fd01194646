#include "actors/cluster/roster.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace jumar::actors {
namespace {

constexpr hal::Duration kAvoidFor = std::chrono::seconds(10);

}  // namespace

Roster::Roster(Peers& peers, const std::vector<std::string>& addresses, bool uses_own_devices)
    : peers_(peers), uses_own_devices_(uses_own_devices), seats_(1, {.connection = kSelf}) {
  for (const std::string& address : addresses) seats_.push_back({address});
  tick();
}

std::optional<int> Roster::seat_of(Connection connection) const {
  const auto found = std::ranges::find(seats_, connection, &Seat::connection);
  return found == seats_.end() ? std::nullopt : std::optional<int>(found - seats_.begin());
}

void Roster::update(int index, const fb::Status& status) {
  Seat& seat = seats_[index];
  if (index > 0 && !seat.up && !status.draining()) peers_.stage().log(LogLevel::Info, seat.name() + " joined");
  seat.up = seat.tried = true;
  seat.draining = status.draining();
  if (seat.draining) seat.reason = "it is draining";
  seat.incarnation = status.node();
  seat.advertised = status.address()->empty() ? seat.address : status.address()->str();
  if (index == 0 && !uses_own_devices_) return;
  // Attempts name devices by position, so a connection's list never shrinks.
  seat.devices.resize(std::max<size_t>(seat.devices.size(), status.devices()->size()));
  for (size_t i = 0; i < seat.devices.size(); ++i) {
    Device& device = seat.devices[i];
    const fb::Offer* offer = i < status.devices()->size() ? status.devices()->Get(i) : nullptr;
    device.memory = offer ? offer->memory() : 0;
    if (!offer) continue;
    device.name = offer->name()->str();
    device.used = offer->used();
    device.others = std::clamp(offer->load(), 0, 1 << 20);
  }
}

void Roster::lost(int index, const std::string& reason) {
  Seat& seat = seats_[index];
  if ((seat.up && !seat.draining) || !seat.tried) peers_.stage().log(LogLevel::Warning, seat.name() + ": " + reason);
  seat.connection.reset();
  seat.up = seat.draining = false;
  seat.tried = true;
  seat.reason = reason;
  for (Device& device : seat.devices) device.avoided_until = {};
}

void Roster::avoid(DeviceRef device, const std::string& reason) {
  seats_[device.seat].reason = reason;
  const hal::Duration now = peers_.stage().executor().now();
  if (std::exchange((*this)[device].avoided_until, now + kAvoidFor) > now) return;
  peers_.stage().log(LogLevel::Warning, seats_[device.seat].name() + ": " + reason);
}

void Roster::tick() {
  for (Seat& seat : seats_) {
    if (!seat.connection) seat.connection = peers_.dial(seat.address);
  }
}

std::vector<DeviceRef> Roster::usable() const {
  const hal::Duration now = peers_.stage().executor().now();
  std::vector<DeviceRef> devices;
  for (int index = 0; index < std::ssize(seats_); ++index) {
    const Seat& seat = seats_[index];
    for (int device = 0; seat.up && !seat.draining && device < std::ssize(seat.devices); ++device) {
      if (seat.devices[device].memory > 0 && seat.devices[device].avoided_until <= now)
        devices.push_back({index, device});
    }
  }
  return devices;
}

int Roster::number_of(DeviceRef device) const {
  int number = device.device;
  for (int seat = 0; seat < device.seat; ++seat) number += static_cast<int>(seats_[seat].devices.size());
  return number;
}

std::string Roster::absences() const {
  const hal::Duration now = peers_.stage().executor().now();
  std::string text;
  for (const Seat& seat : seats_) {
    const bool avoided =
        std::ranges::any_of(seat.devices, [&](const Device& device) { return device.avoided_until > now; });
    if (!seat.up || seat.draining || avoided)
      text += fmt::format("; {}: {}", seat.name(), seat.tried ? seat.reason : "connecting");
  }
  return text;
}

bool Roster::has_tried_all() const { return std::ranges::all_of(seats_, &Seat::tried); }

std::vector<DeviceStatus> Roster::statuses() const {
  const std::vector<DeviceRef> healthy = usable();
  std::vector<DeviceStatus> statuses;
  for (int index = 1; index < std::ssize(seats_); ++index) {
    const Seat& seat = seats_[index];
    if (seat.devices.empty()) statuses.push_back({.available = false, .reason = seat.reason, .node = seat.address});
    for (int i = 0; i < std::ssize(seat.devices); ++i) {
      const Device& device = seat.devices[i];
      const bool available = std::ranges::binary_search(healthy, DeviceRef{index, i});
      statuses.push_back({.name = device.name,
                          .description = fmt::format("device {} of {}", i, seat.name()),
                          .available = available,
                          .reason = available ? "" : seat.reason,
                          .memory_bytes = device.memory,
                          .used_bytes = device.used,
                          .node = seat.address,
                          .requests = device.others + device.mine});
    }
  }
  return statuses;
}

}  // namespace jumar::actors
