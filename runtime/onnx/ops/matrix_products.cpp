#include <algorithm>
#include <cctype>
#include <cmath>

#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/idioms.hpp"

// MatMul, Gemm and Einsum.

namespace jumar::frontend {
namespace {

using namespace ops;

/// The product of the first two inputs, each transposed if asked.
Var product_of_inputs(Context& node, bool transpose_a, bool transpose_b) {
  const auto oriented = [](Var x, bool transposed) { return transposed ? swap_axes(x, 0, 1) : x; };
  return matmul(oriented(node.input(0), transpose_a), oriented(node.input(1), transpose_b));
}

Var matmul_operator(Context& node) { return product_of_inputs(node, false, false); }

/// Integers times a fraction become floats.
Var scaled(Var x, float factor) {
  if (factor == 1) return x;
  return is_float(x.dtype()) || factor == std::trunc(factor) ? x * factor : widened(x) * factor;
}

Var gemm(Context& node) {
  require(node.input(0).rank() == 2 && node.input(1).rank() == 2, "both matrices need rank 2");
  if (node.opset() < 7) node.ignore("broadcast");
  Var y = scaled(product_of_inputs(node, node.flag("transA"), node.flag("transB")), node.real("alpha", 1));
  const float beta = node.real("beta", 1);
  if (const Var c = node.optional_input(2); c && beta != 0) {
    expect_same_type(node.input(0), c);
    const Var bias = conform(scaled(c, beta), y.shape());
    y = y.dtype() == bias.dtype() ? y + bias : widened(y) + widened(bias);
  }
  return cast(y, node.input(0).dtype());
}

/// One character for each axis. The axes of an ellipsis get control characters, which count from its end.
using Labels = std::string;

struct Operand {
  Var value;
  Labels labels;
};

bool has_label(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

/// The labels of one term of the equation, whose ellipsis stands for `ellipsis_rank` axes.
Labels labels_of(const std::string& term, int ellipsis_rank) {
  const size_t dots = term.find("...");
  Labels labels = term;
  if (dots != std::string::npos) labels.erase(dots, 3);
  require(std::ranges::all_of(labels, [](unsigned char letter) { return std::isalpha(letter) != 0; }),
          "the term '{}' may hold only letters and one ellipsis", term);
  for (int axis = 1; dots != std::string::npos && axis <= ellipsis_rank; ++axis) {
    labels.insert(dots, 1, static_cast<char>(axis));
  }
  return labels;
}

/// The operand with its axes transposed into `order`.
Var arranged(const Operand& operand, const Labels& order) {
  Dims permutation;
  for (const char label : order) permutation.push_back(static_cast<int64_t>(operand.labels.find(label)));
  return transpose(operand.value, permutation);
}

/// Takes the diagonal wherever a label repeats.
Operand without_repeats(Operand operand) {
  auto& [x, labels] = operand;
  for (int first = 0; first < x.rank();) {
    const auto second = static_cast<int>(labels.rfind(labels[first]));
    if (second == first) {
      ++first;
      continue;
    }
    const Size size = x.builder->symbols().pin(x.dim(first));
    // With both axes joined into one, the diagonal is every (size + 1)th element.
    x = move_axis(with_size(x, second, size, "an operand"), second, first + 1);
    x = reshape(x, joined(joined(sizes_between(x, 0, first), {size * size}), sizes_between(x, first + 2, x.rank())));
    x = slice(x, first, 0, size, size.value() + 1);
    labels.erase(second, 1);
  }
  return operand;
}

/// Sums over the axes whose labels are not `needed`.
Operand summed_to(const Operand& operand, const Labels& needed) {
  Dims axes;
  Labels kept;
  for (int axis = 0; axis < operand.value.rank(); ++axis) {
    if (has_label(needed, operand.labels[axis])) {
      kept += operand.labels[axis];
    } else {
      axes.push_back(axis);
    }
  }
  return {reduce(ReduceOp::Sum, operand.value, axes, false), kept};
}

/// Multiplies two operands as one batch of matrices, and sums over every label that is not `needed`.
Operand contract(Operand a, Operand b, const Labels& needed) {
  a = summed_to(a, needed + b.labels);
  b = summed_to(b, needed + a.labels);
  Labels batch;
  Labels rows;
  Labels inner;
  Labels columns;
  for (const char label : a.labels) {
    if (!has_label(b.labels, label)) {
      rows += label;
    } else if (has_label(needed, label)) {
      batch += label;
    } else {
      inner += label;
    }
  }
  for (const char label : b.labels) {
    if (!has_label(a.labels, label)) columns += label;
  }
  const Var left = arranged(a, batch + rows + inner);
  const Var right = arranged(b, batch + inner + columns);
  const auto batch_end = static_cast<int>(batch.size());
  const auto rows_end = static_cast<int>(batch_end + rows.size());
  const auto inner_end = static_cast<int>(batch_end + inner.size());
  const Shape row_sizes = sizes_between(left, batch_end, rows_end);
  const Shape column_sizes = sizes_between(right, inner_end, right.rank());
  const Shape inner_sizes = broadcast_shapes(left.builder->symbols(), sizes_between(left, rows_end, left.rank()),
                                             sizes_between(right, batch_end, inner_end));
  const auto matrices = [&](Var x, const Shape& first, const Shape& second) {
    const Shape front = sizes_between(x, 0, batch_end);
    return reshape(broadcast_to(x, joined(joined(front, first), second)),
                   joined(front, {product(first), product(second)}));
  };
  const Var first = matrices(left, row_sizes, inner_sizes);
  const Var second = matrices(right, inner_sizes, column_sizes);
  const Var result = inner.empty() ? first * second : cast(matmul(first, second), left.dtype());
  return {reshape(result, joined(joined(sizes_between(result, 0, batch_end), row_sizes), column_sizes)),
          batch + rows + columns};
}

/// The ellipsis, then the letters that stand once, in order.
Labels implied_output(const Labels& all, int ellipsis_rank) {
  Labels output = labels_of("...", ellipsis_rank);
  for (char letter = 'A'; letter <= 'z'; ++letter) {
    if (std::ranges::count(all, letter) == 1) output += letter;
  }
  return output;
}

Var einsum(Context& node) {
  std::string equation = node.text("equation");
  std::erase(equation, ' ');
  const size_t arrow = std::min(equation.find("->"), equation.size());
  std::vector<Operand> operands;
  Labels all;
  int ellipsis_rank = 0;
  size_t start = 0;
  for (const Var x : node.inputs()) {
    require(start <= arrow, "the equation '{}' has too few terms", equation);
    const std::string term = equation.substr(start, std::min(equation.find(',', start), arrow) - start);
    start += term.size() + 1;
    const int spare = x.rank() - static_cast<int>(labels_of(term, 0).size());
    const Labels labels = labels_of(term, spare);
    require(labels.size() == x.rank(), "the term '{}' does not fit rank {}", term, x.rank());
    ellipsis_rank = std::max(ellipsis_rank, spare);
    all += labels;
    operands.push_back(without_repeats({x, labels}));
  }
  require(start > arrow, "the equation '{}' has too many terms", equation);
  const Labels output = arrow == equation.size() ? implied_output(all, ellipsis_rank)
                                                 : labels_of(equation.substr(arrow + 2), ellipsis_rank);
  for (const char label : output) {
    require(has_label(all, label) && std::ranges::count(output, label) == 1, "the output of '{}' is not valid",
            equation);
  }

  // What is still needed after each operand: the output, and the labels of the operands that follow.
  std::vector<Labels> needed(operands.size(), output);
  for (size_t i = operands.size() - 1; i > 0; --i) {
    needed[i - 1] = needed[i];
    for (const char label : operands[i].labels) {
      if (!has_label(needed[i], label)) needed[i - 1] += label;
    }
  }
  Operand result = operands[0];
  for (size_t i = 1; i < operands.size(); ++i) result = contract(result, operands[i], needed[i]);
  return arranged(summed_to(result, output), output);
}

}  // namespace

void add_matrix_products(Registry& registry) {
  registry.add("Einsum", 12, einsum, "Contracts its inputs from left to right.");
  registry.add("Gemm", 1, gemm);
  registry.add("MatMul", 1, matmul_operator);
}

}  // namespace jumar::frontend
