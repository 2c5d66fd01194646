#include <algorithm>
#include <cctype>

#include "runtime/onnx/ops/apply.hpp"
#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/idioms.hpp"
#include "runtime/onnx/ops/microsoft_quantized.hpp"

// RNN, GRU and LSTM. One matrix product projects the inputs of all steps, so that the loop holds only the recurrent
// product and the gates.

namespace jumar::frontend {
namespace {

enum class Cell : uint8_t { Rnn, Gru, Lstm };

struct ActivationKind {
  std::string_view name;
  int parameters;  // alpha, then beta
};
constexpr ActivationKind kActivations[] = {{"Relu", 0},        {"Tanh", 0},   {"Sigmoid", 0},   {"Softsign", 0},
                                           {"Softplus", 0},    {"Elu", 1},    {"LeakyRelu", 1}, {"ThresholdedRelu", 1},
                                           {"HardSigmoid", 2}, {"Affine", 2}, {"ScaledTanh", 2}};

struct Activation {
  std::string name;
  Attributes parameters;

  Var operator()(Context& node, Var x) const {
    auto parameter = [&](const char* key, float fallback) {
      return parameters.contains(key) ? std::get<float>(parameters.at(key)) : fallback;
    };
    if (name == "Affine") return x * parameter("alpha", 1) + parameter("beta", 0);
    if (name == "ScaledTanh") return ops::unary(UnaryOp::Tanh, x * parameter("beta", 1)) * parameter("alpha", 1);
    return apply(node, name, {x}, parameters);
  }
};

/// Those of every direction. Each takes the next alpha and the next beta only if it has a use for them.
std::vector<Activation> read_activations(Context& node, Cell cell, int64_t directions) {
  std::vector<std::string> defaults = {"Sigmoid", "Tanh", "Tanh"};
  defaults.resize(cell == Cell::Lstm ? 3 : 2);
  if (cell == Cell::Rnn) defaults = {"Tanh"};
  std::vector<std::string> names = node.texts("activations");
  for (int64_t i = 0; i < directions && !node.has("activations"); ++i) {
    names.insert(names.end(), defaults.begin(), defaults.end());
  }
  require(names.size() >= defaults.size() * directions, "{} activations are needed", defaults.size() * directions);
  names.resize(defaults.size() * directions);

  const std::vector<float> values[] = {node.reals("activation_alpha"), node.reals("activation_beta")};
  size_t taken[2] = {};
  std::vector<Activation> activations;
  for (const std::string& name : names) {
    auto lower = [](unsigned char c) { return std::tolower(c); };
    const auto* kind = std::ranges::find_if(
        kActivations, [&](const ActivationKind& k) { return std::ranges::equal(k.name, name, {}, lower, lower); });
    require(kind != std::end(kActivations), "the activation '{}' is unknown", name);
    activations.push_back({std::string(kind->name)});
    for (int i = 0; i < kind->parameters; ++i) {
      if (taken[i] < values[i].size()) activations.back().parameters[i == 0 ? "alpha" : "beta"] = values[i][taken[i]++];
    }
  }
  return activations;
}

class Recurrence {
 public:
  Recurrence(Context& node, Cell cell, bool quantized)
      : node_(node),
        cell_(cell),
        quantized_(quantized),
        direction_(node.choice("direction", {"forward", "reverse", "bidirectional", "foward"}) % 3),
        directions_(direction_ == 2 ? 2 : 1),
        gates_(cell == Cell::Lstm  ? 4
               : cell == Cell::Gru ? 3
                                   : 1),
        batch_first_(node.opset() >= 14 && node.flag("layout")),
        linear_before_reset_(cell == Cell::Gru && node.flag("linear_before_reset")),
        input_forget_(cell == Cell::Lstm && node.flag("input_forget")),
        dtype_(working_type(node.input(0))),
        x_(time_first(ops::cast(with_rank(node.input(0), 3, "X"), dtype_))),
        hidden_(with_rank(node.input(2), 3, "R").dim(quantized ? 1 : 2)),
        activations_(read_activations(node, cell, directions_)) {
    require(!node.has("hidden_size") || node.symbols().equal(hidden_, node.integer("hidden_size")),
            "hidden_size differs from R's");
    if (node.opset() < 7) node.ignore("output_sequence");
  }

  std::vector<Var> lower() {
    // Y, then each state.
    std::vector<std::vector<Var>> parts(cell_ == Cell::Lstm ? 3 : 2);
    for (int64_t direction = 0; direction < directions_; ++direction) {
      const std::vector<Var> results = run(direction);
      if (node_.wants_output(0)) parts[0].push_back(ops::unsqueeze(results.back(), {1}));
      for (size_t i = 1; i < parts.size(); ++i) parts[i].push_back(ops::unsqueeze(results[i - 1], {0}));
    }
    std::vector<Var> outputs(parts.size());
    for (size_t i = 0; i < parts.size(); ++i) {
      if (!node_.wants_output(i)) continue;
      const Var y = ops::cast(ops::concat(parts[i], i == 0 ? 1 : 0), node_.input(0).dtype());
      outputs[i] = batch_first_ ? ops::move_axis(y, -2, 0) : y;
    }
    return outputs;
  }

 private:
  /// A weight matrix [inputs, gates * hidden]; then, if it is quantised, its scale and zero point.
  using Weights = std::vector<Var>;

  Var time_first(Var x) const { return x && batch_first_ ? ops::swap_axes(x, 0, 1) : x; }

  /// One direction of an optional float input, or null.
  Var parameter(Var x, int64_t direction, Shape shape, std::string_view what) const {
    shape.insert(shape.begin(), directions_);
    return x ? ops::cast(element_at(with_shape(x, shape, what), 0, direction), dtype_) : x;
  }

  Weights weights(size_t input, int64_t direction, const Size& depth, std::string_view what) const {
    const Var w = node_.input(input);
    if (!quantized_) return {ops::swap_axes(parameter(w, direction, {gates_ * hidden_, depth}, what), 0, 1)};
    auto of_direction = [&](size_t index) {
      require(node_.symbols().equal(node_.input(index).dim(0), directions_), "a scale or zero point lacks a direction");
      return element_at(node_.input(index), 0, direction);
    };
    return {element_at(with_shape(w, {directions_, depth, gates_ * hidden_}, what), 0, direction),
            of_direction(6 + 2 * input), of_direction(7 + 2 * input)};
  }

  Var project(Var x, std::span<const Var> w) const {
    return quantized_ ? dynamic_quantized_matmul(node_, x, w[0], w[1], w[2]) : ops::matmul(x, w[0]);
  }

  Var gate(Var x, int64_t first, int64_t count = 1) const {
    return ops::slice(x, -1, first * hidden_, count * hidden_);
  }

  Var activate(int64_t direction, int64_t which, Var x, bool clipped = true) const {
    if (clipped && node_.has("clip")) {
      x = clamp(x, -node_.real("clip"), node_.real("clip"));
    }
    return activations_[direction * std::ssize(activations_) / directions_ + which](node_, x);
  }

  /// The gates are in the order update, reset, hidden. `captured` is R and the hidden gate's recurrent bias, or R's
  /// part for the first two gates and its part for the third.
  Var gru_step(int64_t direction, Var h, Var x, std::span<const Var> captured) const {
    const Var recurrent = ops::matmul(h, captured[0]);
    const Var update = activate(direction, 0, gate(x, 0) + gate(recurrent, 0));
    const Var reset = activate(direction, 0, gate(x, 1) + gate(recurrent, 1));
    const Var remembered =
        linear_before_reset_ ? reset * (gate(recurrent, 2) + captured[1]) : ops::matmul(reset * h, captured[1]);
    return (1.0 - update) * activate(direction, 1, gate(x, 2) + remembered) + update * h;
  }

  /// The gates are in the order input, output, forget, cell. So are the first three's peepholes.
  std::vector<Var> lstm_step(int64_t direction, Var sums, Var c, Var peepholes) const {
    auto open = [&](int64_t index, Var state) {
      return activate(direction, 0, plus(gate(sums, index), peepholes ? gate(peepholes, index) * state : Var()));
    };
    const Var input = open(0, c);
    const Var next = (input_forget_ ? 1.0 - input : open(2, c)) * c + input * activate(direction, 1, gate(sums, 3));
    return {open(1, next) * activate(direction, 2, next, false), next};
  }

  /// The last states, then the hidden state of every step if Y is wanted.
  std::vector<Var> run(int64_t direction) const {
    Builder& builder = node_.builder();
    const Size steps = x_.dim(0);
    const Size batch = x_.dim(1);
    std::vector<Var> captured = weights(2, direction, hidden_, "R");
    Var projected = project(x_, weights(1, direction, x_.dim(2), "W"));

    const Var biases = parameter(node_.optional_input(3), direction, {2 * gates_ * hidden_}, "B");
    if (linear_before_reset_) {
      captured.push_back(biases ? gate(biases, 5) : ops::scalar_like(x_, 0));
      if (biases) projected = projected + (gate(biases, 0, 3) + resized(gate(biases, 3, 2), 0, 3 * hidden_));
    } else {
      if (cell_ == Cell::Gru) captured = {gate(captured[0], 0, 2), gate(captured[0], 2)};
      if (biases) projected = projected + (gate(biases, 0, gates_) + gate(biases, gates_, gates_));
    }
    const Var peepholes =
        cell_ == Cell::Lstm ? parameter(node_.optional_input(7), direction, {3 * hidden_}, "P") : Var();
    if (peepholes) captured.push_back(peepholes);

    std::vector<Var> states;
    for (size_t input = 5; input < (cell_ == Cell::Lstm ? 7 : 6); ++input) {
      const Var given =
          parameter(time_first(node_.optional_input(input)), direction, {batch, hidden_}, "a first state");
      states.push_back(given ? given : ops::full(builder, dtype_, {batch, hidden_}, 0));
    }
    std::vector<Var> scanned = {projected};
    if (const Var lengths = with_shape(node_.optional_input(4), {batch}, "sequence_lens")) {
      scanned.push_back(ops::binary(BinaryOp::Less, ops::iota(builder, lengths.dtype(), {steps, 1, 1}),
                                    ops::unsqueeze(lengths, {1})));
    }

    auto step = [&](std::span<const Var> state, std::span<const Var> rows, std::span<const Var> outer) {
      std::vector<Var> next;
      if (cell_ == Cell::Gru) {
        next = {gru_step(direction, state[0], rows[0], outer)};
      } else if (const Var sums = project(state[0], outer) + rows[0]; cell_ == Cell::Lstm) {
        next = lstm_step(direction, sums, state[1], peepholes ? outer.back() : Var());
      } else {
        next = {activate(direction, 0, sums)};
      }
      // Past the end of its sequence, a row keeps its state and gives zeros.
      auto if_running = [&](Var value, Var otherwise) {
        return rows.size() > 1 ? ops::select(rows[1], value, otherwise) : value;
      };
      const Var y = if_running(next[0], ops::scalar_like(next[0], 0));
      for (size_t i = 0; i < next.size(); ++i) next[i] = if_running(next[i], state[i]);
      if (node_.wants_output(0)) next.push_back(y);
      return next;
    };
    return ops::scan(states, scanned, captured, direction == 1 || direction_ == 1, step);
  }

  Context& node_;
  Cell cell_;
  bool quantized_;
  int direction_;  // forward, reverse or both; opset 1 of GRU misspells the first
  int64_t directions_;
  int64_t gates_;
  bool batch_first_;
  bool linear_before_reset_;
  bool input_forget_;
  DType dtype_;
  Var x_;  // [steps, batch, inputs]
  Size hidden_;
  std::vector<Activation> activations_;
};

template <Cell kCell, bool kQuantized = false>
std::vector<Var> recurrence(Context& node) {
  return Recurrence(node, kCell, kQuantized).lower();
}

}  // namespace

void add_recurrences(Registry& registry) {
  constexpr std::string_view kNote =
      "A row whose `sequence_lens` is 0 keeps its first state; ONNX Runtime gives zeros.";
  registry.add("RNN", 1, recurrence<Cell::Rnn>, kNote);
  registry.add("GRU", 1, recurrence<Cell::Gru>, kNote);
  registry.add("LSTM", 1, recurrence<Cell::Lstm>, kNote);
  registry.add("com.microsoft.DynamicQuantizeLSTM", 1, recurrence<Cell::Lstm, true>);
}

}  // namespace jumar::frontend
