#include "runtime/decoder/attention_sites.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "messages/plan/archive.hpp"

namespace jumar::decoder {
namespace {

constexpr int kLengthAxis = 2;
/// Exporters hide a key by adding -10000 or less to its score.
constexpr double kHiddenBelow = -9000;
/// Where the order of heads is checked.
constexpr int64_t kCheckedPosition = 10;

/// How a product's right operand comes from a cache.
struct CachePath {
  ValueId past = -1;
  ValueId fresh = -1;              // the token's own row; -1 for an encoder's cache
  ValueId whole = -1;              // the past with that row
  std::vector<const Node*> moves;  // from the product back to `whole`
  double factor = 1;
};

/// How a softmax's input comes from the product of queries and keys.
struct ScorePath {
  const Node* product = nullptr;
  double scale = 1;
  double soft_cap = 0;
  std::string recipe;  // equal for two paths that give the same mask
};

struct Mask {
  int64_t window = 0;
  Tensor bias;
};

class SiteFinder {
 public:
  explicit SiteFinder(const TokenGraph& source)
      : source_(source), graph_(source.graph), from_cache_(graph_.values.size()) {
    for (const auto& [past, role] : source.pasts) from_cache_[past] = true;
    for (const Node& node : graph_.nodes) {
      // What attention gives has a fixed shape, and is the token's own.
      const bool reads = std::ranges::any_of(node.inputs, [&](ValueId input) { return from_cache_[input]; });
      for (const ValueId output : node.outputs) from_cache_[output] = reads && !has_fixed_shape(graph_.type(output));
    }
  }

  std::map<int, AttentionSite> find() {
    std::map<int, AttentionSite> sites;
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const Node& node = graph_.nodes[index];
      if (node.as<MatMul>() && from_cache_[node.inputs[1]] && has_fixed_shape(graph_.type(node.outputs[0]))) {
        sites.emplace(index, site_at(node));
      }
    }
    return sites;
  }

 private:
  [[noreturn]] void refuse(const Node& node) const {
    source_.refuse(node, "it uses the cache in a way that is not attention as a generator knows it");
  }

  const Node& producer(ValueId value, const Node& reader) const {
    const Node* node = graph_.producer(value);
    if (node == nullptr) refuse(reader);
    return *node;
  }

  std::optional<double> scalar(ValueId value) const {
    const ConstantPtr& constant = graph_.values[value].constant;
    if (!constant || element_count(constant->shape()) != 1) return std::nullopt;
    return constant->tensor().number_at(0);
  }

  static bool is(const Node& node, BinaryOp op) { return node.as<Binary>() && node.as<Binary>()->op == op; }

  /// The first of the node's inputs that comes from a cache.
  ValueId cached_input(const Node& node) const {
    const auto found = std::ranges::find_if(node.inputs, [&](ValueId input) { return from_cache_[input]; });
    if (found == node.inputs.end()) refuse(node);
    return *found;
  }

  /// What `node` multiplies its cached input by, if that is all it does.
  std::optional<double> factor_of(const Node& node) const {
    if (is(node, BinaryOp::Mul)) return number(node.inputs[from_cache_[node.inputs[0]] ? 1 : 0]);
    const std::optional<double> divisor = is(node, BinaryOp::Div) ? number(node.inputs[1]) : std::nullopt;
    return divisor ? std::optional(1 / *divisor) : std::nullopt;
  }

  /// A scalar that is the same at every position. Exporters often compute the scale from a shape.
  std::optional<double> number(ValueId value) const {
    if (graph_.values[value].constant) return scalar(value);
    if (graph_.type(value).elements() != 1 || graph_.producer(value) == nullptr) return std::nullopt;
    std::set<double> seen;
    for (const int64_t position : source_.sample_positions()) {
      seen.insert(PositionEvaluator(source_, position).get(value).number_at(0));
    }
    return seen.size() == 1 ? std::optional(*seen.begin()) : std::nullopt;
  }

  CachePath cache_path(const Node& product) const {
    CachePath path{.whole = product.inputs[1]};
    while (!source_.pasts.contains(path.whole)) {
      const Node& node = producer(path.whole, product);
      if (node.as<Concat>()) {
        ValueId past = node.inputs[0];
        while (graph_.producer(past) != nullptr && graph_.producer(past)->as<Cast>()) {
          past = graph_.producer(past)->inputs[0];
        }
        const bool appends = node.as<Concat>()->axis == kLengthAxis && node.inputs.size() == 2 &&
                             graph_.type(node.inputs[1]).shape[kLengthAxis] == 1;
        if (!appends || !source_.pasts.contains(past) || source_.pasts.at(past).of_encoder) refuse(node);
        path.past = past;
        path.fresh = node.inputs[1];
        return path;
      }
      if (node.as<View>() || node.as<Reshape>()) {
        path.moves.push_back(&node);
      } else if (const std::optional<double> factor = factor_of(node)) {
        path.factor *= *factor;
      } else if (!node.as<Cast>()) {
        refuse(node);
      }
      path.whole = cached_input(node);
    }
    path.past = path.whole;
    if (!source_.pasts.at(path.past).of_encoder || graph_.type(path.past).rank() != 4) refuse(product);
    return path;
  }

  /// Checks that each of the product's `heads` rows meets its own head of the cache, with every element in its place.
  void check_heads(const Node& product, const CachePath& path, int64_t heads, bool transposed) const {
    const PositionEvaluator evaluator(source_, kCheckedPosition);
    const Dims stored = evaluator.shape_of(path.whole);
    const int64_t length = stored[2];
    const int64_t size = stored[3];
    Tensor indices(DType::I32, stored);
    std::iota(indices.values<int32_t>().begin(), indices.values<int32_t>().end(), 0);
    for (auto move = path.moves.rbegin(); move != path.moves.rend(); ++move) indices = evaluator.apply(**move, indices);

    const Dims result = evaluator.shape_of(product.outputs[0]);
    const Dims& operand = indices.shape();
    const int64_t columns = transposed ? length : size;
    if (heads % stored[1] != 0 || operand.size() != result.size() || operand.back() != columns ||
        operand[operand.size() - 2] * columns != length * size || element_count(result) != heads * columns) {
      refuse(product);
    }
    for (int64_t head = 0; head < heads; ++head) {
      int64_t offset = 0;
      int64_t stride = length * size;
      int64_t batch = head / result[result.size() - 2];
      for (size_t axis = result.size() - 2; axis-- > 0;) {
        offset += batch % result[axis] % operand[axis] * stride;
        stride *= operand[axis];
        batch /= result[axis];
      }
      const auto matrix = indices.values<const int32_t>().subspan(offset, length * size);
      const int64_t first = head / (heads / stored[1]) * length * size;
      for (int64_t i = 0; i < length * size; ++i) {
        if (matrix[transposed ? i % size * length + i / size : i] != first + i) refuse(product);
      }
    }
  }

  /// Steps back over what leaves a softmax's weights as they are, for a token that sees its own key.
  const Node& softmax_behind(const Node& product) const {
    for (ValueId value = product.inputs[0];;) {
      const Node& node = producer(value, product);
      if (node.as<Softmax>()) return node;
      if (node.as<Select>() && scalar(node.inputs[1]) == 0 && is_nan_test(node.inputs[0])) {
        value = node.inputs[2];
      } else if (node.as<Reshape>() || node.as<Cast>() || drops_sink(node)) {
        value = node.inputs[0];
      } else {
        refuse(node);
      }
    }
  }

  bool is_nan_test(ValueId value) const {
    const Node* node = graph_.producer(value);
    return node != nullptr && node->as<Unary>() && node->as<Unary>()->op == UnaryOp::IsNaN;
  }

  /// Whether `node` is a slice that leaves out only the last column.
  bool drops_sink(const Node& node) const {
    const auto* view = node.as<View>();
    if (view == nullptr) return false;
    Shape shape = graph_.type(node.outputs[0]).shape;
    shape.back() += 1;
    return shape == graph_.type(node.inputs[0]).shape && std::ranges::is_sorted(view->source) &&
           view->source.front() == 0 && view->step.back() == 1 && view->start.back() == 0;
  }

  ScorePath score_path(ValueId scores, const Node& softmax) const {
    ScorePath path;
    const Size elements = graph_.type(scores).elements();
    while (true) {
      const Node& node = producer(scores, softmax);
      if (graph_.type(scores).elements() != elements) refuse(node);
      if (node.as<MatMul>()) {
        path.product = &node;
        return path;
      }
      scores = cached_input(node);
      path.recipe += to_hex(digest_of(kernel_of(graph_, node)));
      std::vector<ValueId> others;
      for (const ValueId input : node.inputs) {
        path.recipe += input == scores ? "x," : std::to_string(input) + ",";
        if (input != scores) others.push_back(input);
      }
      const auto hides = [&](ValueId value) { return number(value).value_or(0) < kHiddenBelow; };
      const bool masks = (is(node, BinaryOp::Add) && others.size() == 1) ||
                         ((is(node, BinaryOp::Max) || node.as<Select>()) && !others.empty() && hides(others.back()));
      if (const std::optional<double> factor = factor_of(node)) {
        path.scale *= *factor;
      } else if (node.as<Unary>() && node.as<Unary>()->op == UnaryOp::Tanh && path.soft_cap == 0 && path.scale > 0) {
        // c tanh(s x) caps the score c s x at c.
        path.soft_cap = path.scale;
      } else if (!node.as<Reshape>() && !node.as<Cast>() && !(masks && path.soft_cap == 0)) {
        refuse(node);
      }
    }
  }

  /// What is added to the scores at `position`, as F32 [heads, keys].
  Tensor addends(ValueId scores, const ScorePath& path, const AttentionSite& site, int64_t position) const {
    PositionEvaluator evaluator(source_, position);
    const ValueId product = path.product->outputs[0];
    evaluator.set(product, Tensor::zeros(graph_.type(product).dtype, evaluator.shape_of(product)));
    const Tensor& added = evaluator.get(scores);
    const int64_t keys = added.size() / site.heads;
    Tensor result(DType::F32, {site.heads, keys});
    const std::span<float> to = result.values<float>();
    for (int64_t head = 0; head < site.heads; ++head) {
      // A softmax ignores a shift of its row. Without it, a bias such as ALiBi depends on the distance alone.
      const double shift = site.sinks < 0 ? added.number_at((head + 1) * keys - 1) : 0;
      if (shift < kHiddenBelow) refuse(*path.product);
      for (int64_t i = head * keys; i < (head + 1) * keys; ++i) {
        const double addend = added.number_at(i);
        to[i] = addend < kHiddenBelow ? -INFINITY : static_cast<float>(addend - shift);
      }
    }
    return result;
  }

  Mask mask_of(ValueId scores, const ScorePath& path, const AttentionSite& site) const {
    constexpr float kTolerance = 1e-3F;
    const std::vector<int64_t> positions = source_.sample_positions();
    const Tensor longest = addends(scores, path, site, positions.back());
    const auto at = [](const Tensor& table, int64_t head, int64_t distance) {
      return reinterpret_cast<const float*>(table.data())[(head + 1) * table.shape()[1] - 1 - distance];
    };
    for (const int64_t position : std::span(positions).first(positions.size() - 1)) {
      const Tensor shorter = addends(scores, path, site, position);
      for (int64_t i = 0; i < shorter.size(); ++i) {
        const float expected = at(longest, i % site.heads, i / site.heads);
        const float found = at(shorter, i % site.heads, i / site.heads);
        if (found != expected && !(std::abs(found - expected) <= kTolerance)) {
          source_.refuse(*path.product, "its mask depends on more than the distance between two tokens");
        }
      }
    }

    const int64_t keys = longest.shape()[1];
    int64_t visible = 1;
    for (int64_t i = 0; i < longest.size(); ++i) {
      if (at(longest, i % site.heads, i / site.heads) != -INFINITY) visible = i / site.heads + 1;
    }
    std::vector<float> bias;
    for (int64_t head = 0; head < site.heads; ++head) {
      for (int64_t distance = visible - 1; distance >= 0; --distance) bias.push_back(at(longest, head, distance));
    }
    Mask mask{.window = visible < keys ? visible : 0};
    if (std::ranges::count(bias, 0.0F) != std::ssize(bias)) mask.bias = Tensor::of({site.heads, visible}, bias);
    return mask;
  }

  AttentionSite site_at(const Node& product) {
    AttentionSite site;
    const Node& softmax = softmax_behind(product);
    ValueId scores = softmax.inputs[0];
    if (const Node& joined = producer(scores, softmax); joined.as<Concat>() && joined.inputs.size() == 2) {
      scores = joined.inputs[0];
      site.sinks = joined.inputs[1];
    }
    const ScorePath path = score_path(scores, softmax);
    const CachePath keys = cache_path(*path.product);
    const CachePath values = cache_path(product);
    const Shape& key_shape = graph_.type(keys.whole).shape;
    const Shape& value_shape = graph_.type(values.whole).shape;
    site.query = path.product->inputs[0];
    site.key = keys.fresh;
    site.value = values.fresh;
    site.past_keys = keys.past;
    site.past_values = values.past;
    site.key_size = key_shape[3].value();
    site.value_size = value_shape[3].value();

    const Type& query = graph_.type(site.query);
    const Type& softmax_input = graph_.type(softmax.inputs[0]);
    if (!has_fixed_shape(query) || values.factor != 1 || key_shape[1] != value_shape[1] ||
        key_shape[kLengthAxis] != value_shape[kLengthAxis] ||
        graph_.type(scores).shape.back() != key_shape[kLengthAxis] ||
        softmax.as<Softmax>()->axis != softmax_input.rank() - 1) {
      refuse(product);
    }
    site.heads = query.elements().value() / site.key_size;
    if (site.sinks >= 0 && graph_.type(site.sinks).elements() != site.heads) refuse(softmax);
    check_heads(*path.product, keys, site.heads, true);
    check_heads(product, values, site.heads, false);

    // Layers mostly share their masks.
    const std::string recipe = fmt::format("{} {} {} {}", path.recipe, site.heads, site.key < 0, site.sinks < 0);
    if (!masks_.contains(recipe)) masks_.emplace(recipe, mask_of(scores, path, site));
    const Mask& mask = masks_.at(recipe);
    site.bias = mask.bias;
    site.attention = {.access = site.key < 0 ? CachedAttention::Access::Read : CachedAttention::Access::AppendAndRead,
                      .key_heads = key_shape[1].value(),
                      .scale = static_cast<float>(path.scale * keys.factor),
                      .soft_cap = static_cast<float>(path.soft_cap),
                      .window = mask.window,
                      .has_sinks = site.sinks >= 0,
                      .has_bias = mask.bias.dtype() != DType::Undefined};
    if (site.key < 0 && (site.attention.has_bias || mask.window > 0)) {
      source_.refuse(product, "it hides or biases some of the encoder's keys");
    }
    return site;
  }

  const TokenGraph& source_;
  const Graph& graph_;
  std::vector<bool> from_cache_;  // by value: keys, values, and scores or weights over them
  std::map<std::string, Mask> masks_;
};

}  // namespace

std::map<int, AttentionSite> find_attention_sites(const TokenGraph& source) { return SiteFinder(source).find(); }

}  // namespace jumar::decoder
