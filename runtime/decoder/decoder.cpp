#include "runtime/decoder/decoder.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "messages/plan/cache_page.hpp"
#include "runtime/decoder/step_graph.hpp"
#include "runtime/decoder/tracing.hpp"
#include "runtime/ir/ops.hpp"

namespace jumar::decoder {
namespace {

using Axes = std::vector<Dimension>;

struct Analysis {
  TokenGraph source;
  std::map<int, AttentionSite> sites;
  std::vector<Recurrence> recurrences;
};

/// Gives each layer its bytes in a page, and returns the page's size. A page holds a conversation's own tokens or its
/// encoder's positions, so those two layouts overlap.
int64_t lay_out_pages(Analysis& analysis, DType cache_type, std::vector<PagedDecoder::EncoderLayer>& encoder_layers) {
  const TokenGraph& source = analysis.source;
  int64_t own_bytes = 0;
  int64_t encoder_bytes = 0;
  std::map<std::pair<ValueId, ValueId>, int64_t> offsets;
  for (auto& [node, site] : analysis.sites) {
    CachedAttention& attention = site.attention;
    const DType own_type = source.graph.type(site.past_keys).dtype;
    if (own_type == DType::F64) source.refuse(source.graph.nodes[node], "a generator does not attend in float64");
    attention.stored = cache_type == DType::Undefined ? own_type : cache_type;
    const bool of_encoder = attention.access == CachedAttention::Access::Read;
    int64_t& used = of_encoder ? encoder_bytes : own_bytes;
    const auto [entry, is_new] = offsets.try_emplace({site.past_keys, site.past_values}, used);
    attention.page_offset = entry->second;
    if (!is_new) continue;
    used += attention.key_heads * CachedHead(attention.stored, site.key_size, site.value_size).bytes;
    if (of_encoder) {
      encoder_layers.push_back({source.pasts.at(site.past_keys).name, source.pasts.at(site.past_values).name,
                                attention.stored, attention.page_offset});
    }
  }
  // A model without attention leaves its pages unused, but they still count its tokens.
  return std::max({own_bytes, encoder_bytes, CachedHead::kAlignment});
}

/// An input of a decoder's first step that is not the encoder's result.
Var first_step_input(Builder& builder, const ValueInfo& input, const Size& positions) {
  if (input.has_default) return {};
  if (input.name == "encoder_attention_mask") return ops::full(builder, input.dtype, {1, positions}, 1);
  // Keys and values of the encoder depend on none of the others, and `use_cache_branch` must be false.
  Shape shape;
  for (const Dimension& axis : input.shape.value_or(Axes())) shape.emplace_back(axis.size >= 0 ? axis.size : 1);
  return ops::full(builder, input.dtype, shape, 0);
}

/// The keys and the values of each layer. They are the outputs of `projections`, or without those of `encoder`.
std::vector<Var> encode(Builder& builder, const Model& encoder, const std::optional<Model>& projections, Var source,
                        HalfArithmetic halves) {
  std::vector<Var> encoder_inputs = {source};
  for (const ValueInfo& mask : std::span(encoder.inputs()).subspan(1)) {
    encoder_inputs.push_back(mask.has_default ? Var() : ops::full(builder, mask.dtype, {1, source.dim(-1)}, 1));
  }
  std::vector<Var> outputs = trace_whole(builder, encoder.state().graph, encoder_inputs, halves).outputs;
  if (!projections) return outputs;

  const Var encoded = outputs.at(0);
  std::vector<Var> step_inputs;
  for (const ValueInfo& input : projections->inputs()) {
    const bool is_encoded = input.name == "encoder_hidden_states";
    step_inputs.push_back(is_encoded ? ops::cast(encoded, input.dtype)
                                     : first_step_input(builder, input, encoded.dim(1)));
  }
  return trace_whole(builder, projections->state().graph, step_inputs, halves).outputs;
}

Var append_layers(Builder& builder, std::span<const PagedDecoder::EncoderLayer> layers, std::span<const Var> presents,
                  std::span<const Var> inputs) {
  // Each layer takes the places from the one before, so that the model's output needs them all.
  Var places = inputs[kPlaces];
  const auto by_position = [&](Var present) {
    const Var moved = ops::swap_axes(ops::cast(present, DType::F32), 1, 2);
    return ops::reshape(moved, {places.dim(0), present.dim(1), present.dim(3)});
  };
  for (size_t index = 0; index < layers.size(); ++index) {
    const Var keys = by_position(presents[2 * index]);
    const CachedAttention append{.access = CachedAttention::Access::Append,
                                 .key_heads = keys.dim(1).value(),
                                 .stored = layers[index].stored,
                                 .page_offset = layers[index].page_offset};
    places = builder.add(append, {inputs[kCache], places, inputs[kTable], keys, by_position(presents[2 * index + 1])},
                         places.type());
  }
  return places;
}

}  // namespace

PagedDecoder page_decoder(const Model& decoder, const Description& description) {
  const auto analysis = std::make_shared<Analysis>(trace_token(decoder, description));
  const TokenGraph& source = analysis->source;
  if (source.pasts.empty() && source.states.empty()) {
    fail(ErrorCode::Unsupported,
         "the model takes no past keys and values; export it for a task that ends in -with-past");
  }
  analysis->sites = find_attention_sites(source);
  if (analysis->sites.empty() && !source.pasts.empty()) {
    fail(ErrorCode::Unsupported, "the model does not attend to its past keys and values");
  }
  analysis->recurrences = find_recurrences(source);
  const Type& logits = source.graph.type(source.graph.outputs[0]);
  if (!has_fixed_shape(logits)) fail(ErrorCode::Unsupported, "the shape of one token's logits depends on its position");

  std::vector<PagedDecoder::EncoderLayer> encoder_layers;
  const int64_t page_bytes = lay_out_pages(*analysis, description.cache_type, encoder_layers);
  const Dimension tokens{.symbol = "tokens"};
  std::vector<ValueInfo> inputs = cache_inputs(page_bytes, tokens);
  inputs.push_back({"tokens", DType::I64, Axes{tokens}});
  inputs.push_back({"wanted", DType::I64, Axes{{.symbol = "wanted"}}});
  if (!encoder_layers.empty()) inputs.push_back({"encoder_places", DType::I32, Axes{tokens, {2}}});
  std::vector<std::string> outputs = {"logits"};
  int64_t state_floats = 0;
  for (const TokenGraph::State& state : source.states)
    state_floats += source.graph.type(state.before).elements().value();
  if (!source.states.empty()) {
    if (state_floats == 0) fail(ErrorCode::Unsupported, "all of the model's states are empty");
    inputs.push_back({"states", DType::F32, Axes{{.symbol = "conversations"}, {state_floats}}});
    outputs.emplace_back("next_states");
  }

  const std::string settings = fmt::format(
      "{} {} {} {} {} {} {} {} {} {}", description.tokens_input, description.mask_input, description.positions_input,
      description.logits_output, description.key_heads, description.head_size, source.context_length,
      name_of(description.cache_type), fmt::underlying(description.halves), description.narrows_last_attention);
  const auto lowering = [analysis, narrows = description.narrows_last_attention](Builder& builder,
                                                                                 std::span<const Var> operands) {
    return build_step(builder, analysis->source, analysis->sites, analysis->recurrences, operands, narrows);
  };
  const Digest key = combine(key_of(decoder), digest_text(settings));
  return {.step = model_lowered_by("DecodingStep", inputs, outputs, key, lowering),
          .state_floats = state_floats,
          .page_bytes = page_bytes,
          .vocabulary = logits.elements().value(),
          .context_length = source.context_length,
          .encoder_layers = std::move(encoder_layers)};
}

PagedEncoder page_encoder(const Model& encoder, const std::optional<Model>& first_step, const PagedDecoder& decoder,
                          HalfArithmetic halves) {
  if (encoder.inputs().empty() || !encoder.inputs()[0].shape || encoder.inputs()[0].shape->size() < 2) {
    fail(ErrorCode::Unsupported, "the encoder's first input is not a batch of tokens or of features");
  }
  ValueInfo source = encoder.inputs()[0];
  source.shape->front() = {1};
  int64_t positions = 0;
  if (!is_integer(source.dtype)) {
    const std::optional<Axes>& result = encoder.outputs().at(0).shape;
    positions = result && result->size() == 3 ? (*result)[1].size : -1;
    if (positions <= 0) fail(ErrorCode::Unsupported, "an encoder of features must declare the length of its result");
  }

  std::vector<std::string> presents;
  for (const PagedDecoder::EncoderLayer& layer : decoder.encoder_layers) {
    presents.push_back(present_for(layer.keys_input));
    presents.push_back(present_for(layer.values_input));
  }
  std::vector<ValueInfo> inputs =
      cache_inputs(decoder.page_bytes, positions > 0 ? Dimension{positions} : (*source.shape)[1]);
  inputs.push_back(source);
  const Model needed = first_step ? encoder : encoder.with_outputs(presents);
  const auto projections = first_step ? std::optional(first_step->with_outputs(presents)) : std::nullopt;
  const auto lowering = [needed, projections, halves, layers = decoder.encoder_layers](Builder& builder,
                                                                                       std::span<const Var> operands) {
    const std::vector<Var> encoded = encode(builder, needed, projections, operands.back(), halves);
    return std::vector{append_layers(builder, layers, encoded, operands)};
  };
  const Digest key = combine(combine(key_of(encoder), key_of(first_step.value_or(encoder))), key_of(decoder.step));
  return {model_lowered_by("Encoding", inputs, {"appended"}, key, lowering), std::move(source), positions};
}

}  // namespace jumar::decoder
