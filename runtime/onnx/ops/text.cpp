#include <algorithm>

#include "runtime/ir/outline.hpp"
#include "runtime/onnx/ops/families.hpp"
#include "runtime/onnx/ops/idioms.hpp"

namespace jumar::frontend {
namespace {

Var strings_input(Context& node, size_t index) { return with_dtype(node.input(index), DType::String, "the input"); }

Var string_concat(Context& node) {
  const Var a = strings_input(node, 0);
  const Var b = strings_input(node, 1);
  const Shape shape = ops::broadcast_shapes(node.symbols(), a.shape(), b.shape());
  return host_call(node, "StringConcat", {ops::broadcast_to(a, shape), ops::broadcast_to(b, shape)},
                   {DType::String, shape});
}

std::vector<Var> string_split(Context& node) {
  const Var x = strings_input(node, 0);
  Shape outline = x.shape();
  outline.emplace_back(kOpenSize);
  return ops::host_call(node.builder(), "StringSplit",
                        {{"delimiter", node.text("delimiter", "")}, {"maxsplit", node.integer("maxsplit", -1)}}, {x},
                        {outlined(DType::String, outline), {DType::I64, x.shape()}});
}

Var string_normalizer(Context& node) {
  const Var x = strings_input(node, 0);
  require(x.rank() == 1 || (x.rank() == 2 && node.symbols().equal(x.dim(0), 1)), "the input must be [C] or [1, C]");
  node.choice("case_change_action", {"NONE", "LOWER", "UPPER"});
  node.ignore("locale");
  return host_call(node, "StringNormalizer", {x},
                   outlined(DType::String, x.rank() == 1 ? Shape{kOpenSize} : Shape{1, kOpenSize}),
                   {{"case_change_action", node.text("case_change_action", "NONE")},
                    {"is_case_sensitive", node.integer("is_case_sensitive", 0)},
                    {"stopwords", node.texts("stopwords")}});
}

Var regex_full_match(Context& node) {
  const Var x = strings_input(node, 0);
  return host_call(node, "RegexFullMatch", {x}, {DType::Bool, x.shape()}, {{"pattern", node.text("pattern", "")}});
}

/// Throws unless `starts` cut a pool of `size` tokens into whole 1-grams, 2-grams and so on. Returns how many.
int64_t count_ngrams(const Dims& starts, int64_t size) {
  int64_t count = 0;
  for (int64_t n = 1; n <= std::ssize(starts); ++n) {
    const int64_t end = n < std::ssize(starts) ? starts[n] : size;
    require(starts[n - 1] >= 0 && starts[n - 1] <= end && end <= size && (end - starts[n - 1]) % n == 0,
            "ngram_counts does not cut the pool into whole {}-grams", n);
    count += (end - starts[n - 1]) / n;
  }
  return count;
}

Var tf_idf_vectorizer(Context& node) {
  const Var x = node.input(0);
  require(x.rank() == 1 || x.rank() == 2, "the input must be [C] or [N, C]");
  const bool is_text = x.dtype() == DType::String;
  require(is_text || is_integer(x.dtype()), "the tokens must be strings or integers");
  const std::vector<std::string> words = is_text ? node.texts("pool_strings") : std::vector<std::string>();
  const Dims numbers = is_text ? Dims() : node.integers("pool_int64s");
  const Tensor pool =
      is_text ? Tensor::of_strings({std::ssize(words)}, words) : Tensor::of({std::ssize(numbers)}, numbers);
  const Dims& columns = node.integers("ngram_indexes");
  require(!columns.empty() && std::ranges::min(columns) >= 0 && std::ranges::max(columns) < kMaxTensorBytes &&
              count_ngrams(node.integers("ngram_counts"), pool.size()) == std::ssize(columns),
          "ngram_indexes must give a column for each n-gram of the pool");
  require(node.integer("min_gram_length") > 0 && node.integer("max_gram_length") >= node.integer("min_gram_length") &&
              node.integer("max_skip_count") >= 0,
          "the n-grams' lengths or skip count are out of range");
  const int64_t width = std::ranges::max(columns) + 1;

  Attributes attributes =
      node.attributes({"ngram_counts", "ngram_indexes", "min_gram_length", "max_gram_length", "max_skip_count"});
  attributes["pool"] = pool;
  const Var rows = x.rank() == 1 ? ops::unsqueeze(x, {0}) : x;
  Var y = host_call(node, "CountNgrams", {rows}, {DType::F32, {rows.dim(0), width}}, std::move(attributes));

  enum Mode : uint8_t { kTf, kIdf };
  const int mode = node.choice("mode", {"TF", "IDF", "TFIDF"});
  const std::vector<float> weights = node.reals("weights");
  if (mode == kIdf) y = ops::binary(BinaryOp::Min, y, 1.0);
  if (mode != kTf && !weights.empty()) {
    // The weights are in the pool's order, as the standard says. ONNX's reference takes them in the columns' order.
    require(weights.size() == columns.size(), "there must be a weight for each n-gram");
    const Var by_column =
        ops::scatter_rows(ops::full(node.builder(), DType::F32, {width, 1}, 0), integers(node.builder(), columns),
                          node.builder().constant(Tensor::of({std::ssize(weights), 1}, weights)));
    y = y * ops::reshape(by_column, {width});
  }
  return x.rank() == 1 ? ops::squeeze(y, {0}) : y;
}

}  // namespace

void add_text(Registry& registry) {
  registry.add("StringConcat", 20, string_concat);
  registry.add("StringSplit", 20, string_split);
  registry.add("StringNormalizer", 10, string_normalizer, "Case follows Unicode's simple mappings in every locale.");
  registry.add("RegexFullMatch", 20, regex_full_match);
  registry.add("TfIdfVectorizer", 9, tf_idf_vectorizer);
}

}  // namespace jumar::frontend
