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
enum class Direction : uint8_t { Forward, Reverse, Both };

/// The positions of the inputs. Only DynamicQuantizeLSTM has the scales, each followed by its zero point.
enum Input : uint8_t { kX, kW, kR, kBiases, kLengths, kFirstHidden, kFirstCell, kPeepholes, kWScale, kRScale = 10 };

// The order of the gates in the weights. An LSTM's first three gates have peepholes, in the same order.
enum GruGate : uint8_t { kUpdateGate, kResetGate, kHiddenGate, kGruGates };
enum LstmGate : uint8_t { kInputGate, kOutputGate, kForgetGate, kCellGate, kLstmGates };

/// The order of one direction's activations, which the standard calls f, g and h. An RNN has only the first.
enum ActivationRole : uint8_t { kOfGates, kOfCandidate, kOfCellState };

int64_t gate_count(Cell cell) {
  if (cell == Cell::Lstm) return kLstmGates;
  return cell == Cell::Gru ? kGruGates : 1;
}

Direction direction_of(Context& node) {
  if (node.text("direction", "") == "foward") return Direction::Forward;  // as opset 1 of GRU spells it
  return static_cast<Direction>(node.choice("direction", {"forward", "reverse", "bidirectional"}));
}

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

std::vector<std::string> default_activations(Cell cell) {
  if (cell == Cell::Lstm) return {"Sigmoid", "Tanh", "Tanh"};
  if (cell == Cell::Gru) return {"Sigmoid", "Tanh"};
  return {"Tanh"};
}

/// The activations of every direction. Each takes the next alpha and the next beta only if it has a use for them.
std::vector<Activation> read_activations(Context& node, Cell cell, int64_t directions) {
  const std::vector<std::string> defaults = default_activations(cell);
  std::vector<std::string> names = node.texts("activations");
  for (int64_t i = 0; i < directions && !node.has("activations"); ++i) {
    names.insert(names.end(), defaults.begin(), defaults.end());
  }
  require(names.size() >= defaults.size() * directions, "{} activations are needed", defaults.size() * directions);
  names.resize(defaults.size() * directions);

  const std::vector<float> alphas = node.reals("activation_alpha");
  const std::vector<float> betas = node.reals("activation_beta");
  auto next_alpha = alphas.begin();
  auto next_beta = betas.begin();
  std::vector<Activation> activations;
  for (const std::string& name : names) {
    auto lower = [](unsigned char c) { return std::tolower(c); };
    const auto* kind = std::ranges::find_if(
        kActivations, [&](const ActivationKind& k) { return std::ranges::equal(k.name, name, {}, lower, lower); });
    require(kind != std::end(kActivations), "the activation '{}' is unknown", name);
    Activation activation{std::string(kind->name)};
    if (kind->parameters >= 1 && next_alpha != alphas.end()) activation.parameters["alpha"] = *next_alpha++;
    if (kind->parameters >= 2 && next_beta != betas.end()) activation.parameters["beta"] = *next_beta++;
    activations.push_back(std::move(activation));
  }
  return activations;
}

class Recurrence {
 public:
  Recurrence(Context& node, Cell cell, bool quantized)
      : node_(node),
        cell_(cell),
        quantized_(quantized),
        direction_(direction_of(node)),
        directions_(direction_ == Direction::Both ? 2 : 1),
        gates_(gate_count(cell)),
        batch_first_(node.opset() >= 14 && node.flag("layout")),
        linear_before_reset_(cell == Cell::Gru && node.flag("linear_before_reset")),
        input_forget_(cell == Cell::Lstm && node.flag("input_forget")),
        dtype_(working_type(node.input(kX))),
        x_(time_first(ops::cast(with_rank(node.input(kX), 3, "X"), dtype_))),
        hidden_(with_rank(node.input(kR), 3, "R").dim(quantized ? 1 : 2)),
        activations_(read_activations(node, cell, directions_)) {
    require(!node.has("hidden_size") || node.symbols().equal(hidden_, node.integer("hidden_size")),
            "hidden_size differs from R's");
    if (node.opset() < 7) node.ignore("output_sequence");
  }

  std::vector<Var> lower() {
    // For Y, and then for each last state, the part from each direction.
    std::vector<std::vector<Var>> parts(cell_ == Cell::Lstm ? 3 : 2);
    for (int64_t direction = 0; direction < directions_; ++direction) {
      const std::vector<Var> results = run(direction);
      if (node_.wants_output(0)) parts[0].push_back(ops::unsqueeze(results.back(), {1}));
      for (size_t i = 1; i < parts.size(); ++i) parts[i].push_back(ops::unsqueeze(results[i - 1], {0}));
    }
    std::vector<Var> outputs(parts.size());
    for (size_t i = 0; i < parts.size(); ++i) {
      if (!node_.wants_output(i)) continue;
      const Var y = ops::cast(ops::concat(parts[i], i == 0 ? 1 : 0), node_.input(kX).dtype());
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

  Weights weights(Input input, int64_t direction, const Size& depth, std::string_view what) const {
    const Var w = node_.input(input);
    if (!quantized_) return {ops::swap_axes(parameter(w, direction, {gates_ * hidden_, depth}, what), 0, 1)};
    auto of_direction = [&](size_t index) {
      require(node_.symbols().equal(node_.input(index).dim(0), directions_), "a scale or zero point lacks a direction");
      return element_at(node_.input(index), 0, direction);
    };
    const size_t scale = input == kW ? kWScale : kRScale;
    return {element_at(with_shape(w, {directions_, depth, gates_ * hidden_}, what), 0, direction), of_direction(scale),
            of_direction(scale + 1)};
  }

  Var project(Var x, std::span<const Var> w) const {
    return quantized_ ? dynamic_quantized_matmul(node_, x, w[0], w[1], w[2]) : ops::matmul(x, w[0]);
  }

  /// The columns of `x` that belong to `count` gates from `first` on.
  Var gate(Var x, int64_t first, int64_t count = 1) const {
    return ops::slice(x, -1, first * hidden_, count * hidden_);
  }

  Var activate(int64_t direction, ActivationRole role, Var x) const {
    if (role != kOfCellState && node_.has("clip")) x = clamp(x, -node_.real("clip"), node_.real("clip"));
    const int64_t per_direction = std::ssize(activations_) / directions_;
    return activations_[direction * per_direction + role](node_, x);
  }

  /// With `linear_before_reset`, `captured` is R and the hidden gate's recurrent bias. Without it, `captured` is R's
  /// part for the first two gates and its part for the hidden gate.
  Var gru_step(int64_t direction, Var h, Var x, std::span<const Var> captured) const {
    const Var recurrent = ops::matmul(h, captured[0]);
    const Var update = activate(direction, kOfGates, gate(x, kUpdateGate) + gate(recurrent, kUpdateGate));
    const Var reset = activate(direction, kOfGates, gate(x, kResetGate) + gate(recurrent, kResetGate));
    const Var remembered = linear_before_reset_ ? reset * (gate(recurrent, kHiddenGate) + captured[1])
                                                : ops::matmul(reset * h, captured[1]);
    return (1.0 - update) * activate(direction, kOfCandidate, gate(x, kHiddenGate) + remembered) + update * h;
  }

  /// Returns the next hidden state and the next cell state.
  std::vector<Var> lstm_step(int64_t direction, Var sums, Var cell, Var peepholes) const {
    const auto gate_value = [&](LstmGate which, Var state) {
      const Var peeped = peepholes ? gate(peepholes, which) * state : Var();
      return activate(direction, kOfGates, plus(gate(sums, which), peeped));
    };
    const Var input = gate_value(kInputGate, cell);
    const Var forget = input_forget_ ? 1.0 - input : gate_value(kForgetGate, cell);
    const Var next_cell = forget * cell + input * activate(direction, kOfCandidate, gate(sums, kCellGate));
    return {gate_value(kOutputGate, next_cell) * activate(direction, kOfCellState, next_cell), next_cell};
  }

  Var first_state(Input input, int64_t direction) const {
    const Shape shape = {x_.dim(1), hidden_};
    const Var given = parameter(time_first(node_.optional_input(input)), direction, shape, "a first state");
    return given ? given : ops::full(node_.builder(), dtype_, shape, 0);
  }

  /// The last states, then the hidden state of every step if Y is wanted.
  std::vector<Var> run(int64_t direction) const {
    Builder& builder = node_.builder();
    const Size steps = x_.dim(0);
    const Size batch = x_.dim(1);
    std::vector<Var> captured = weights(kR, direction, hidden_, "R");
    Var projected = project(x_, weights(kW, direction, x_.dim(2), "W"));

    // B holds W's bias for each gate, and then R's. Both are added before the loop, where that is possible.
    const Var biases = parameter(node_.optional_input(kBiases), direction, {2 * gates_ * hidden_}, "B");
    if (linear_before_reset_) {
      // The reset gate multiplies the hidden gate's recurrent bias, so that one is added in the loop.
      captured.push_back(biases ? gate(biases, kGruGates + kHiddenGate) : ops::scalar_like(x_, 0));
      if (biases) {
        const Var recurrent = resized(gate(biases, kGruGates, 2), 0, gates_ * hidden_);
        projected = projected + (gate(biases, 0, gates_) + recurrent);
      }
    } else {
      if (cell_ == Cell::Gru) captured = {gate(captured[0], kUpdateGate, 2), gate(captured[0], kHiddenGate)};
      if (biases) projected = projected + (gate(biases, 0, gates_) + gate(biases, gates_, gates_));
    }

    std::vector<Var> states = {first_state(kFirstHidden, direction)};
    Var peepholes;
    if (cell_ == Cell::Lstm) {
      states.push_back(first_state(kFirstCell, direction));
      peepholes = parameter(node_.optional_input(kPeepholes), direction, {3 * hidden_}, "P");
      if (peepholes) captured.push_back(peepholes);
    }
    std::vector<Var> scanned = {projected};
    if (const Var lengths = with_shape(node_.optional_input(kLengths), {batch}, "sequence_lens")) {
      scanned.push_back(ops::binary(BinaryOp::Less, ops::iota(builder, lengths.dtype(), {steps, 1, 1}),
                                    ops::unsqueeze(lengths, {1})));
    }

    auto step = [&](std::span<const Var> state, std::span<const Var> rows, std::span<const Var> outer) {
      std::vector<Var> next;
      if (cell_ == Cell::Gru) {
        next = {gru_step(direction, state[0], rows[0], outer)};
      } else if (cell_ == Cell::Lstm) {
        const Var sums = project(state[0], outer) + rows[0];
        next = lstm_step(direction, sums, state[1], peepholes ? outer.back() : Var());
      } else {
        next = {activate(direction, kOfGates, project(state[0], outer) + rows[0])};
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
    const bool reverse = direction == 1 || direction_ == Direction::Reverse;
    return ops::scan(states, scanned, captured, reverse, step);
  }

  Context& node_;
  Cell cell_;
  bool quantized_;
  Direction direction_;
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
