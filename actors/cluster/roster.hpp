#pragma once

#include <jumar/reports.hpp>

#include "actors/cluster/peers.hpp"

namespace jumar::actors {

/// One device of one seat.
struct DeviceRef {
  int seat = 0;
  int device = 0;

  auto operator<=>(const DeviceRef&) const = default;
};

/// The nodes whose devices a session uses, and their health. Seat 0 is the session's own process. A node that is away
/// is dialled again at every tick.
class Roster {
 public:
  struct Device {
    std::string name;
    uint64_t memory = 0;
    uint64_t used = 0;
    int others = 0;  // requests of other clients
    int mine = 0;
    hal::Duration avoided_until{0};
  };
  struct Seat {
    std::string address;
    std::optional<Connection> connection;
    bool up = false;
    bool draining = false;
    bool tried = false;
    std::string reason;  // why it is not up
    uint64_t incarnation = 0;
    std::string advertised;
    std::vector<Device> devices;  // as last heard

    std::string name() const { return address.empty() ? "this process" : "node " + address; }
  };

  Roster(Peers& peers, const std::vector<std::string>& addresses, bool uses_own_devices);

  std::vector<Seat>& seats() { return seats_; }
  Device& operator[](DeviceRef ref) { return seats_[ref.seat].devices[ref.device]; }
  std::optional<int> seat_of(Connection connection) const;

  void update(int seat, const fb::Status& status);
  void lost(int seat, const std::string& reason);
  /// Keeps a device out of use for a while.
  void avoid(DeviceRef device, const std::string& reason);
  void tick();

  /// The devices that may take new work, in order.
  std::vector<DeviceRef> usable() const;
  /// As RunOptions::device counts.
  int number_of(DeviceRef device) const;
  /// Which nodes and devices are out of use, and why; empty if none is.
  std::string absences() const;
  bool has_tried_all() const;
  /// Of the other nodes.
  std::vector<DeviceStatus> statuses() const;

 private:
  Peers& peers_;
  bool uses_own_devices_;
  std::vector<Seat> seats_;
};

}  // namespace jumar::actors
