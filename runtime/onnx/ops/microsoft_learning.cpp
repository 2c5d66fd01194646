#include "runtime/ir/outline.hpp"
#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/idioms.hpp"

// The com.microsoft operators that scikit-learn's converter writes.

namespace jumar::frontend {
namespace {

Var tokenizer(Context& node) {
  const Var x = with_dtype(node.input(0), DType::String, "the input");
  require(x.rank() == 1 || x.rank() == 2, "the input must be [C] or [N, C]");
  require(node.has("separators") != node.has("tokenexp"), "give either 'separators' or 'tokenexp'");
  const bool splits = node.has("separators");
  const std::vector<std::string> patterns = splits ? node.texts("separators") : std::vector{node.text("tokenexp")};
  require(!patterns.empty(), "'separators' is empty");
  require(node.integer("mincharnum") > 0, "'mincharnum' must be positive");
  // These two patterns stand for single characters, line ends among them.
  const bool by_character = patterns == std::vector<std::string>{splits ? "" : "."};
  const Attributes attributes = {{"patterns", by_character ? std::vector<std::string>{"(?s)."} : patterns},
                                 {"splits", int64_t{splits && !by_character}},
                                 {"min_length", node.integer("mincharnum")},
                                 {"mark", node.integer("mark")},
                                 {"padding", node.text("pad_value")}};
  if (node.symbols().equal(x.type().elements(), 0)) return x;
  return host_call(node, "Tokenize", {x}, outlined(DType::String, joined(x.shape(), {kOpenSize})), attributes);
}

Var murmur_hash(Context& node) {
  const Var x = node.input(0);
  require(x.dtype() == DType::String || bits_of(x.dtype()) >= 32, "the input must hold strings, or 32 or 64 bits each");
  const DType dtype = node.flag("positive", true) ? DType::U32 : DType::I32;
  return host_call(node, "MurmurHash3", {x}, {dtype, x.shape()}, {{"seed", node.integer("seed", 0)}});
}

/// The distance from each row of one matrix to each row of another.
Var pairwise_distances(Context& node) {
  const bool is_squared = node.choice("metric", {"sqeuclidean", "euclidean"}) == 0;
  const Var a = with_rank(node.input(0), 2, "A");
  const Var b = ops::with_size(with_rank(node.input(1), 2, "B"), 1, a.dim(1), "B");
  // Subtracting first keeps near neighbours exact, where the form with a matrix product would cancel.
  const Var differences = ops::unsqueeze(widened(a), {1}) - widened(b);
  const Var squared = ops::reduce(ReduceOp::Sum, differences * differences, {2}, false);
  return ops::cast(is_squared ? squared : ops::unary(UnaryOp::Sqrt, squared), a.dtype());
}

}  // namespace

void add_microsoft_learning(Registry& registry) {
  registry.add("com.microsoft.CDist", 1, pairwise_distances, "The metric is `euclidean` or `sqeuclidean`.");
  registry.add("com.microsoft.MurmurHash3", 1, murmur_hash);
  registry.add("com.microsoft.Tokenizer", 1, tokenizer);
}

}  // namespace jumar::frontend
