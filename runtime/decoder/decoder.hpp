#pragma once

#include <jumar/model.hpp>

#include "runtime/slice/slice.hpp"

// Turns an exported decoder, which takes its whole cache in and gives it back, into a model over a paged cache.
//
// The decoder is traced for one token with a symbolic number of tokens before it (token_graph). Whatever operators
// the exporter chose, attention is then two products around a softmax, which are found there (attention_sites). Layers
// that keep a state of fixed size become loops (recurrences). The rest works on each token alone, and is rebuilt for
// many tokens at once (step_graph).

namespace jumar::decoder {

/// What a decoder's files do not say about it.
struct Description {
  std::string tokens_input = "input_ids";
  std::string mask_input = "attention_mask";
  std::string positions_input = "position_ids";
  std::string logits_output = "logits";
  /// Where the types of the cache's inputs leave these open.
  int64_t key_heads = 0;
  int64_t head_size = 0;
  int64_t context_length = 0;
  /// The type to keep keys and values in. Undefined keeps the model's.
  DType cache_type = DType::Undefined;
  HalfArithmetic halves = HalfArithmetic::InF32;
  /// Whether the last layer attends only for the tokens whose logits are wanted. It then computes their places, and an
  /// NPU's attention takes places only from the step's inputs.
  bool narrows_last_attention = false;
};

/// The inputs of PagedDecoder::step, in order. CachedAttention describes the cache, the places and the table.
enum StepInput : uint8_t {
  kCache,
  kPlaces,
  kTable,
  kTokens,         // I64[T]
  kWanted,         // I64[L]: the tokens whose logits are computed
  kEncoderPlaces,  // only for a decoder that reads an encoder's keys and values
  // A decoder with states takes those last, as F32 [conversations, state_floats]. Each conversation then has equally
  // many tokens, and starts with zeros.
};

struct PagedDecoder {
  /// Appends the tokens' keys and values to the cache, and gives F32 logits [L, vocabulary], and then any states.
  Model step;
  int64_t state_floats = 0;
  int64_t page_bytes = 0;
  int64_t vocabulary = 0;
  /// The description's, or less where the model computes differently from some position on.
  int64_t context_length = 0;

  /// Where the keys and values of one of the encoder's layers go in a page.
  struct EncoderLayer {
    std::string keys_input;
    std::string values_input;
    DType stored = DType::F32;
    int64_t page_offset = 0;
  };
  std::vector<EncoderLayer> encoder_layers;
};

/// Throws ErrorCode::Unsupported, with the node that is the cause, for a model that mixes tokens in any other way
/// than by attention or through states of a fixed size.
PagedDecoder page_decoder(const Model& decoder, const Description& description);

struct PagedEncoder {
  /// (cache, places, table, source): runs the encoder, and appends every position's keys and values to the cache.
  /// `source` is the encoder's first input, with a batch of one.
  Model model;
  ValueInfo source;
  /// The positions that it appends; 0 stands for one for each token of the source.
  int64_t positions = 0;
};

/// `first_step` is the decoder in the form that computes keys and values from the encoder's result. Without it, the
/// encoder must give them itself.
PagedEncoder page_encoder(const Model& encoder, const std::optional<Model>& first_step, const PagedDecoder& decoder,
                          HalfArithmetic halves);

}  // namespace jumar::decoder
