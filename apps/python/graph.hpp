#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "bindings/stop_flag.hpp"
#include "session.hpp"
#include "state.hpp"
#include "values.hpp"

namespace jumar::python {

/// The Python arguments of one request.
struct Arguments {
  nb::handle output_names;        // None or empty for every output
  nb::handle feeds;               // a mapping from the names of inputs to values
  std::optional<double> timeout;  // seconds
  nb::handle into = nb::none();   // a mapping from the names of outputs to the arrays that they are written to
  int priority = 0;
  const OwnedState* state = nullptr;  // null for the default state
};

/// One request's inputs on their way in, and what is needed to bring its outputs back.
struct Call {
  Inputs inputs;
  RunOptions options;
  Loans loans;
  std::vector<size_t> wanted;       // empty for every output
  std::vector<nb::object> buffers;  // the caller's arrays, in the order of RunOptions::into
  int output_changes = 0;           // Graph::output_changes_ when the names were looked up
};

/// A graph in a session that Python owns. The GIL guards its members.
class Graph {
 public:
  /// Adds `model` to `owner`, which must outlive this object. `options` is the text of an options file.
  Graph(const OwnedSession& owner, const std::string& id, const Model& model, const nb::bytes& options);

  const OwnedSession& owner() const { return owner_; }
  const GraphHandle& handle() const { return handle_; }
  const Model& model() const { return model_; }
  const std::vector<std::string>& input_names() const { return input_names_; }
  const std::vector<std::string>& output_names() const { return output_names_; }
  bool has_variables() const { return has_variables_; }

  void add_instance(const Model& model) const;
  /// Without `options`, the graph keeps those that it has.
  void replace(const Model& model, const std::optional<nb::bytes>& options);

  Call prepare(const Arguments& arguments) const;
  nb::list results(const Call& call, const Outputs& outputs) const;
  /// Blocks until the request ends. Ctrl-C cancels it, and so does `stop`, which may be null.
  nb::list run(const Arguments& arguments, const bindings::StopFlag* stop) const;

 private:
  void read_interface();
  const ValueInfo& declaration_of(const std::string& input) const;

  const OwnedSession& owner_;
  GraphHandle handle_;
  Model model_;
  std::vector<std::string> input_names_;
  std::vector<std::string> output_names_;
  std::unordered_map<std::string, ValueInfo> declarations_;
  bool has_variables_ = false;
  /// Rises at the start and at the end of a replacement by a model with other outputs, so it is odd during one.
  int output_changes_ = 0;
};

/// None, and a time past any that a clock could hold, are no limit.
std::optional<std::chrono::nanoseconds> timeout_of(std::optional<double> seconds);

}  // namespace jumar::python
