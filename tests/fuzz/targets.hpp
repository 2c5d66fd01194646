#pragma once

#include <map>
#include <string>
#include <vector>

namespace jumar::fuzz {

struct Target {
  /// Whether the parser took `bytes`. It may refuse them with any Error but Internal, which it lets through.
  bool (*parse)(const std::string& bytes);
  /// Valid inputs, from the project's own files.
  std::vector<std::string> (*seeds)();
};

const std::map<std::string, Target>& targets();

}  // namespace jumar::fuzz
