#include "runtime/onnx/ops/random.hpp"

#include <bit>
#include <numbers>

#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/idioms.hpp"

namespace jumar::frontend {
namespace {

/// The ...Like operators take the type and shape from their input, and the others from attributes.
Type output_type(Context& node) {
  if (!node.op().op_type.ends_with("Like")) return {node.dtype("dtype", DType::F32), shape_of(node.integers("shape"))};
  return {node.dtype("dtype", node.input(0).dtype()), node.input(0).shape()};
}

/// Makes each normal number from two uniform ones, by the Box-Muller transform.
Var normal(Context& node) {
  const Type type = output_type(node);
  const Var pairs = random_uniform(node, type.dtype, {2, type.elements()});
  const Var radius = ops::unary(UnaryOp::Sqrt, -2.0 * ops::unary(UnaryOp::Log, 1.0 - element_at(pairs, 0, 0)));
  const Var standard = radius * ops::unary(UnaryOp::Cos, element_at(pairs, 0, 1) * (2 * std::numbers::pi));
  return ops::reshape(ops::cast(standard * node.real("scale", 1) + node.real("mean", 0), type.dtype), type.shape);
}

Var uniform(Context& node) {
  const Type type = output_type(node);
  const double low = node.real("low", 0);
  return ops::cast(random_uniform(node, type.dtype, type.shape) * (node.real("high", 1) - low) + low, type.dtype);
}

Var bernoulli(Context& node) {
  const Var p = node.input(0);
  const DType dtype = working_type(p);
  return ops::cast(ops::binary(BinaryOp::Less, random_uniform(node, dtype, p.shape()), ops::cast(p, dtype)),
                   node.dtype("dtype", p.dtype()));
}

Var multinomial(Context& node) {
  const Var logits = ops::cast(with_rank(node.input(0), 2, "the input"), DType::F64);
  require(node.symbols().less(0, logits.dim(1)), "there must be a class to draw");
  const Var totals = ops::cumulative(ReduceOp::Sum, ops::softmax(logits, 1), 1);
  const Shape shape = {logits.dim(0), node.integer("sample_size", 1)};
  const Var classes =
      host_call(node, "PickClasses", {totals, random_uniform(node, DType::F64, shape)}, {DType::I64, shape});
  return ops::cast(classes, node.dtype("dtype", DType::I32));
}

}  // namespace

Var random_uniform(Context& node, DType dtype, const Shape& shape) {
  require(is_float(dtype), "random numbers must be floats, not {}", name_of(dtype));
  Attributes attributes;
  if (node.has("seed")) {
    // Dropout's seed is an integer, and the other operators' a float.
    const Attribute seed = node.attributes({"seed"}).at("seed");
    const auto* integer = std::get_if<int64_t>(&seed);
    attributes["seed"] = integer ? *integer : int64_t{std::bit_cast<uint32_t>(node.real("seed"))};
  }
  const Type type{dtype == DType::F64 ? dtype : DType::F32, shape};
  return node.builder().add_verbatim(HostCall{"Random", std::move(attributes)}, {}, {type})[0];
}

void add_random(Registry& registry) {
  constexpr std::string_view kNote = "Each run draws new numbers. A `seed` makes the series of runs repeatable.";
  registry.add("RandomNormal", 1, normal, kNote);
  registry.add("RandomNormalLike", 1, normal, kNote);
  registry.add("RandomUniform", 1, uniform, kNote);
  registry.add("RandomUniformLike", 1, uniform, kNote);
  registry.add("Bernoulli", 15, bernoulli, kNote);
  registry.add("Multinomial", 7, multinomial, kNote);
}

}  // namespace jumar::frontend
