#include "actors/graph/guesses.hpp"

#include "actors/graph/definition.hpp"
#include "hal/device/device_tensor.hpp"
#include "messages/values/numeric.hpp"
#include "runtime/ir/outline.hpp"

namespace jumar::actors {
namespace {

/// The guesses for a size that depends on data. A plan is never specialised for any size but 0 and 1.
constexpr std::array<int64_t, 3> kSizes = {kGuessedSize, 1, 0};
/// The guesses for a tensor's contents, which matter only where they decide a shape. kDistinct gives each input a
/// number of its own.
constexpr int64_t kDistinct = -1;
constexpr std::array<int64_t, 4> kContents = {2, kDistinct, 1, 0};
/// Of the Bool inputs with one element, which may decide branches and loops, this many are tried in every combination.
constexpr size_t kMaxFlags = 4;

bool is_flag(const Tensor& tensor) { return tensor.dtype() == DType::Bool && tensor.size() == 1 && tensor.data(); }

/// Adds copies of the last guess, with each other combination of its flags.
void add_flipped(std::vector<std::vector<Value>>& guesses) {
  const size_t first = guesses.size() - 1;
  size_t flags = 0;
  for (size_t input = 0; input < guesses[first].size() && flags < kMaxFlags; ++input) {
    const Tensor flag = guesses[first][input].tensor;
    if (!is_flag(flag)) continue;
    ++flags;
    for (size_t guess = first, end = guesses.size(); guess < end; ++guess) {
      std::vector<Value> flipped = guesses[guess];
      flipped[input] = Tensor::zeros(DType::Bool, flag.shape());
      flipped[input].tensor.values<bool>()[0] = flag.integer_at(0) == 0;
      guesses.push_back(std::move(flipped));
    }
  }
}

/// A small tensor gets contents, because a plan that was compiled without them would defer work to every run.
Tensor filled(DType dtype, Dims shape, int64_t content) {
  if (dtype == DType::String) return {dtype, std::move(shape)};
  if (byte_count(dtype, element_count(shape)) > kMaxDecidingBytes) return {dtype, std::move(shape), nullptr};
  Tensor tensor = Tensor::zeros(dtype, std::move(shape));
  if (dtype == DType::Bool) content = content != 0;
  const bool is_real = is_float(dtype) || is_integer(dtype) || dtype == DType::Bool;
  for (int64_t i = 0; is_real && i < tensor.size(); ++i) store_integer(dtype, tensor.data(), i, content);
  return tensor;
}

std::optional<Value> guess_output(const Type& type, const Placement& placement, std::span<const int64_t> symbols,
                                  int64_t size, int64_t content) {
  if (type.kind == ValueKind::Map || (!type.sized && type.shape.empty())) return std::nullopt;
  if (type.kind != ValueKind::Tensor) return Value(type.kind, {});
  Dims shape;
  for (const Size& dim : type.shape) shape.push_back(!type.sized && dim == kOpenSize ? size : dim.evaluate(symbols));
  if (placement.is_plain()) return filled(type.dtype, std::move(shape), content);
  return hal::hold(type.dtype, std::move(shape), {.side = placement.side, .leading_axis = placement.leading_axis});
}

std::optional<Value> guess_slot(const CompiledSlice& slice, std::span<const int64_t> symbols,
                                std::span<const Value> inputs, size_t slot, int64_t size, int64_t content) {
  if (slot >= inputs.size()) {
    const size_t output = slot - inputs.size();
    return guess_output(slice.plan.outputs[output], slice.boundary.output(output), symbols, size, content);
  }
  const Placement placement = slice.boundary.input(slot);
  if (inputs[slot].kind != ValueKind::Tensor || (placement.is_plain() && inputs[slot].tensor.has_data())) {
    return inputs[slot];
  }
  const Tensor& input = inputs[slot].tensor;
  return guess_output({input.dtype(), shape_of(input.shape())}, placement, symbols, size, content);
}

}  // namespace

std::vector<std::vector<Value>> guess_inputs(const CompiledSlice& slice, std::span<const int64_t> symbols,
                                             std::span<const Value> inputs, const Continuation& next) {
  std::vector<std::vector<Value>> guesses;
  for (const int64_t size : kSizes) {
    for (const int64_t content : kContents) {
      std::vector<Value>& guess = guesses.emplace_back();
      for (const int slot : next.inputs) {
        const int64_t own = content == kDistinct ? 1 + std::ssize(next.inputs) - std::ssize(guess) : content;
        std::optional<Value> value = guess_slot(slice, symbols, inputs, slot, size, own);
        if (!value) return {};
        guess.push_back(std::move(*value));
      }
      add_flipped(guesses);
    }
  }
  return guesses;
}

}  // namespace jumar::actors
