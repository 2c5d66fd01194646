#include "actors/api/yaml_reader.hpp"

#include <fmt/ranges.h>
#include <yaml-cpp/eventhandler.h>

#include <boost/algorithm/string.hpp>
#include <cmath>
#include <fstream>
#include <numeric>
#include <set>
#include <sstream>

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

/// Refuses any content in the documents after the first.
class OneDocument final : public YAML::EventHandler {
  using Mark = const YAML::Mark&;
  using Text = const std::string&;

  void check(Mark mark) const {
    if (documents_ > 1) fail_at(mark, "a second YAML document starts here; put all keys in one document");
  }

  void OnScalar(Mark mark, Text, YAML::anchor_t, Text) override { check(mark); }
  void OnSequenceStart(Mark mark, Text, YAML::anchor_t, YAML::EmitterStyle::value) override { check(mark); }
  void OnMapStart(Mark mark, Text, YAML::anchor_t, YAML::EmitterStyle::value) override { check(mark); }
  void OnDocumentStart(Mark) override { ++documents_; }
  void OnDocumentEnd() override {}
  void OnNull(Mark, YAML::anchor_t) override {}
  void OnAlias(Mark, YAML::anchor_t) override {}
  void OnSequenceEnd() override {}
  void OnMapEnd() override {}

  int documents_ = 0;
};

/// YAML::Load ignores all documents but the first. Empty ones, as after a closing "---", are harmless.
void refuse_extra_documents(const std::string& text) {
  // The count is bounded because yaml-cpp finds empty documents without end in some damaged texts.
  constexpr int kMaxDocuments = 64;
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  OneDocument handler;
  for (int i = 0; i < kMaxDocuments; ++i) {
    if (!parser.HandleNextDocument(handler)) return;
  }
}

/// The code of the escape \uXXXX with which `text` starts, or 0.
unsigned escaped_code(std::string_view text) {
  unsigned code = 0;
  if (text.size() < 6 || !text.starts_with("\\u")) return 0;
  const char* end = text.data() + 6;
  return std::from_chars(text.data() + 2, end, code, 16).ptr == end ? code : 0;
}

/// JSON is YAML but for its surrogates, which yaml-cpp refuses. A pair becomes YAML's escape for its character. A lone
/// one from DC80 to DCFF becomes the byte that it stands for in Python's spelling of a file name that is not UTF-8.
std::string without_surrogates(std::string_view json) {
  std::string yaml;
  while (!json.empty()) {
    const unsigned code = escaped_code(json);
    const unsigned next = code >= 0xD800 && code <= 0xDBFF ? escaped_code(json.substr(6)) : 0;
    if (next >= 0xDC00 && next <= 0xDFFF) {
      yaml += fmt::format("\\U{:08X}", 0x10000 + ((code - 0xD800) << 10) + (next - 0xDC00));
      json.remove_prefix(12);
    } else if (code >= 0xDC80 && code <= 0xDCFF) {
      yaml += static_cast<char>(code - 0xDC00);
      json.remove_prefix(6);
    } else {
      // An escaped backslash is copied whole, so that it starts no escape.
      const size_t length = json.starts_with("\\\\") ? 2 : 1;
      yaml += json.substr(0, length);
      json.remove_prefix(length);
    }
  }
  return yaml;
}

bool is_json_object(std::string_view text) {
  constexpr std::string_view kBlanksAndByteOrderMark = " \t\r\n\xEF\xBB\xBF";
  const size_t first = text.find_first_not_of(kBlanksAndByteOrderMark);
  return first != std::string_view::npos && text[first] == '{';
}

/// The start of the line at `mark`. Quoted with escapes, it shows a tab or an odd space that an editor hides.
std::string line_of(const std::string& text, const YAML::Mark& mark) {
  constexpr size_t kShownBytes = 60;
  std::istringstream lines(text);
  std::string line;
  for (int number = 0; number <= mark.line && lines; ++number) std::getline(lines, line);
  return line.substr(0, kShownBytes);
}

/// The bytes in a unit such as "kb" or "gib", or 0 if there is no such unit.
uint64_t bytes_in_unit(std::string_view unit) {
  if (unit.ends_with('b')) unit.remove_suffix(1);
  if (unit.empty()) return 1;
  const size_t prefix = std::string_view("kmgtpe").find(unit[0]);
  const bool binary = unit.substr(1) == "i";
  if (prefix == std::string_view::npos || (unit.size() > 1 && !binary)) return 0;
  uint64_t bytes = 1;
  for (size_t i = 0; i <= prefix; ++i) bytes *= binary ? 1024 : 1000;
  return bytes;
}

/// Levenshtein's distance: how many characters must be inserted, removed or replaced.
size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

void fail_at(const YAML::Node& node, const std::string& message) { fail_at(node.Mark(), message); }

YAML::Node parse(std::string_view text) {
  if (text.size() > kMaxBytes) fail(ErrorCode::LimitExceeded, "the YAML is longer than {} bytes", kMaxBytes);
  std::string yaml = is_json_object(text) ? without_surrogates(text) : std::string(text);
  // YAML also ends a line with a lone carriage return, but yaml-cpp does not. It reads UTF-16 too, which has zero
  // bytes.
  if (yaml.find_first_of(std::string_view("\n\0", 2)) == std::string::npos) std::ranges::replace(yaml, '\r', '\n');
  try {
    const YAML::Node root = YAML::Load(yaml);
    int64_t left = kMaxNodes;
    check_size(root, 0, left);
    refuse_extra_documents(yaml);
    return root;
  } catch (const YAML::Exception& error) {
    fail_at(error.mark,
            fmt::format("this is not valid YAML or JSON: {} in {:?}", error.msg, line_of(yaml, error.mark)));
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

uint64_t byte_size(const YAML::Node& node) {
  const std::string text = scalar(node);
  const char* end = text.data() + text.size();
  long double number = -1;  // It holds every 64-bit integer exactly.
  const char* after_number = std::from_chars(text.data(), end, number).ptr;
  const uint64_t unit = bytes_in_unit(boost::to_lower_copy(boost::trim_copy(std::string(after_number, end))));
  const long double bytes = std::round(number * unit);
  const bool splits_a_byte = unit == 1 && bytes != number;
  if (unit == 0 || splits_a_byte || !(number >= 0 && bytes <= UINT64_MAX)) {
    fail_at(node, "'" + text + "' is not a size in range, such as 4096, 512MiB or 1.5GB");
  }
  return static_cast<uint64_t>(bytes);
}

std::string suggestion(std::string_view word, std::span<const std::string> names) {
  constexpr size_t kLongestWord = 100;
  if (names.empty() || word.size() > kLongestWord) return "";
  const std::string lower = boost::to_lower_copy(std::string(word));
  const auto distance = [&](const std::string& name) { return edit_distance(lower, name); };
  const std::string& nearest = *std::ranges::min_element(names, {}, distance);
  const bool is_close = distance(nearest) <= std::max<size_t>(2, word.size() / 3);
  return is_close ? ". Did you mean '" + nearest + "'?" : "";
}

void fail_unknown_key(const YAML::Node& key, std::span<const std::string> known) {
  fail_at(key, fmt::format("unknown key '{}'; the keys here are {}{}", key.Scalar(), fmt::join(known, ", "),
                           suggestion(key.Scalar(), known)));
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
