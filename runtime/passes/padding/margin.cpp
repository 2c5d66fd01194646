#include "runtime/passes/padding/margin.hpp"

#include <cmath>
#include <set>

#include "runtime/passes/padding/demand.hpp"
#include "runtime/passes/tune/passes.hpp"

// Most masks add the lowest float to a padded key's score, which no score outweighs. Others add -10,000. That hides a
// key only if the scores are small, which the weights can prove where queries and keys are projections of a
// normalisation.

namespace jumar::padding {
namespace {

using tuning::work_of;

/// exp(-x) is zero in F32 from here on.
constexpr double kUnderflow = 104;
/// Covers the rounding of the bound itself, and of products in BF16.
constexpr double kRoundingAllowance = 1.05;

/// Whether a constant beyond any score goes into `mask`. This only chooses the margin: each run tests the mask itself.
bool has_huge_penalty(const Graph& graph, ValueId mask) {
  std::vector<ValueId> pending = {mask};
  std::set<ValueId> seen;
  while (!pending.empty()) {
    const Var x = Var::of(graph, pending.back());
    pending.pop_back();
    if (!seen.insert(x.id).second) continue;
    if (x.constant() && std::abs(ops::uniform_value(x).value_or(0)) > kBeyondAnyScore) return true;
    if (x.producer()) pending.insert(pending.end(), x.producer()->inputs.begin(), x.producer()->inputs.end());
  }
  return false;
}

/// Looks through the views that made `x`, as long as each run of `width` elements stays whole.
Var source_of_rows(Var x, int64_t width) {
  const auto is_whole = [&](const Size& size) { return size.is_constant() && size.value() % width == 0; };
  while (x.made_by<View>() || x.made_by<Reshape>()) {
    const Var source = x.operand(0);
    if (source.dtype() != x.dtype()) break;
    if (const View* view = x.made_by<View>()) {
      const bool walks_last_axis = x.rank() > 0 && source.rank() > 0 && view->source.back() == source.rank() - 1;
      if (!walks_last_axis || view->step.back() != 1) break;
      if (!is_whole(view->start.back()) || !is_whole(x.dim(-1)) || !is_whole(source.dim(-1))) break;
    }
    x = source;
  }
  return x;
}

/// Each of a batch of matrices times its own transpose.
Tensor gram_matrices(const Tensor& matrices, const PassContext& context) {
  const int64_t count = matrices.shape()[0];
  const int64_t rows = matrices.shape()[1];
  const int64_t depth = matrices.shape()[2];
  const StridedMatMul work{depth, {0, {rows * depth, depth, 1}}, {0, {rows * depth, 1, depth}}};
  const Type operand{DType::F32, shape_of(matrices.shape())};
  const Kernel kernel{
      Tuned{std::make_shared<const TunedKernel>(work)}, {operand, operand}, {{DType::F32, {count, rows, rows}}}};
  return context.evaluate(kernel, std::vector<Value>{matrices, matrices})[0].tensor;
}

double length_of(std::span<const float> vector) {
  double squares = 0;
  for (const double element : vector) squares += element * element;
  return std::sqrt(squares);
}

/// What a projection does to a normalised row: (row * scale + shift) * weights + bias.
struct Projection {
  std::span<const float> scale;
  std::span<const float> shift;  // may be empty
  Tensor weights;                // [depth, columns]
  std::span<const float> bias;   // may be empty
};

/// A bound on the length of each head of the result, where a head is `width` columns.
double longest_head(const Projection& projection, int64_t width, const PassContext& context) {
  const int64_t depth = projection.weights.shape()[0];
  const int64_t columns = projection.weights.shape()[1];
  const std::span<const float> weights = projection.weights.values<const float>();
  const Tensor scaled(DType::F32, {columns / width, width, depth});
  const std::span<float> transposed = scaled.values<float>();
  std::vector<float> offsets(projection.bias.begin(), projection.bias.end());
  offsets.resize(columns);
  // A band of rows fills one cache line of each transposed column.
  constexpr int64_t kBandRows = 16;
  for (int64_t first = 0; first < depth; first += kBandRows) {
    const int64_t end = std::min(first + kBandRows, depth);
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = first; row < end; ++row) {
        transposed[column * depth + row] = weights[row * columns + column] * projection.scale[row];
      }
    }
  }
  for (size_t row = 0; row < projection.shift.size(); ++row) {
    const float shift = projection.shift[row];
    for (int64_t column = 0; column < columns; ++column) offsets[column] += weights[row * columns + column] * shift;
  }
  // A normalised row is no longer than sqrt(depth), and a head's matrix M stretches it by at most its largest singular
  // value. The fourth power of that is at most the Frobenius norm of (M M')^2.
  const Tensor powers = gram_matrices(gram_matrices(scaled, context), context);
  double longest = 0;
  for (int64_t head = 0; head < columns / width; ++head) {
    const double fourth_power = length_of(powers.values<const float>().subspan(head * width * width, width * width));
    const double offset = length_of(std::span(offsets).subspan(head * width, width));
    const double length = std::sqrt(depth) * std::pow(fourth_power, 0.25) + offset;
    if (!std::isfinite(length)) return INFINITY;
    longest = std::max(longest, length);
  }
  return longest;
}

bool is_float_constant(Var x) { return x.constant() && x.dtype() == DType::F32; }

/// A bound on the length of each head of a Tuned matmul's result. It is infinite where none is known.
double longest_head(Var product, int64_t width, const PassContext& context) {
  const auto* work = work_of<PackedConv>(product.producer());
  if (!work || !work->kernel.empty() || work->arithmetic == Arithmetic::Int8) return INFINITY;
  if (work->tail.residual || work->tail.activation != Activation{}) return INFINITY;
  const Size& depth = product.operand(0).dim(-1);
  const Var normalized = source_of_rows(product.operand(0), depth.value());
  const auto* normalize = normalized.made_by<Normalize>();
  const Var packed = product.operand(1);
  if (!normalize || !(normalize->epsilon > 0) || normalized.dim(-1) != depth) return INFINITY;
  if (!work_of<PackWeights>(packed.producer())) return INFINITY;

  // The scale, the shift and the bias. Those that are absent stay empty.
  std::vector<Var> rows = {normalized.operand(1), Var(), work->tail.bias ? product.operand(2) : Var()};
  if (normalized.producer()->inputs.size() > 2) rows[1] = normalized.operand(2);
  std::vector<Tensor> held;
  for (const Var row : rows) {
    if (row && !is_float_constant(row)) return INFINITY;
    held.push_back(row ? row.constant()->tensor() : Tensor(DType::F32, {0}));
  }
  std::span<const float> bias = held[2].values<const float>();
  double longest = 0;
  for (size_t part = 0; part < packed.producer()->inputs.size(); ++part) {
    const Var weights = packed.operand(part);
    const int64_t columns = weights.dim(1).value();
    if (!is_float_constant(weights) || columns % width != 0) return INFINITY;
    const Tensor matrix = weights.constant()->tensor().reshaped(evaluate(weights.shape()));
    const Projection projection{held[0].values<const float>(), held[1].values<const float>(), matrix,
                                bias.first(bias.empty() ? 0 : columns)};
    longest = std::max(longest, longest_head(projection, width, context));
    bias = bias.subspan(projection.bias.size());
  }
  return longest;
}

}  // namespace

std::optional<double> hiding_margin(const Graph& graph, const Node& attention, const PassContext& context) {
  if (has_huge_penalty(graph, attention.inputs[kMaskInput])) return kBeyondAnyScore;
  const Size& depth = graph.type(attention.inputs[0]).shape.back();
  if (!depth.is_constant() || depth == 0) return std::nullopt;
  const Var queries = source_of_rows(Var::of(graph, attention.inputs[0]), depth.value());
  const Var keys = source_of_rows(Var::of(graph, attention.inputs[1]), depth.value());
  const double longest_query = longest_head(queries, depth.value(), context);
  const double longest_key = keys.id == queries.id ? longest_query : longest_head(keys, depth.value(), context);
  const double largest_score = std::abs(attention.as<Attention>()->scale) * longest_query * longest_key;
  // The hidden key may have the largest score, and every other key the smallest.
  const double margin = 2 * largest_score * kRoundingAllowance + kUnderflow;
  return margin < kBeyondAnyScore ? std::optional(margin) : std::nullopt;
}

}  // namespace jumar::padding
