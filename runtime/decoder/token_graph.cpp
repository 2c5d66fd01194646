#include "runtime/decoder/token_graph.hpp"

#include <algorithm>

#include "hal/cpu/kernel.hpp"
#include "messages/plan/archive.hpp"
#include "messages/plan/op_traits.hpp"
#include "runtime/decoder/tracing.hpp"
#include "runtime/ir/composites.hpp"
#include "runtime/ir/ops.hpp"

namespace jumar::decoder {
namespace {

using frontend::SourceGraph;

/// The sizes that the decoder is traced at. They are unlike a model's own, so that no two sizes are equal by chance.
constexpr int64_t kTracedPosition = 10;
constexpr int64_t kTracedEncoderLength = 13;
/// A mask of one token is far smaller, unless the model cuts it from a square.
constexpr int64_t kMaxMaskElements = int64_t{1} << 26;

constexpr size_t kGroupQueryLastPositions = 5;

/// GroupQueryAttention reads where its new rows go from a tensor, and may keep only a window of them. This copy of the
/// decoder keeps all rows, and takes that tensor as one more input, so that it can be given as a size.
std::shared_ptr<const SourceGraph> with_position_input(const SourceGraph& source) {
  auto graph = std::make_shared<SourceGraph>(source);
  const auto position = static_cast<int>(graph->values.size());
  graph->values.push_back({"position"});
  graph->inputs.push_back(position);
  for (frontend::SourceNode& node : graph->nodes) {
    if (node.op->op_type != "GroupQueryAttention" || node.inputs.size() <= kGroupQueryLastPositions) continue;
    node.inputs[kGroupQueryLastPositions] = position;
    auto op = std::make_shared<frontend::SourceOperator>(*node.op);
    op->attributes.erase("sliding_window_cache");
    node.op = std::move(op);
  }
  return graph;
}

class InputMaker {
 public:
  InputMaker(Builder& builder, const Description& description, TokenGraph& result)
      : builder_(builder), description_(description), result_(result) {}

  Var position(DType dtype, Shape shape) const {
    return builder_.add(Sizes{{position_}}, {}, {dtype, std::move(shape)});
  }

  /// Null for an input that takes its default.
  Var make(const ValueInfo& input) {
    const std::string& name = input.name;
    if (name == description_.tokens_input) return add_input({input.dtype, {1, 1}}, std::nullopt);
    if (name == description_.mask_input) return ops::full(builder_, input.dtype, {1, position_ + 1}, 1);
    if (name == description_.positions_input) return position(input.dtype, {1, 1});
    if (name == "cache_position") return position(input.dtype, {1});
    if (name == "token_type_ids") return ops::full(builder_, input.dtype, {1, 1}, 0);
    if (name == "num_logits_to_keep") return ops::scalar(builder_, input.dtype, 1);
    if (name == "use_cache_branch") return ops::full(builder_, input.dtype, {1}, 1);
    if (name == "encoder_attention_mask") return ops::full(builder_, input.dtype, {1, encoder_length_}, 1);
    if (name == "encoder_hidden_states" && input.shape && input.shape->size() == 3) {
      return add_input({input.dtype, {1, encoder_length_, size_of(input, 2, 0)}}, {{name, true}});
    }
    if (input.has_default) return {};
    if (!input.shape || input.shape->size() != 4 || !is_float(input.dtype)) {
      fail(ErrorCode::Unsupported, "the input '{}' ({}) is neither tokens nor a cache of float keys or values", name,
           input.describe());
    }
    const bool of_encoder = name.find(".encoder.") != std::string::npos;
    const Shape shape = {1, size_of(input, 1, description_.key_heads), of_encoder ? encoder_length_ : position_,
                         size_of(input, 3, description_.head_size)};
    return add_input({input.dtype, shape}, {{name, of_encoder}});
  }

  /// Notes which inputs of the finished graph are which.
  void label_inputs() {
    for (size_t index = 0; index < roles_.size(); ++index) {
      const ValueId input = result_.graph.inputs[index];
      if (roles_[index]) {
        result_.pasts[input] = *roles_[index];
      } else {
        result_.token = input;
      }
    }
  }

 private:
  static int64_t size_of(const ValueInfo& input, size_t axis, int64_t configured) {
    const int64_t declared = (*input.shape)[axis].size;
    if (declared <= 0 && configured <= 0) {
      fail(ErrorCode::Unsupported, "nothing gives the size of axis {} of the input '{}'", axis, input.name);
    }
    return declared > 0 ? declared : configured;
  }

  Var add_input(Type type, std::optional<TokenGraph::Past> past) {
    roles_.push_back(std::move(past));
    return builder_.input(std::move(type));
  }

  Builder& builder_;
  const Description& description_;
  TokenGraph& result_;
  Size position_ = builder_.symbols().add("position", kTracedPosition);
  Size encoder_length_ = builder_.symbols().add("encoder_length", kTracedEncoderLength);
  std::vector<std::optional<TokenGraph::Past>> roles_;  // none for the token
};

/// How many positions, up to `wanted`, the traced graph is good for.
int64_t valid_context(const Graph& graph, const Symbols& symbols, int64_t wanted) {
  for (const Guard& guard : symbols.guards()) {
    // Lowerings ask whether two sizes differ only to skip work, or to broadcast.
    if (guard.relation == Guard::Relation::NonZero) continue;
    for (int64_t position = kTracedPosition; position < wanted; ++position) {
      if (!guard.holds(std::array{position, kTracedEncoderLength})) wanted = position;
    }
  }
  for (const GraphValue& value : graph.values) {
    if (value.type.boxed() || has_fixed_shape(value.type)) continue;
    const Size elements = value.type.elements();
    const auto at = [&](int64_t position) { return elements.evaluate(std::array{position, kTracedEncoderLength}); };
    // Keys and values double when the position does, and are never evaluated.
    while (at(wanted) > kMaxMaskElements && at(wanted) > 3 * at(wanted / 2)) wanted /= 2;
  }
  return wanted;
}

}  // namespace

bool has_fixed_shape(const Type& type) { return std::ranges::all_of(type.shape, &Size::is_constant); }

std::vector<int64_t> TokenGraph::sample_positions() const {
  const int64_t last = context_length - 1;
  const std::set<int64_t> positions = {std::min(kTracedPosition, last), last / 3 + 1, last * 2 / 3, last};
  return {positions.begin(), positions.end()};
}

std::string TokenGraph::describe(const Node& node) const {
  if (node.origins.empty()) return "a " + name_of(node.op);
  const Origin& origin = (*graph.origins)[node.origins.front()];
  std::string text;
  for (const char letter : "node '" + origin.name + "' (" + origin.op_type + ")") {
    text.append(letter == '{' || letter == '}' ? 2 : 1, letter);
  }
  return text;
}

TokenGraph trace_token(const Model& decoder, const Description& description) {
  Symbols symbols;
  ConstantStore constants;
  const PassContext context{symbols, constants, hal::cpu::run_once};
  Builder builder(context, std::make_shared<std::vector<Origin>>());
  TokenGraph result;
  InputMaker maker(builder, description, result);
  std::vector<Var> inputs;
  for (const ValueInfo& input : decoder.inputs()) inputs.push_back(maker.make(input));
  inputs.push_back(maker.position(DType::I32, {1}));

  const Model logits = decoder.with_outputs({description.logits_output});
  const Traced traced = trace_whole(builder, with_position_input(*logits.state().graph), inputs, description.halves);
  Graph graph = builder.finish(traced.outputs);
  if (!traced.half_constants.empty()) graph = move_in_16_bits(graph, traced.half_constants, context);
  result.graph = expand_composites(graph, context, [](const Kernel& kernel) { return !is_any<Attention>(kernel.op); });
  maker.label_inputs();
  if (result.token < 0) fail(ErrorCode::Unsupported, "the model has no input '{}'", description.tokens_input);
  result.context_length = valid_context(result.graph, symbols, description.context_length);
  return result;
}

PositionEvaluator::PositionEvaluator(const TokenGraph& source, int64_t position)
    : source_(source), symbols_{position, kTracedEncoderLength} {}

Dims PositionEvaluator::shape_of(ValueId value) const { return evaluate(source_.graph.type(value).shape, symbols_); }

const Tensor& PositionEvaluator::get(ValueId value) {
  const Graph& graph = source_.graph;
  std::set<int> needed;
  for (std::vector<ValueId> open = {value}; !open.empty();) {
    const ValueId next = open.back();
    open.pop_back();
    const GraphValue& source = graph.values[next];
    if (known_.contains(next)) continue;
    if (source.constant) {
      known_[next] = source.constant->tensor().reshaped(shape_of(next));
    } else if (source.producer < 0) {
      source_.refuse(*graph.producer(value), "it decides which keys a token sees by more than their positions");
    } else if (needed.insert(source.producer).second) {
      std::ranges::copy(graph.nodes[source.producer].inputs, std::back_inserter(open));
    }
  }
  for (const int index : needed) {
    const Node& node = graph.nodes[index];
    if (node.body || has_trait(node.op, Trait::Composite)) source_.refuse(node, "it cannot be part of a mask");
    std::vector<Value> inputs;
    for (const ValueId input : node.inputs) inputs.emplace_back(known_.at(input));
    const std::vector<Value> outputs = hal::cpu::run_once(jumar::bind(kernel_of(graph, node), symbols_), inputs);
    for (size_t i = 0; i < outputs.size(); ++i) known_[node.outputs[i]] = outputs[i].tensor;
  }
  return known_.at(value);
}

Tensor PositionEvaluator::apply(const Node& node, const Tensor& input) const {
  Kernel kernel = jumar::bind(kernel_of(source_.graph, node), symbols_);
  kernel.inputs[0].dtype = input.dtype();
  kernel.outputs[0].dtype = input.dtype();
  return hal::cpu::run_once(kernel, std::array{Value(input)})[0].tensor;
}

}  // namespace jumar::decoder
