#include "actors/api/yaml_reader.hpp"

#include <fstream>
#include <set>

namespace jumar::yaml {
namespace {

constexpr size_t kMaxBytes = size_t{4} << 20;
constexpr int64_t kMaxNodes = 1 << 21;
constexpr int kMaxDepth = 64;

[[noreturn]] void fail_at(const YAML::Mark& mark, const std::string& message) {
  fail(ErrorCode::InvalidArgument, "line {}, column {}: {}", std::max(mark.line, 0) + 1, std::max(mark.column, 0) + 1,
       message);
}

/// Aliases can make a short text stand for a huge or endless tree.
void check_size(const YAML::Node& node, int depth, int64_t& left) {
  left -= 1 + (node.IsScalar() ? std::ssize(node.Scalar()) / 64 : 0);
  if (left < 0 || depth > kMaxDepth) fail(ErrorCode::LimitExceeded, "the YAML is too large or too deeply nested");
  for (const auto& child : node) check_size(node.IsMap() ? child.second : child, depth + 1, left);
}

}  // namespace

void fail_at(const YAML::Node& node, const std::string& message) { fail_at(node.Mark(), message); }

YAML::Node parse(std::string_view text) {
  if (text.size() > kMaxBytes) fail(ErrorCode::LimitExceeded, "the YAML is longer than {} bytes", kMaxBytes);
  try {
    const YAML::Node root = YAML::Load(std::string(text));
    int64_t left = kMaxNodes;
    check_size(root, 0, left);
    return root;
  } catch (const YAML::Exception& error) {
    fail_at(error.mark, error.msg);
  }
}

std::string read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  for (std::array<char, 4096> chunk; file && text.size() <= kMaxBytes;) {
    text.append(chunk.data(), file.read(chunk.data(), chunk.size()).gcount());
  }
  if (!file && !file.eof()) fail(ErrorCode::NotFound, "cannot read the file");
  return text;
}

std::string scalar(const YAML::Node& node) {
  if (!node.IsScalar()) fail_at(node, "expected one word, number or string");
  return node.Scalar();
}

void for_each_entry(const YAML::Node& map,
                    const std::function<void(const std::string&, const YAML::Node&, const YAML::Node&)>& entry) {
  if (map.IsNull()) return;
  if (!map.IsMap()) fail_at(map, "expected keys and values");
  std::set<std::string> seen;
  for (const auto& pair : map) {
    const std::string key = scalar(pair.first);
    if (!seen.insert(key).second) fail_at(pair.first, "the key '" + key + "' stands twice");
    entry(key, pair.first, pair.second);
  }
}

}  // namespace jumar::yaml
