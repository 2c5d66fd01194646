#include <algorithm>
#include <fstream>
#include <map>

#include <fmt/format.h>
#include <jumar/self_test.hpp>
#include <jumar/session.hpp>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "console.hpp"
#include "settings.hpp"

namespace jumar::cli {
namespace {

bool is_bad(const CallCheck& check) { return check.outcome == "fails" || check.outcome == "disagrees"; }

/// It names no file, host or user, so that it can be sent to others as it is.
Json report_of(const std::vector<DeviceSelfTest>& tests) {
  std::map<std::string, std::string> descriptions;
  for (const DeviceStatus& device : list_devices()) descriptions[device.name] = device.description;
  Json report = {{"jumar", JUMAR_VERSION}, {"devices", Json::array()}};
  for (const DeviceSelfTest& test : tests) {
    Json checks = Json::array();
    for (const CallCheck& check : test.checks) {
      checks.push_back({{"call", check.call}, {"outcome", check.outcome}, {"detail", check.detail}});
    }
    const std::string& description = descriptions[test.device == "ascend" ? "ascend:0" : test.device];
    report["devices"].push_back(
        {{"name", test.device}, {"chip", test.chip}, {"description", description}, {"checks", checks}});
  }
  return report;
}

void print_summary(const DeviceSelfTest& test) {
  if (test.checks.empty()) return print(test.device + " computes on the host, so there is nothing to compare");
  const auto count = [&](std::string_view outcome) {
    return std::ranges::count(test.checks, outcome, &CallCheck::outcome);
  };
  print(fmt::format("{} ({}): {} agree with the host, {} disagree, {} fail, {} are not offered", test.device, test.chip,
                    count("agrees"), count("disagrees"), count("fails"), count("refused")));
  for (const CallCheck& check : test.checks) {
    if (is_bad(check)) print(fmt::format("  {} {}: {}", check.call, check.outcome, check.detail));
  }
}

}  // namespace

int self_test(const Arguments& arguments) {
  SessionOptions options = session_options(arguments.session);
  if (options.devices.empty()) options.devices = {"ascend:all"};
  const std::vector<DeviceSelfTest> tests = [&] {
    const Progress progress("comparing each kind of call with the host");
    return jumar::self_test(options);
  }();

  const Json report = report_of(tests);
  std::ofstream file(arguments.report_file);
  file << to_text(report) << '\n';
  file.close();
  if (!file) throw Error(ErrorCode::InvalidArgument, fmt::format("cannot write '{}'", arguments.report_file));
  if (arguments.json) {
    print_json(report);
  } else {
    for (const DeviceSelfTest& test : tests) print_summary(test);
    print("wrote " + arguments.report_file);
  }
  const auto has_bad_call = [](const DeviceSelfTest& test) { return std::ranges::any_of(test.checks, is_bad); };
  return std::ranges::any_of(tests, has_bad_call) ? 1 : 0;
}

}  // namespace jumar::cli
