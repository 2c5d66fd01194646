#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <jumar/tensor.hpp>

namespace jumar {

/// The size of an axis while a graph is compiled. Arithmetic keeps it symbolic, so that one plan serves all sizes.
class JUMAR_API Extent {
 public:
  struct State;

  Extent(int64_t value = 0);
  explicit Extent(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  /// The size in the request that is being compiled. A request with another size then compiles again.
  int64_t value() const;
  const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

JUMAR_API Extent operator+(const Extent& a, const Extent& b);
JUMAR_API Extent operator-(const Extent& a, const Extent& b);
JUMAR_API Extent operator*(const Extent& a, const Extent& b);
/// Rounds down.
JUMAR_API Extent operator/(const Extent& a, const Extent& b);

struct TensorType {
  DType dtype = DType::Undefined;  // Undefined for an input that the node omits
  std::vector<Extent> shape;
};

/// An operator of your own, which runs on the host. It takes precedence over a built-in one of the same name.
struct CustomOperator {
  std::string domain;
  std::string op_type;
  /// Gives the outputs' types. Leave it empty if their shapes depend on data; the graph is then sliced after the node.
  std::function<std::vector<TensorType>(std::span<const TensorType> inputs, const Attributes& attributes)> infer;
  /// With `infer`, it fills `outputs`; without, or for strings, it assigns them. The same inputs must give the same
  /// outputs, and several threads may call it at once. An exception fails the request.
  std::function<void(std::span<const Tensor> inputs, const Attributes& attributes, std::span<Tensor> outputs)> run;
  /// Lets models and processes share plans, so change it when `infer` or `run` changes. Without it, none is shared.
  std::string version;
};

/// The operators of a shared library that defines JUMAR_PLUGIN. The library stays loaded.
JUMAR_API std::vector<CustomOperator> load_plugin(const std::string& path);

}  // namespace jumar

/// A plugin's entry point: `JUMAR_PLUGIN(operators) { operators.push_back({...}); }`
#define JUMAR_PLUGIN(operators) \
  extern "C" JUMAR_API void jumar_plugin_operators(std::vector<::jumar::CustomOperator>& operators)
