#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <jumar/compile_options.hpp>
#include <jumar/engine.hpp>
#include <jumar/tensor.hpp>

// In an options file each field below, and each of CompileOptions, is a key of the same name.

namespace jumar {

/// Input shapes to compile for when the graph is added.
struct Gear {
  std::string label;
  std::map<std::string, Dims> shapes;  // by input; inputs whose shape the model fixes may be left out
};

/// State that stays on the device between requests. Requests neither bring `input` nor get `output`.
struct VariableBinding {
  std::string name;    // graphs that give the same name share the variable
  std::string input;   // the model's input that reads it; may be empty
  std::string output;  // the model's output that replaces it; may be empty
  /// Where `output` appends to `input`: the length along that axis to make room for at once. Past it, room doubles.
  int64_t capacity = 0;
};

struct GraphOptions {
  CompileOptions compile;
  std::vector<Gear> gears;
  std::vector<VariableBinding> variables;
  /// Off, the graph is compiled whole when it is added, and not slice by slice as runs reach them.
  bool slicing = true;
  /// Requests that each instance runs at once. Each holds its own working memory. Unless this is 1, one much
  /// shorter request may run beside them.
  int max_in_flight = 2;
  /// Submitted requests that may be unfinished at once. More end with ErrorCode::ResourceExhausted.
  int max_queued = 1024;
  /// Merges up to this many queued requests into one, where the model's rows are provably independent.
  int max_batch = 1;
  /// Compiled plans kept per slice, and the bytes of weights that those of a graph may add; 0 bytes is no limit.
  int max_variants = 10;
  uint64_t max_variant_bytes = 0;
};

enum class LogLevel { Debug, Info, Warning };

struct SessionOptions {
  /// "sim" or "cpu" for the host, "sim:910b2", "sim:310p3", "ascend", "ascend:N" or "ascend:all". An empty list means
  /// "sim". With `nodes`, it means that requests run only there.
  std::vector<std::string> devices;
  /// HOST:PORT of each `jumar node` whose devices to use.
  std::vector<std::string> nodes;
  /// "replicate" runs each request on one device. "pipeline" cuts each model into a stage per device, as also happens
  /// to one that fits no device.
  std::string distribute = "replicate";
  /// The folder with this process's certificate. Empty is $JUMAR_CREDENTIALS, or else ~/.config/jumar/credentials.
  std::string credentials;
  /// Threads that run actors and kernels, a blocked caller's among them. 0 follows CPU affinity and cgroup quota.
  int threads = 0;
  /// Bytes per device. 0 takes the device's own size.
  uint64_t device_memory = 0;
  /// Makes simulated devices check races and lifetimes, and vary the order of their streams by `seed`.
  bool strict = false;
  uint64_t seed = 0;
  /// Where plans and packed weights are kept between processes. Empty keeps none.
  std::string cache_dir;
  uint64_t max_cache_bytes = uint64_t{8} << 30;
  /// Writes a Perfetto trace of the devices' work to this file when the session ends.
  std::string trace;
  /// Measures each task's time, for GraphHandle::profile.
  bool profile = false;
  /// For graphs that are added without options.
  GraphOptions graph;
  /// The host's own engines and stream passes.
  Extensions extensions;
  /// Gets one line for each compilation, guard miss, eviction and fault. Any thread may call it, and it must not call
  /// the session.
  std::function<void(LogLevel, std::string_view)> log;
};

/// Sets the options that `text`, in YAML or JSON, names. A graph's options, and those under `compile`, may also stand
/// at the top level. An unknown option or a wrong value throws, with its line and column.
JUMAR_API void read_options(std::string_view text, SessionOptions& options);
JUMAR_API void read_options(std::string_view text, GraphOptions& options);
JUMAR_API void read_options_file(const std::string& path, SessionOptions& options);

}  // namespace jumar
