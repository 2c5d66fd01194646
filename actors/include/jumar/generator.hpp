#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <jumar/options.hpp>

// Generates tokens from a language model, for many conversations at once. Every call is thread-safe, and reports
// failure by throwing jumar::Error. docs/generation.md describes the options.

namespace jumar {

class Session;

namespace actors {
class GeneratorPort;
class TokenQueue;
}  // namespace actors

struct GeneratorOptions {
  /// The type that keys and values are kept in: "fp32", "fp16", "bf16" or "int8". Empty keeps the model's.
  std::string cache_type;
  /// The most memory that keys and values take. 0 allows half of what the weights leave of the device's memory.
  uint64_t cache_bytes = 0;
  /// The most tokens in a conversation. 0 takes the model's limit.
  int64_t context_length = 0;
  /// So many tokens of ended conversations stay cached for later prompts, even where that takes more memory.
  int64_t kept_tokens = 0;
  /// Conversations that advance at once. Others wait for their turn.
  int max_conversations = 64;
  /// Conversations that may be unfinished at once. More are refused with ErrorCode::ResourceExhausted.
  int max_queued = 1024;
  /// Tokens of prompts in one step. While other conversations are decoding, it is a quarter of this.
  int step_tokens = 256;
};

struct SamplingOptions {
  /// 0 takes the likeliest token.
  float temperature = 0;
  /// Draws only from so many of the likeliest tokens; 0 is no limit.
  int top_k = 0;
  /// Of those, draws only from the fewest whose probabilities add up to this.
  float top_p = 1;
  /// Divides the positive logits of tokens that the conversation has, and multiplies their negative ones.
  float repetition_penalty = 1;
  /// Without one, each conversation gets a random seed.
  std::optional<uint64_t> seed;
  /// If set, each token has its log-probability, and so many of the likeliest alternatives.
  std::optional<int> log_probabilities;
};

struct GenerateOptions {
  /// Without it, the conversation goes on until a stop token or the end of the context.
  std::optional<int64_t> max_new_tokens;
  SamplingOptions sampling;
  /// Tokens that end the conversation, beside the model's own. The one that ends it is its last.
  std::vector<int32_t> stop_tokens;
  /// Goes on past the model's own stop tokens.
  bool ignore_eos = false;
  /// Guesses that the text repeats itself, and checks several tokens in one step. The tokens do not change.
  bool speculate = false;
  /// Counted from the call. Past it, the conversation ends with ErrorCode::DeadlineExceeded.
  std::optional<std::chrono::nanoseconds> timeout;
  /// The input of an encoder that takes no tokens, such as Whisper's spectrogram. It is copied.
  Tensor features;
};

/// Log-probabilities are those of the model's own distribution, before temperature, penalties and limits.
struct Token {
  struct Alternative {
    int32_t id = 0;
    float log_probability = 0;

    bool operator==(const Alternative&) const = default;
  };

  int32_t id = 0;
  float log_probability = 0;
  std::vector<Alternative> alternatives;  // likeliest first

  bool operator==(const Token&) const = default;
};

enum class FinishReason : uint8_t {
  Stop,    // a stop token
  Length,  // max_new_tokens, or the end of the context
};

struct GeneratorCounters {
  // At this moment.
  int64_t running = 0;
  int64_t waiting = 0;
  int64_t pages_in_use = 0;
  int64_t pages_touched = 0;  // those that take memory: the most that were ever needed at once
  int64_t pages = 0;
  int64_t page_bytes = 0;
  // So far.
  int64_t steps = 0;
  int64_t computed_tokens = 0;  // all that went through the model
  int64_t shared_tokens = 0;    // of prompts, found in the cache
  int64_t preemptions = 0;
  int64_t drafted_tokens = 0;
  int64_t accepted_drafts = 0;
};

/// The tokens that follow one prompt, as they come. Destroying it cancels the conversation.
class JUMAR_API Conversation {
 public:
  explicit Conversation(std::shared_ptr<actors::TokenQueue> queue) : queue_(std::move(queue)) {}
  Conversation(Conversation&&) noexcept = default;
  Conversation& operator=(Conversation&& other) noexcept;
  ~Conversation();

  /// Waits for the next token, lending the calling thread to the session. After the last one it gives nothing, or
  /// throws the error that ended the conversation.
  std::optional<Token> next();
  /// Waits until next() would return at once. False if `timeout` passed first.
  bool wait_for(std::chrono::nanoseconds timeout) const;
  /// Calls `callback` once next() would return at once, on the thread that the session keeps for callbacks.
  void when_ready(std::function<void()> callback) const;
  /// Ends the conversation with ErrorCode::Cancelled, unless it ends otherwise first. Returns at once.
  void cancel() const;
  /// Known once next() has given the last token.
  std::optional<FinishReason> finish_reason() const;

 private:
  std::shared_ptr<actors::TokenQueue> queue_;
};

/// A language model, from a folder as onnxruntime-genai's builder or Optimum writes it.
///
///   Generator generator("smollm2");
///   Conversation answer = generator.generate(prompt, {.max_new_tokens = 100});
///   while (const std::optional<Token> token = answer.next()) show(token->id);
class JUMAR_API Generator {
 public:
  /// With a session of its own.
  explicit Generator(const std::string& folder, SessionOptions session_options = {},
                     const GeneratorOptions& options = {});
  /// On `session`, which must have one device and outlive the generator.
  Generator(Session& session, const std::string& folder, const GeneratorOptions& options = {});
  Generator(Generator&&) noexcept;
  Generator& operator=(Generator&&) noexcept;
  ~Generator();

  /// Starts a conversation and returns at once. Its tokens do not depend on any other conversation. For a model whose
  /// encoder takes tokens, such as T5, `prompt` is the encoder's input.
  Conversation generate(std::span<const int32_t> prompt, const GenerateOptions& options = {}) const;

  /// The most tokens that a prompt and its answer may have together.
  int64_t context_length() const;
  int64_t vocabulary_size() const;
  bool has_encoder() const;
  /// The model's own stop tokens.
  const std::vector<int32_t>& stop_tokens() const;
  GeneratorCounters counters() const;

  /// Cancels every conversation, and frees the model and the cache. The destructor calls it.
  void close();

 private:
  std::unique_ptr<actors::GeneratorPort> port_;
};

}  // namespace jumar
