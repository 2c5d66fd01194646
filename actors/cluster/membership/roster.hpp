#pragma once

#include <jumar/reports.hpp>

#include "actors/cluster/membership/peers.hpp"

namespace jumar::actors {

/// One device of one member.
struct DeviceRef {
  int member = 0;
  int device = 0;

  auto operator<=>(const DeviceRef&) const = default;
};

/// The nodes whose devices a session uses, and their health. Member 0 is the session's own process. A node that is away
/// is dialled again at every tick.
class Roster {
 public:
  static constexpr int kOwnProcess = 0;

  struct Device {
    std::string name;
    uint64_t memory = 0;
    uint64_t used = 0;
    int others_requests = 0;
    int own_requests = 0;
    hal::Duration avoided_until{0};
  };
  struct Member {
    std::string address;
    std::optional<Connection> connection;
    bool up = false;  // whether it has sent its Status
    bool draining = false;
    bool tried = false;  // whether it has answered or failed at least once
    std::string reason;  // why it is not up
    uint64_t incarnation = 0;
    std::string advertised;
    std::vector<Device> devices;  // as last heard

    std::string name() const { return address.empty() ? "this process" : "node " + address; }
  };

  Roster(Peers& peers, const std::vector<std::string>& addresses, bool uses_own_devices);

  const std::vector<Member>& members() const { return members_; }
  /// The member must be connected.
  Connection connection_of(int member) const { return members_[member].connection.value(); }
  Device& operator[](DeviceRef ref) { return members_[ref.member].devices[ref.device]; }
  std::optional<int> member_at(Connection connection) const;

  void update(int member, const fb::Status& status);
  void lost(int member, const std::string& reason);
  /// Keeps a device out of use for a while.
  void avoid(DeviceRef device, const std::string& reason);
  void tick();

  /// The devices that may take new work, in order.
  std::vector<DeviceRef> usable() const;
  /// The device's number, as RunOptions::device counts.
  int number_of(DeviceRef device) const;
  /// Which nodes and devices are out of use, and why; empty if none is.
  std::string absences() const;
  bool has_tried_all() const;
  /// A report on each device of the other nodes.
  std::vector<DeviceStatus> statuses() const;

 private:
  Peers& peers_;
  bool uses_own_devices_;
  std::vector<Member> members_;
};

}  // namespace jumar::actors
