#include "page.hpp"

#include <fstream>
#include <unordered_map>

#include <jumar/error.hpp>
#include <nlohmann/json.hpp>

#include "layout.hpp"

namespace jumar::cli {
namespace {

constexpr std::string_view kTemplate =
#include "page_template.inc"
    ;
constexpr std::string_view kPlaceholder = "%PLAN%";

std::vector<std::vector<int>> sources_of(const Json& tasks) {
  std::unordered_map<int, int> position;
  std::vector<std::vector<int>> sources;
  for (const Json& task : tasks) {
    position[task.at("id")] = static_cast<int>(sources.size());
    sources.emplace_back();
    for (const int id : task.at("reads")) sources.back().push_back(position.at(id));
  }
  return sources;
}

/// With no "<" left, nothing in a name can end the script element.
std::string script_text(const Json& plan) {
  std::string text;
  for (const char c : to_text(plan)) text += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  return text;
}

}  // namespace

void write_page(const std::string& path, Json plan) {
  for (Json& slice : plan.at("slices")) slice["panels"] = lay_out(sources_of(slice.at("tasks")));
  const size_t at = kTemplate.find(kPlaceholder);
  std::ofstream file(path);
  file << kTemplate.substr(0, at) << script_text(plan) << kTemplate.substr(at + kPlaceholder.size()) << std::flush;
  if (!file) throw Error(ErrorCode::InvalidArgument, "cannot write " + path);
}

}  // namespace jumar::cli
