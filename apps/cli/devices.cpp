#include <fmt/format.h>
#include <jumar/session.hpp>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "console.hpp"

namespace jumar::cli {

int devices(const Arguments& arguments) {
  Json list = Json::array();
  for (const DeviceStatus& device : list_devices()) {
    list.push_back({{"name", device.name},
                    {"description", device.description},
                    {"available", device.available},
                    {"reason", device.reason},
                    {"memory_bytes", device.memory_bytes}});
    if (arguments.json) continue;
    std::string state = device.available ? device.description : "unavailable: " + device.reason;
    if (device.memory_bytes > 0) state += ", " + format_bytes(device.memory_bytes);
    print(fmt::format("{:11} {}", device.name, state));
  }
  if (arguments.json) print_json({{"devices", list}});
  return 0;
}

}  // namespace jumar::cli
