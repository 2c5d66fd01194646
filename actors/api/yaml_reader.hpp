#pragma once

#include <yaml-cpp/yaml.h>

#include <boost/pfr/core_name.hpp>
#include <charconv>

#include "messages/plan/reflect.hpp"

// Reads plain aggregates from YAML by their fields' names. Every mistake is reported with its line and column.

namespace jumar::yaml {

[[noreturn]] void fail_at(const YAML::Node& node, const std::string& message);
YAML::Node parse(std::string_view text);
std::string read_file(const std::string& path);
std::string scalar(const YAML::Node& node);
/// Calls `entry(key, key_node, value)` for each entry of a map, and refuses a key that stands twice.
void for_each_entry(const YAML::Node& map,
                    const std::function<void(const std::string&, const YAML::Node&, const YAML::Node&)>& entry);

/// Specialise it with `static void read(const YAML::Node&, T&)` for a type with a syntax of its own.
template <class T>
struct Syntax;
/// Specialise it as true for a type whose fields have no key.
template <class T>
constexpr bool kSkipped = reflect::kIs<T, std::function>;

template <class T>
void read(const YAML::Node& node, T& value);

/// False if T has no field `key`. It adds T's keys to `known`.
template <class T>
bool read_field(const std::string& key, const YAML::Node& node, T& value, std::string& known) {
  static constexpr auto kNames = boost::pfr::names_as_array<T>();
  bool found = false;
  boost::pfr::for_each_field(value, [&]<class Field>(Field& field, size_t index) {
    if constexpr (!kSkipped<Field>) {
      (known += known.empty() ? "" : ", ") += kNames[index];
      if (kNames[index] != key) return;
      read(node, field);
      found = true;
    }
  });
  return found;
}

/// Each key goes to the first of `values` that has such a field.
template <class... Structs>
void read_fields(const YAML::Node& map, Structs&... values) {
  for_each_entry(map, [&](const std::string& key, const YAML::Node& key_node, const YAML::Node& node) {
    std::string known;
    if (!(read_field(key, node, values, known) || ...)) {
      fail_at(key_node, "unknown key '" + key + "'; the keys here are " + known);
    }
  });
}

template <class T>
void read(const YAML::Node& node, T& value) {
  if constexpr (requires { Syntax<T>::read(node, value); }) {
    Syntax<T>::read(node, value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    value = scalar(node);
  } else if constexpr (std::is_same_v<T, bool>) {
    if (!YAML::convert<bool>::decode(node, value)) fail_at(node, "expected true or false");
  } else if constexpr (std::is_arithmetic_v<T>) {
    const std::string text = scalar(node);
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size()) {
      fail_at(node, "'" + text + (std::is_integral_v<T> ? "' is not a whole number in range" : "' is not a number"));
    }
  } else if constexpr (reflect::kIs<T, std::optional>) {
    read(node, value.emplace());
  } else if constexpr (reflect::kIs<T, std::vector>) {
    value.clear();
    if (!node.IsSequence()) return read(node, value.emplace_back());
    for (const YAML::Node& item : node) read(item, value.emplace_back());
  } else if constexpr (reflect::kIs<T, std::map>) {
    for_each_entry(node,
                   [&](const std::string& key, const YAML::Node&, const YAML::Node& item) { read(item, value[key]); });
  } else {
    read_fields(node, value);
  }
}

}  // namespace jumar::yaml
