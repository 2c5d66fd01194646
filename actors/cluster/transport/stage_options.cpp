#include "actors/cluster/transport/stage_options.hpp"

#include <boost/pfr/tuple_size.hpp>

namespace jumar::actors {
namespace {

// If one of these fails, add the new option to messages/schema/options.fbs and to the functions below.
static_assert(boost::pfr::tuple_size_v<NodeOptions> == 9);
static_assert(boost::pfr::tuple_size_v<CompileOptions> == 12);
static_assert(boost::pfr::tuple_size_v<GraphOptions> == 9);

// The two forms have the same names for their fields, so each of these copies in either direction.

void copy_node_options(const auto& from, auto& to) {
  to.engine = from.engine;
  to.fp32 = from.fp32;
  to.label = from.label;
  to.user_label = from.user_label;
  to.parallel_group = from.parallel_group;
  to.attached_stream = from.attached_stream;
  to.force_attach = from.force_attach;
  to.batch_label = from.batch_label;
  to.after = from.after;
}

/// It leaves out the two maps, which the schema holds as lists.
void copy_compile_options(const auto& from, auto& to) {
  to.precision = from.precision;
  to.fuse = from.fuse;
  to.exclude_engines = from.exclude_engines;
  to.host_fallback = from.host_fallback;
  to.host_shape_arithmetic = from.host_shape_arithmetic;
  to.streams = from.streams;
  to.cpu_overlap = from.cpu_overlap;
  to.collective_overlap = from.collective_overlap;
  to.notifies = from.notifies;
  to.batch_label = from.batch_label;
}

void copy_graph_options(const auto& from, auto& to) {
  to.max_in_flight = from.max_in_flight;
  to.max_batch = from.max_batch;
  to.max_variants = from.max_variants;
  to.max_variant_bytes = from.max_variant_bytes;
}

}  // namespace

fb::StageOptionsFields encode_options(const GraphOptions& options) {
  fb::StageOptionsFields fields;
  copy_graph_options(options, fields);
  fields.compile = std::make_unique<fb::CompileOptionsFields>();
  fb::CompileOptionsFields& compile = *fields.compile;
  copy_compile_options(options.compile, compile);
  for (const auto& [engine, streams] : options.compile.engine_streams) {
    compile.engine_streams.push_back({.engine = engine, .streams = streams});
  }
  for (const auto& [name, node] : options.compile.nodes) {
    compile.nodes.push_back({.node = name});
    copy_node_options(node, compile.nodes.back());
  }
  return fields;
}

GraphOptions decode_options(const fb::StageOptionsFields& fields) {
  GraphOptions options;
  copy_graph_options(fields, options);
  const fb::CompileOptionsFields& compile = *fields.compile;
  copy_compile_options(compile, options.compile);
  for (const fb::EngineStreamsFields& entry : compile.engine_streams) {
    options.compile.engine_streams[entry.engine] = entry.streams;
  }
  for (const fb::NodeOptionsFields& node : compile.nodes) copy_node_options(node, options.compile.nodes[node.node]);
  return options;
}

}  // namespace jumar::actors
