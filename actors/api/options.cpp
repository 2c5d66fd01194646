#include "actors/api/options.hpp"

#include "actors/api/yaml_reader.hpp"

namespace jumar {

template <>
constexpr bool yaml::kSkipped<Extensions> = true;

template <>
struct yaml::Syntax<GraphOptions> {
  static void read(const YAML::Node& node, GraphOptions& options) { read_fields(node, options, options.compile); }
};

void actors::read_options(const YAML::Node& node, GraphOptions& options) { yaml::read(node, options); }

void actors::read_options(const YAML::Node& node, SessionOptions& options) {
  // Two options are called `nodes`: a cluster's are a list, and a model's a map.
  if (node.IsMap() && node["nodes"] && node["nodes"].IsMap()) {
    return yaml::read_fields(node, options.graph.compile, options.graph, options);
  }
  yaml::read_fields(node, options, options.graph, options.graph.compile);
}

void read_options(std::string_view text, SessionOptions& options) { actors::read_options(yaml::parse(text), options); }
void read_options(std::string_view text, GraphOptions& options) { actors::read_options(yaml::parse(text), options); }

void read_options_file(const std::string& path, SessionOptions& options) {
  try {
    read_options(yaml::read_file(path), options);
  } catch (const Error& error) {
    throw error.within(path);
  }
}

}  // namespace jumar
