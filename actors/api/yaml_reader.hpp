#pragma once

#include <yaml-cpp/yaml.h>

#include <boost/pfr/core_name.hpp>
#include <charconv>

#include "messages/plan/reflect.hpp"

// Reads plain aggregates from YAML by their fields' names. Every mistake is reported with its line and column.

namespace jumar::yaml {

[[noreturn]] void fail_at(const YAML::Node& node, const std::string& message);
/// One YAML document, or JSON.
YAML::Node parse(std::string_view text);
std::string read_file(const std::string& path);
std::string scalar(const YAML::Node& node);
/// A number of bytes, with or without a unit, such as 4096, 512MiB or 1.5 GB.
uint64_t byte_size(const YAML::Node& node);
/// ". Did you mean 'x'?" if one of `names` is close to the mistyped `word`, and otherwise nothing.
std::string suggestion(std::string_view word, std::span<const std::string> names);
[[noreturn]] void fail_unknown_key(const YAML::Node& key, std::span<const std::string> known);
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

/// Options with such names take units.
constexpr bool counts_bytes(std::string_view key) { return key.ends_with("_bytes") || key.ends_with("_memory"); }

/// Returns false if T has no field `key`. It adds T's keys to `known`.
template <class T>
bool read_field(const std::string& key, const YAML::Node& node, T& value, std::vector<std::string>& known) {
  static constexpr auto kNames = boost::pfr::names_as_array<T>();
  bool found = false;
  boost::pfr::for_each_field(value, [&]<class Field>(Field& field, size_t index) {
    if constexpr (!kSkipped<Field>) {
      known.emplace_back(kNames[index]);
      if (kNames[index] != key) return;
      found = true;
      if constexpr (std::is_same_v<Field, uint64_t>) {
        if (counts_bytes(key)) {
          field = byte_size(node);
          return;
        }
      }
      read(node, field);
    }
  });
  return found;
}

/// Each key goes to the first of `values` that has such a field.
template <class... Structs>
void read_fields(const YAML::Node& map, Structs&... values) {
  for_each_entry(map, [&](const std::string& key, const YAML::Node& key_node, const YAML::Node& node) {
    std::vector<std::string> known;
    const bool found = (read_field(key, node, values, known) || ...);
    if (!found) fail_unknown_key(key_node, known);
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
