#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <jumar/model.hpp>
#include <jumar/options.hpp>
#include <jumar/reports.hpp>
#include <jumar/request.hpp>

// Every call is thread-safe, and reports failure by throwing jumar::Error.

namespace jumar {

namespace actors {
class GraphPort;
class SessionPort;
}  // namespace actors

/// A graph in a session. Copies refer to the same graph, and follow it through Session::replace. Once it is removed or
/// its session has ended, calls fail with ErrorCode::NotFound.
class JUMAR_API GraphHandle {
 public:
  explicit GraphHandle(std::shared_ptr<actors::GraphPort> port) : port_(std::move(port)) {}

  const std::string& id() const;
  Model model() const;
  GraphOptions options() const;
  /// The names of the model's inputs and outputs, without those bound to variables.
  std::vector<std::string> inputs() const;
  std::vector<std::string> outputs() const;

  /// Runs one request, lending the calling thread to the session until it ends. Compiles what is missing.
  Outputs run(Inputs inputs, RunOptions options = {}) const;
  /// Starts a request and returns at once. It never throws: every error reaches the future or the callback.
  Request submit(Inputs inputs, RunOptions options = {}) const;
  Request submit(Inputs inputs, Callback callback, RunOptions options = {}) const;

  /// Compiles the first slice for `inputs`, whose tensors need no data, and runs nothing. Later slices are compiled too
  /// where slicing is off or the graph has gears. Of `into`, only which buffers are on a device counts.
  void build(const Inputs& inputs, const std::vector<Tensor>& into = {}) const;
  /// build() for each gear, or else for the declared shapes.
  void compile() const;
  /// Compiles if need be, and puts weights and kernels on the device, so that the first run is as fast as later ones.
  void load(const std::optional<Inputs>& inputs = {}, const std::vector<Tensor>& into = {}) const;

  GraphSummary summary() const;
  bool is_compiled() const { return summary().compiled; }
  bool needs_rebuild() const;
  GraphCounters counters() const;
  /// The plans compiled so far, as the JSON object of `jumar explain`.
  std::string explain() const;
  /// Runs `inputs`, and explains the slices that they went through, at their sizes.
  std::string explain(Inputs inputs) const;
  /// Of all the session's graphs, slowest first. Needs SessionOptions::profile.
  std::vector<TaskProfile> profile() const;

  const std::shared_ptr<actors::GraphPort>& port() const { return port_; }

 private:
  std::shared_ptr<actors::GraphPort> port_;
};

/// Devices, threads, graphs and variables. Two sessions share nothing.
class JUMAR_API Session {
 public:
  explicit Session(SessionOptions options = {});
  explicit Session(std::shared_ptr<actors::SessionPort> port) : port_(std::move(port)) {}
  Session(Session&&) noexcept = default;
  Session& operator=(Session&& other) noexcept;
  ~Session();

  /// Adds a graph. Adding the same model under the same id again adds an instance: room for more requests at once, on
  /// the same plans and weights. Another model under a live id is ErrorCode::AlreadyExists.
  GraphHandle add(const std::string& id, const Model& model, std::optional<GraphOptions> options = {});
  /// Model::from_file, on this session's threads. With a `cache_dir` it defers the weights. Any session may add the
  /// result.
  Model load(const std::string& path, LoadOptions options = {}) const;
  /// Loads and adds the ONNX file at `path`, with the path as its id.
  GraphHandle add(const std::string& path);
  /// Throws ErrorCode::NotFound for an unknown id.
  GraphHandle graph(const std::string& id) const;
  std::vector<std::string> graphs() const;
  /// Compiles and loads `model` for the inputs that the graph last served, then switches to it. Requests submitted
  /// before the switch finish on the old model, and counters restart. If the new one fails, this throws and the old one
  /// stays.
  void replace(const std::string& id, const Model& model, std::optional<GraphOptions> options = {});
  /// Refuses new requests, waits for those submitted, then unloads the graph with all its instances.
  void remove(const std::string& id);

  /// Both copy, and take their turn after the requests already submitted that use the variable. A tensor is kept on the
  /// device that it comes from, or else on the first.
  void set_variable(const std::string& name, const Value& value, State state = {});
  Value variable(const std::string& name, State state = {}) const;

  /// A new set of variables for RunOptions::state, which starts with copies of `values`.
  State create_state(const std::map<std::string, Value>& values = {});
  /// These three take their turn after the requests already submitted on the state. A copy shares each tensor with its
  /// original until one of them changes it. Resetting returns to the values that the state was created with.
  State copy_state(State original);
  void reset_state(State state);
  void drop_state(State state);

  /// Streams and events hold nothing while idle, so they need no destroying.
  HostStream create_stream();
  HostEvent create_event();
  /// For an aclrtStream or aclrtEvent of the calling thread's current CANN context, which must outlive the session.
  /// Requests on such a stream are in order with the host's own work there, both ways.
  HostStream wrap_stream(void* stream);
  HostEvent wrap_event(void* event);
  /// Both return at once. A wait holds `stream` back until the latest earlier record of `event` is reached.
  void record(HostStream stream, HostEvent event);
  void wait(HostStream stream, HostEvent event);
  void synchronize(HostStream stream);
  void synchronize(HostEvent event);
  /// An uninitialised tensor in host memory that the device copies from fastest. It may outlive the session.
  Tensor allocate(DType dtype, Dims shape, int device = 0);
  /// An uninitialised tensor in the device's own memory, for inputs and RunOptions::into. On an NPU it has no data().
  Tensor allocate_on_device(DType dtype, Dims shape, int device = 0);
  /// The same for device memory that the caller keeps alive, laid out as aclrtMalloc's is: aligned to 64 bytes, with 32
  /// spare bytes past the next multiple of 32.
  Tensor wrap_device_memory(DType dtype, Dims shape, void* address, int device = 0);

  /// Returns idle working memory and bindings to the system. Plans and weights stay.
  void trim();
  std::vector<DeviceStatus> devices() const;
  /// Cancels unfinished requests, waits for their callbacks and removes every graph. The destructor calls it.
  void finalize();

  const std::shared_ptr<actors::SessionPort>& port() const { return port_; }

 private:
  std::shared_ptr<actors::SessionPort> port_;
};

/// Where the bytes of a device tensor, or of any other, begin.
JUMAR_API void* address_of(const Tensor& tensor);
/// Between tensors of one type and shape, each on the host or a device. It blocks, and waits for no request or stream.
JUMAR_API void copy_tensor(const Tensor& from, const Tensor& to);

/// Every device that a session could ask for on this machine, with the reason where one is unavailable.
JUMAR_API std::vector<DeviceStatus> list_devices();

}  // namespace jumar
