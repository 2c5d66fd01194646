#include "runtime/slice/contents.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "messages/plan/archive.hpp"
#include "messages/values/fail.hpp"
#include "messages/values/numeric.hpp"
#include "messages/values/polynomial.hpp"
#include "runtime/slice/size_arithmetic.hpp"

namespace jumar {
namespace {

// Past any of these limits, ending the slice is cheaper than following the values with algebra.
constexpr int64_t kMaxElements = 2 * kMaxRank;
constexpr int64_t kMaxWeight = 64;
constexpr int kMaxDepth = 64;
/// An input with more elements is taken for data, unless a node reads it directly as sizes.
constexpr int64_t kMaxSymbolsPerInput = 16;
constexpr int64_t kMaxDirectSymbols = 1024;
/// A float constant takes part in size arithmetic if it is a whole multiple of 1 / kFloatDenominator.
constexpr int64_t kFloatDenominator = 256;
constexpr int64_t kExactInFloat = int64_t{1} << 24;

bool is_whole(DType dtype) { return is_integer(dtype) || dtype == DType::Bool; }

bool is_small(Var x) {
  return !x.type().boxed() && (is_whole(x.dtype()) || x.dtype() == DType::F32 || x.dtype() == DType::F64) &&
         std::ranges::all_of(x.shape(), &Size::is_constant) && x.type().elements().value() <= kMaxElements;
}

std::vector<Size> integers_of(const Tensor& tensor) {
  std::vector<Size> values;
  for (int64_t i = 0; i < tensor.size(); ++i) values.emplace_back(tensor.integer_at(i));
  return values;
}

Tensor tensor_of(DType dtype, const Shape& shape, const Dims& values) {
  Tensor tensor = Tensor::zeros(dtype, evaluate(shape));
  for (size_t i = 0; i < values.size(); ++i) store_integer(dtype, tensor.data(), i, values[i]);
  return tensor;
}

Tensor constant_tensor(Var x) { return x.constant()->tensor().reshaped(evaluate(x.shape())); }

}  // namespace

void SliceContents::add_input(Var x, const Tensor& tensor, Signature::Input& signature) {
  if (tensor.has_data()) inputs_[x.id] = {&tensor, &signature};
}

void SliceContents::add_capture(Var x, Var outer, SliceContents& outer_contents) {
  captures_[x.id] = {outer, &outer_contents};
}

void SliceContents::begin_node(std::span<const Var> inputs) {
  reads_only_given_values_ =
      std::ranges::all_of(inputs, [&](Var x) { return !x || x.constant() || inputs_.contains(x.id); });
  reads_only_sizes_ = std::ranges::all_of(inputs, [](Var x) { return !x || x.constant() || x.made_by<Sizes>(); });
}

std::vector<Size> SliceContents::sizes(Var x) {
  if (x.type().boxed()) fail(ErrorCode::InvalidModel, "expected integers, got {}", x.type().describe());
  if (const auto capture = captures_.find(x.id); capture != captures_.end()) {
    return capture->second.contents->sizes(capture->second.outer);
  }
  if (!x.constant() && is_whole(x.dtype())) {
    const auto input = inputs_.find(x.id);
    const bool direct = input != inputs_.end() && input->second.tensor->size() <= kMaxDirectSymbols;
    if (Known elements = direct ? of_input(x, input->second) : known(x, 0)) return std::move(elements->numerators);
  }
  return integers_of(tensor(x));
}

Tensor SliceContents::tensor(Var x) {
  if (x.type().kind != ValueKind::Tensor)
    fail(ErrorCode::InvalidModel, "expected a tensor, got a {}", x.type().describe());
  Symbols& symbols = builder_.symbols();
  if (x.constant()) return constant_tensor(x);
  if (symbols.hint(x.type().bytes()) > kMaxDecidingBytes) {
    fail(ErrorCode::LimitExceeded, "a value that decides a shape is past the limit of {} bytes", kMaxDecidingBytes);
  }
  if (const auto capture = captures_.find(x.id); capture != captures_.end()) {
    return capture->second.contents->tensor(capture->second.outer);
  }
  if (const auto input = inputs_.find(x.id); input != inputs_.end()) {
    for (const Size& size : x.shape()) symbols.pin(size);
    const Tensor pinned = input->second.tensor->clone();
    input->second.signature->pinned = pinned;
    return pinned;
  }
  if (const Known elements = known(x, 0); elements && elements->denominator == 1) {
    Dims values;
    for (const Size& element : elements->numerators) values.push_back(symbols.pin(element));
    return tensor_of(x.dtype(), x.shape(), values);
  }
  const Node* node = x.producer();
  if (!reads_only_given_values_ || !node || node->body) throw NeedsData();
  // Lowerings ask only for their inputs and for a little arithmetic on them, so this recursion is short.
  Kernel kernel{node->op};
  std::vector<Value> operands;
  for (size_t i = 0; i < node->inputs.size(); ++i) {
    operands.emplace_back(tensor(x.operand(i)));
    kernel.inputs.push_back(x.operand(i).type());
  }
  for (const ValueId output : node->outputs) kernel.outputs.push_back(builder_.value(output).type);
  for (const Size& size : x.shape()) symbols.pin(size);
  if (!is_bound(kernel.op)) {
    for (size_t symbol = 0; symbol < symbols.hints().size(); ++symbol) symbols.pin(Size::symbol(symbol, false));
  }
  return builder_.context().evaluate(jumar::bind(kernel, symbols.hints()), operands)[x.id - node->outputs[0]].tensor;
}

Var SliceContents::collapse(Var x) {
  if (!reads_only_sizes_ || x.constant() || x.made_by<Sizes>() || !is_whole(x.dtype())) return x;
  Known elements = known(x, 0);
  if (!elements) return x;
  if (std::ranges::all_of(elements->numerators, &Size::is_constant)) {
    return builder_.constant(tensor_of(x.dtype(), x.shape(), evaluate(elements->numerators)));
  }
  return builder_.add(Sizes{std::move(elements->numerators)}, {}, x.type());
}

SliceContents::Known SliceContents::known(Var x, int depth) {
  if (!is_small(x) || depth > kMaxDepth) return {};
  if (const auto found = known_.find(x.id); found != known_.end()) return found->second;
  Known result;
  if (x.constant()) {
    result = of_constant(constant_tensor(x));
  } else if (const auto capture = captures_.find(x.id); capture != captures_.end()) {
    result = capture->second.contents->known(capture->second.outer, depth + 1);
  } else if (const auto input = inputs_.find(x.id); input != inputs_.end()) {
    if (is_whole(x.dtype()) && input->second.tensor->size() <= kMaxSymbolsPerInput) result = of_input(x, input->second);
  } else if (x.producer()) {
    try {
      result = within_type(of_node(x, depth), x.dtype());
    } catch (const Error&) {
      result.reset();  // the arithmetic overflows, where a kernel wraps
    }
  }
  known_[x.id] = result;
  return result;
}

SliceContents::Known SliceContents::of_constant(const Tensor& tensor) {
  bool all_whole = true;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    all_whole = all_whole && tensor.number_at(i) == static_cast<double>(tensor.integer_at(i));
  }
  if (all_whole) return Elements{integers_of(tensor)};
  if (tensor.size() != 1) return {};
  const double scaled = tensor.number_at(0) * kFloatDenominator;
  const bool is_exact = scaled == std::floor(scaled) && std::abs(scaled) < kExactInFloat;
  if (!is_exact) return {};
  return Elements{{static_cast<int64_t>(scaled)}, kFloatDenominator};
}

SliceContents::Known SliceContents::of_input(Var x, const Input& input) {
  if (x.dtype() == DType::U64) return {};  // it may not fit a Size
  Symbols& symbols = builder_.symbols();
  for (const Size& size : x.shape()) symbols.pin(size);
  std::vector<Size>& elements = input.signature->elements;
  for (auto i = static_cast<int64_t>(elements.size()); i < input.tensor->size(); ++i) {
    const std::string& name = input.signature->name;
    elements.push_back(symbols.add(x.rank() == 0 ? name : fmt::format("{}[{}]", name, i), input.tensor->integer_at(i),
                                   !is_signed(x.dtype())));
  }
  return Elements{elements};
}

SliceContents::Known SliceContents::of_node(Var x, int depth) {
  std::vector<std::vector<Size>> operands;
  Shape denominators;
  for (size_t i = 0; i < x.producer()->inputs.size(); ++i) {
    Known operand = known(x.operand(i), depth + 1);
    if (!operand) return {};
    operands.push_back(std::move(operand->numerators));
    denominators.push_back(operand->denominator);
  }
  Symbols& symbols = builder_.symbols();
  const auto* unary = x.made_by<Unary>();
  const auto* binary = x.made_by<Binary>();
  const Size denominator = product(denominators);
  const bool from_float = !operands.empty() && is_float(x.operand(0).dtype());

  const bool truncates = x.made_by<Cast>() && is_integer(x.dtype());
  const bool rounds_up = unary && unary->op == UnaryOp::Ceil;
  if (from_float && (truncates || rounds_up || (unary && unary->op == UnaryOp::Floor))) {
    for (Size& element : operands[0]) {
      const bool up = rounds_up || (truncates && denominator != 1 && symbols.less(element, 0));
      element = up ? ceil_div(element, denominator) : floor_div(element, denominator);
    }
    return Elements{operands[0]};
  }
  if (from_float && binary && binary->op == BinaryOp::Div) {
    if (denominator != 1 || operands[1].size() != 1 || !symbols.less(0, operands[1][0])) return {};
    return Elements{operands[0], operands[1][0]};
  }
  // A quotient has been rounded, so only a product with a constant fraction stays exact.
  const bool scales = binary && binary->op == BinaryOp::Mul && denominator == kFloatDenominator &&
                      x.operand(denominators[0] == 1 ? 1 : 0).constant();
  if (denominator != 1 && !scales && !x.made_by<Reshape>()) return {};
  const bool is_inexact_on_floats =
      binary && (binary->op == BinaryOp::Mod || binary->op == BinaryOp::Fmod || binary->op == BinaryOp::Pow);
  if (from_float && is_inexact_on_floats) return {};
  auto elements = compute_sizes(x, operands);
  return elements ? Known({std::move(*elements), denominator}) : std::nullopt;
}

SliceContents::Known SliceContents::within_type(Known elements, DType dtype) {
  if (!elements) return {};
  Symbols& symbols = builder_.symbols();
  const int bits = std::min(bits_of(dtype) - (is_signed(dtype) ? 1 : 0), 62);
  const int64_t limit = is_float(dtype) ? kExactInFloat : int64_t{1} << bits;
  for (const Size& element : elements->numerators) {
    symbols.hint(element);  // throws if it overflows
    if (weight_of(element) > kMaxWeight) return {};
    if (dtype == DType::I64 || (dtype == DType::Bool && symbols.hint(element) <= 1)) continue;
    if (!symbols.less(element, limit) || symbols.less(element, is_signed(dtype) ? -limit : 0)) return {};
  }
  return elements;
}

}  // namespace jumar
