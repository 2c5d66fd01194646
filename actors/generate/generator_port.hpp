#pragma once

#include <jumar/generator.hpp>
#include <jumar/session.hpp>

#include "actors/core/context.hpp"
#include "actors/generate/model_folder.hpp"
#include "messages/plan/plan.hpp"

namespace jumar::actors {

/// A generator, as its host reaches it. It loads the model, and checks each call before the actor sees it.
class GeneratorPort {
 public:
  /// `own_session` is `session`, or null where the session is the host's.
  GeneratorPort(Session& session, std::unique_ptr<Session> own_session, const std::string& folder,
                const GeneratorOptions& options);
  GeneratorPort(const GeneratorPort&) = delete;
  ~GeneratorPort() { close(); }

  Conversation generate(std::span<const int32_t> prompt, const GenerateOptions& options) const;
  GeneratorCounters counters() const;
  /// Only the first call does anything.
  void close();

  int64_t context_length() const { return context_length_; }
  int64_t vocabulary_size() const { return vocabulary_; }
  bool has_encoder() const { return source_.has_value(); }
  const std::vector<int32_t>& stop_tokens() const { return folder_.stop_tokens; }

 private:
  void start(const std::string& folder);
  GraphHandle add_graph(const std::string& id, const Model& model);
  Tensor allocate_cache(int64_t pages_per_conversation, Side side);
  void check_tokens(std::span<const int32_t> tokens, std::string_view what) const;
  /// The encoder's input for a call.
  Tensor source_of(std::span<const int32_t> prompt, const Tensor& features) const;

  std::unique_ptr<Session> own_session_;
  Session& session_;
  const std::shared_ptr<ActorContext> context_;
  const GeneratorOptions options_;
  ModelFolder folder_;
  std::vector<std::string> graphs_;
  Address actor_;

  int64_t context_length_ = 0;
  int64_t vocabulary_ = 0;
  int64_t pages_ = 0;
  int64_t page_bytes_ = 0;
  std::optional<ValueInfo> source_;  // the encoder's input
  int64_t encoder_positions_ = 0;    // of features; for tokens, the most that a call may bring

  const std::shared_ptr<std::atomic<int>> unfinished_ = std::make_shared<std::atomic<int>>(0);
  std::atomic<bool> closed_ = false;
};

}  // namespace jumar::actors
