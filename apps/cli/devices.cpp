#include <fmt/format.h>
#include <jumar/node.hpp>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "console.hpp"
#include "settings.hpp"

namespace jumar::cli {

int devices(const Arguments& arguments) {
  if (arguments.self_test) return self_test(arguments);
  Json list = Json::array();
  SessionOptions options = session_options(arguments.session);
  options.log = nullptr;  // the list says it all
  for (const DeviceStatus& device : options.nodes.empty() ? list_devices() : list_devices(options)) {
    list.push_back({{"name", device.name},
                    {"description", device.description},
                    {"available", device.available},
                    {"reason", device.reason},
                    {"memory_bytes", device.memory_bytes}});
    if (!device.node.empty())
      list.back().update({{"node", device.node}, {"used_bytes", device.used_bytes}, {"requests", device.requests}});
    if (arguments.json) continue;
    if (!device.node.empty()) {
      const std::string load = fmt::format("{} of {} used, {} requests", format_bytes(device.used_bytes),
                                           format_bytes(device.memory_bytes), device.requests);
      print(fmt::format("{:21} {:11} {}", device.node, device.name,
                        device.available ? load : "unavailable: " + device.reason));
      continue;
    }
    std::string state = device.available ? device.description : "unavailable: " + device.reason;
    if (device.memory_bytes > 0) state += ", " + format_bytes(device.memory_bytes);
    print(fmt::format("{:11} {}", device.name, state));
  }
  if (arguments.json) print_json({{"devices", list}});
  return 0;
}

}  // namespace jumar::cli
