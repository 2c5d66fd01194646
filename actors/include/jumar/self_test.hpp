#pragma once

#include <string>
#include <vector>

#include <jumar/options.hpp>

namespace jumar {

/// How one kind of call into a device's runtime compares with the host, on small data.
struct CallCheck {
  std::string call;  // such as "aclnnAdd(float32)"
  /// "agrees"; "refused" if the runtime does not offer the call; "fails" if it does not run; or "disagrees" if its
  /// values are wrong. Jumar makes no call that fails or disagrees.
  std::string outcome;
  std::string detail;
};

struct DeviceSelfTest {
  std::string device;
  std::string chip;  // empty for the host
  /// It is empty for a device that computes on the host.
  std::vector<CallCheck> checks;
};

/// Opens each of `options.devices`, and checks every kind of call that Jumar makes on it. The verdicts replace those
/// that were kept from earlier runs. Throws if a device cannot be opened.
JUMAR_API std::vector<DeviceSelfTest> self_test(const SessionOptions& options);

}  // namespace jumar
