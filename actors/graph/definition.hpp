#pragma once

#include <algorithm>
#include <map>
#include <mutex>

#include <jumar/model.hpp>
#include <jumar/options.hpp>
#include <jumar/request.hpp>

#include "runtime/slice/slice.hpp"

namespace jumar::actors {

/// Stands for an open size when a graph is compiled ahead. It is not 1, because a plan may be specialised for 1.
constexpr int64_t kGuessedSize = 64;

/// A model's first region, for one choice of which inputs requests bring.
struct Root {
  Region region;
  std::vector<int> inputs;  // for each input of the region, its index among the model's

  size_t position_of(int input) const { return std::ranges::lower_bound(inputs, input) - inputs.begin(); }
};

/// A model with its options, and how a caller's inputs and outputs map to the model's. Thread-safe.
class GraphDefinition {
 public:
  struct Variable {
    std::string name;
    int input = -1;  // an index among the model's inputs, or -1
    int output = -1;
    int64_t capacity = 0;
    bool may_grow = false;  // in place, since it is read and written and shares its output with no other variable
  };

  /// Throws for an option that does not fit the model.
  GraphDefinition(std::string id, Model model, GraphOptions options);

  const std::string& id() const { return id_; }
  const Model& model() const { return model_; }
  const GraphOptions& options() const { return options_; }
  const std::vector<Variable>& variables() const { return variables_; }
  /// The variable that an output of the model is bound to, or null if callers see that output.
  const Variable* variable_written_by(int output) const { return written_variables_[output]; }
  /// The model's inputs and outputs that callers see.
  const std::vector<int>& inputs() const { return inputs_; }
  const std::vector<int>& outputs() const { return outputs_; }
  /// Such a graph's requests take turns and are never retried, because all ranks must meet their collectives in one
  /// order.
  bool has_collectives() const { return has_collectives_; }
  bool orders_requests() const { return has_collectives_ || !variables_.empty(); }
  bool compiles_ahead() const { return !options_.slicing || !options_.gears.empty(); }
  bool same_model(const GraphDefinition& other) const;

  /// Checks `inputs`, and puts them in `values` in the order of the root that it returns, with gaps for variables.
  std::shared_ptr<const Root> arrange(Inputs inputs, bool need_data, std::vector<Value>& values) const;
  /// Throws unless `value` suits the model's input number `input`.
  void check(int input, const Value& value, bool need_data) const;
  /// The model's default for an input, if it has one.
  std::optional<Value> default_of(int input) const;

  /// An input without data. It has the shape that `gear` gives, or else the declared one with a guess for each open
  /// size.
  Value placeholder(int input, const Gear* gear = nullptr) const;
  /// The root for requests that leave out every input with a default, and its region with a gear's shapes fixed.
  const std::shared_ptr<const Root>& root() const { return usual_root_; }
  Region gear_region(const Gear& gear) const;

 private:
  int find_input(const std::string& name) const;
  bool is_variable(int input) const;
  std::vector<Value> in_model_order(Inputs inputs) const;
  std::shared_ptr<const Root> root_for(const std::vector<bool>& given) const;

  std::string id_;
  Model model_;
  GraphOptions options_;
  bool has_collectives_;
  std::vector<Variable> variables_;
  std::vector<const Variable*> written_variables_;
  std::vector<int> inputs_;
  std::vector<int> outputs_;
  std::vector<int> required_;  // those of inputs_ without a default
  std::map<std::string, int, std::less<>> input_numbers_;
  std::vector<bool> usually_given_;
  std::shared_ptr<const Root> usual_root_;
  mutable std::mutex mutex_;
  mutable std::map<std::vector<bool>, std::shared_ptr<const Root>> other_roots_;
};

/// Whether it is a default Value, which stands for an input or an output that is left out.
inline bool is_absent(const Value& value) {
  return value.kind == ValueKind::Tensor && value.tensor.dtype() == DType::Undefined;
}

/// The bytes of all tensors in `values`.
inline uint64_t bytes_of(std::span<const Value> values) {
  uint64_t bytes = 0;
  for (const Value& value : values) {
    bytes += value.kind == ValueKind::Tensor ? value.tensor.byte_size() : bytes_of(value.items);
  }
  return bytes;
}

/// A copy that shares no bytes with `value`. A tensor of more than `max_bytes` keeps only its type and shape. A tensor
/// that the host cannot read keeps only its type, its shape and its placement.
Value detach(const Value& value, size_t max_bytes = SIZE_MAX);

}  // namespace jumar::actors
