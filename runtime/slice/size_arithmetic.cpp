#include "runtime/slice/size_arithmetic.hpp"

#include <algorithm>

namespace jumar {
namespace {

using Elements = std::vector<Size>;

/// For each element of `shape`, in order, `start` plus its coordinates times `strides`.
Dims offsets(const Dims& shape, const Dims& strides, int64_t start = 0) {
  Dims result = {start};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Dims next;
    for (const int64_t base : result) {
      for (int64_t i = 0; i < shape[axis]; ++i) next.push_back(base + i * strides[axis]);
    }
    result = std::move(next);
  }
  return result;
}

/// For each element of `to`, the element of `from` that broadcasts to it.
Dims broadcast_offsets(const Shape& from, const Shape& to) {
  Dims strides = evaluate(strides_of(from));
  for (size_t axis = 0; axis < from.size(); ++axis) strides[axis] *= from[axis] == 1 ? 0 : 1;
  return offsets(evaluate(to), strides);
}

Size is_positive(const Size& a) { return min(max(a, 0), 1); }
Size magnitude(const Size& a) { return max(a, -a); }

// Comparisons are arithmetic, not guards: each guard on an element would double the variants.
std::optional<Size> apply(BinaryOp op, const Size& a, const Size& b, bool boolean, Symbols& symbols) {
  switch (op) {
    case BinaryOp::Add: return a + b;
    case BinaryOp::Sub: return a - b;
    case BinaryOp::Mul: return a * b;
    case BinaryOp::Min: return min(a, b);
    case BinaryOp::Max: return max(a, b);
    case BinaryOp::Less: return a.lower_bound() >= b.upper_bound() ? 0 : is_positive(b - a);
    case BinaryOp::LessOrEqual: return 1 - is_positive(a - b);
    case BinaryOp::Equal:
      // Exporters test shapes for -1, which a request all but never brings.
      if (a == -1 || b == -1) return symbols.equal(a, b) ? 1 : 0;
      return 1 - is_positive(magnitude(a - b));
    case BinaryOp::And: return boolean ? std::optional(min(a, b)) : std::nullopt;
    case BinaryOp::Or: return boolean ? std::optional(max(a, b)) : std::nullopt;
    case BinaryOp::Mod: return symbols.equal(b, 0) ? std::nullopt : std::optional(floor_mod(a, b));
    case BinaryOp::Div:
    case BinaryOp::Fmod: {
      if (symbols.equal(b, 0)) return {};
      const Size quotient = symbols.less(a, 0) == symbols.less(b, 0) ? floor_div(a, b) : ceil_div(a, b);
      return op == BinaryOp::Div ? quotient : a - quotient * b;
    }
    default: return {};
  }
}

std::optional<Size> apply(UnaryOp op, const Size& a, bool boolean) {
  switch (op) {
    case UnaryOp::Neg: return -a;
    case UnaryOp::Abs: return magnitude(a);
    case UnaryOp::Relu: return max(a, 0);
    case UnaryOp::Not: return boolean ? std::optional(1 - a) : std::nullopt;
    default: return {};
  }
}

std::optional<Elements> elementwise(Var result, const std::vector<Elements>& operands) {
  std::vector<Dims> sources;
  for (size_t k = 0; k < operands.size(); ++k)
    sources.push_back(broadcast_offsets(result.operand(k).shape(), result.shape()));
  const bool boolean = result.operand(0).dtype() == DType::Bool;
  Elements elements;
  for (size_t i = 0; i < sources[0].size(); ++i) {
    auto at = [&](size_t k) -> const Size& { return operands[k][sources[k][i]]; };
    std::optional<Size> element;
    if (const auto* unary = result.made_by<Unary>()) {
      element = apply(unary->op, at(0), boolean);
    } else if (const auto* binary = result.made_by<Binary>()) {
      element = apply(binary->op, at(0), at(1), boolean, result.builder->symbols());
    } else if (result.made_by<Select>()) {
      element = at(0) * at(1) + (1 - at(0)) * at(2);
    } else {
      element = result.dtype() == DType::Bool ? is_positive(magnitude(at(0))) : at(0);
    }
    if (!element) return {};
    elements.push_back(std::move(*element));
  }
  return elements;
}

std::optional<Elements> viewed(Var result, const View& view, const Elements& source) {
  if (!std::ranges::all_of(view.start, &Size::is_constant)) return {};
  const Dims source_strides = evaluate(strides_of(result.operand(0).shape()));
  int64_t start = 0;
  for (size_t axis = 0; axis < view.start.size(); ++axis) start += view.start[axis].value() * source_strides[axis];
  Dims strides;
  for (int axis = 0; axis < result.rank(); ++axis) {
    strides.push_back(view.source[axis] < 0 ? 0 : source_strides[view.source[axis]] * view.step[axis]);
  }
  Elements elements;
  for (const int64_t offset : offsets(evaluate(result.shape()), strides, start)) elements.push_back(source.at(offset));
  return elements;
}

int64_t count_before(Var x, int axis) { return product(std::span(x.shape()).first(axis)).value(); }

Elements concatenated(Var result, int axis, const std::vector<Elements>& parts) {
  const int64_t rows = count_before(result, axis);
  Elements elements;
  for (int64_t row = 0; row < rows; ++row) {
    for (const Elements& part : parts) {
      const size_t width = part.size() / rows;
      elements.insert(elements.end(), part.begin() + row * width, part.begin() + (row + 1) * width);
    }
  }
  return elements;
}

std::optional<Elements> gathered(Var data, int axis, const Elements& source, const Elements& indices) {
  const int64_t size = data.dim(axis).value();
  const int64_t width = strides_of(data.shape())[axis].value();
  Elements elements;
  for (int64_t row = 0; row < count_before(data, axis); ++row) {
    for (const Size& index : indices) {
      if (!index.is_constant() || index.value() < -size || index.value() >= size) return {};
      const auto first = source.begin() + (row * size + (index.value() + size) % size) * width;
      elements.insert(elements.end(), first, first + width);
    }
  }
  return elements;
}

std::optional<Elements> reduced(Var result, ReduceOp op, const Elements& source) {
  constexpr BinaryOp kSteps[] = {BinaryOp::Add, BinaryOp::Mul, BinaryOp::Min, BinaryOp::Max};  // in ReduceOp's order
  if (op >= ReduceOp::ArgMin || source.empty()) return {};
  std::vector<std::optional<Size>> totals(result.type().elements().value());
  const Dims targets = broadcast_offsets(result.shape(), result.operand(0).shape());
  for (size_t i = 0; i < source.size(); ++i) {
    auto& total = totals[targets[i]];
    total =
        total ? apply(kSteps[static_cast<int>(op)], *total, source[i], false, result.builder->symbols()) : source[i];
  }
  Elements elements;
  for (const auto& total : totals) elements.push_back(*total);
  return elements;
}

}  // namespace

std::optional<Elements> compute_sizes(Var result, const std::vector<Elements>& operands) {
  if (const auto* sizes = result.made_by<Sizes>()) return sizes->values;
  if (const auto* iota = result.made_by<Iota>()) {
    Dims strides(result.rank());
    strides[iota->axis] = 1;
    return shape_of(offsets(evaluate(result.shape()), strides));
  }
  if (result.made_by<Reshape>() && result.operand(0).dtype() == result.dtype()) return operands[0];
  if (const auto* view = result.made_by<View>()) return viewed(result, *view, operands[0]);
  if (const auto* concat = result.made_by<Concat>()) return concatenated(result, concat->axis, operands);
  if (const auto* gather = result.made_by<Gather>())
    return gathered(result.operand(0), gather->axis, operands[0], operands[1]);
  if (const auto* reduce = result.made_by<Reduce>()) return reduced(result, reduce->op, operands[0]);
  if (result.made_by<Unary>() || result.made_by<Binary>() || result.made_by<Select>() || result.made_by<Cast>()) {
    return elementwise(result, operands);
  }
  return {};
}

}  // namespace jumar
