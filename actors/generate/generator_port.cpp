#include "actors/generate/generator_port.hpp"

#include <malloc.h>

#include <algorithm>
#include <random>

#include "actors/api/session_port.hpp"
#include "actors/generate/generator_actor.hpp"
#include "actors/generate/token_queue.hpp"
#include "hal/device/device_tensor.hpp"
#include "messages/base/pages.hpp"
#include "messages/plan/cache_page.hpp"
#include "runtime/plan/place/precision.hpp"

namespace jumar::actors {
namespace {

/// Positions are 32-bit, and masks are checked over the whole context.
constexpr int64_t kMaxContextLength = int64_t{1} << 20;
/// A longer one could overflow the clock.
constexpr std::chrono::hours kMaxTimeout{24 * 365 * 100};
/// An NPU may read every page of a table, its padding included.
constexpr size_t kShortestTableOnNpu = 8;
/// The sizes that a step is compiled for. Each conversation has equally many tokens.
constexpr int64_t kExampleConversations = 5;
constexpr int64_t kExampleTokens = 7 * kExampleConversations;

void expect_at_least(std::string_view name, int64_t value, int64_t least) {
  if (value < least) fail(ErrorCode::InvalidArgument, "{} must be at least {}, not {}", name, least, value);
}

DType cache_type_named(const std::string& name) {
  if (name.empty()) return DType::Undefined;
  if (name == "fp32") return DType::F32;
  if (name == "fp16") return DType::F16;
  if (name == "bf16") return DType::BF16;
  if (name == "int8") return DType::I8;
  fail(ErrorCode::InvalidArgument, "cache_type is '{}'; give fp32, fp16, bf16 or int8", name);
}

void check_options(const GeneratorOptions& options, const SessionPort& session) {
  if (options.context_length != 0) expect_at_least("context_length", options.context_length, 2);
  expect_at_least("kept_tokens", options.kept_tokens, 0);
  expect_at_least("max_conversations", options.max_conversations, 1);
  expect_at_least("max_queued", options.max_queued, 1);
  expect_at_least("step_tokens", options.step_tokens, 1);
  const SessionOptions& shared = session.options();
  if (session.devices().size() != 1 || !shared.nodes.empty() || shared.distribute == "pipeline") {
    fail(ErrorCode::Unsupported, "a generator runs on one device of this machine; make one for each device");
  }
}

/// A batch to compile for. Its sizes differ from each other and from 1, so that the plan serves all sizes.
Batch example_batch(bool encodes, bool reads_encoder, int64_t tokens) {
  constexpr int64_t kWanted = 3;
  return {.encodes = encodes,
          .places = std::vector<int32_t>(2 * tokens),
          .table = std::vector<int32_t>(tokens + 1),
          .tokens = std::vector<int64_t>(tokens),
          .wanted = std::vector<int64_t>(kWanted),
          .encoder_places = std::vector<int32_t>(reads_encoder ? 2 * tokens : 0)};
}

Dims shape_with_open_axes(const ValueInfo& declared, int64_t size) {
  Dims shape;
  for (const Dimension& axis : *declared.shape) shape.push_back(axis.size >= 0 ? axis.size : size);
  return shape;
}

/// Loads the step for a cache on the device, or on the host if the device cannot attend over it. Returns the small
/// cache that it was loaded with.
Tensor load_step(const GraphHandle& step, const Batch& example, hal::Device& device,
                 const decoder::PagedDecoder& decoder) {
  const Dims shape = {2, decoder.page_bytes};
  Tensor states;
  if (decoder.state_floats > 0) states = Tensor(DType::F32, {kExampleConversations, decoder.state_floats}, nullptr);
  if (!device.profile().is_host()) {
    const Tensor on_device = hal::allocate_tensor(device, DType::U8, shape);
    try {
      step.load(inputs_of(example, on_device, states));
      return on_device;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::Unsupported) throw;
    }
  }
  const Tensor on_host(DType::U8, shape, nullptr);
  step.load(inputs_of(example, on_host, states));
  return on_host;
}

}  // namespace

GeneratorPort::GeneratorPort(Session& session, std::unique_ptr<Session> own_session, const std::string& folder,
                             const GeneratorOptions& options)
    : own_session_(std::move(own_session)),
      session_(session),
      context_(session.port()->context().shared_from_this()),
      options_(options) {
  check_options(options, *session.port());
  try {
    start(folder);
  } catch (const Error& error) {
    close();
    throw error.within("the model in '" + folder + "'");
  }
#ifdef __GLIBC__
  // Tracing and compiling leave megabytes of small freed blocks, which decoding would never use again.
  malloc_trim(0);
#endif
}

void GeneratorPort::start(const std::string& folder) {
  folder_ = read_model_folder(folder);
  decoder::Description description = folder_.description;
  const CompileOptions& compile = session_.port()->options().graph.compile;
  const std::shared_ptr<hal::Device> device = session_.port()->devices().front()->current();
  // On an NPU, `precision` narrows every product, and those of attention are in the type of the cache.
  const bool follows_precision = options_.cache_type.empty() && !device->profile().is_host();
  description.cache_type = cache_type_named(follows_precision ? compile.precision : options_.cache_type);
  description.halves = half_arithmetic(compile, device->profile());
  description.narrows_last_attention = device->profile().is_host();
  if (options_.context_length > 0)
    description.context_length = std::min(description.context_length, options_.context_length);
  description.context_length = std::min(description.context_length, kMaxContextLength);
  expect_at_least("the model's context length", description.context_length, 2);

  const Model model = session_.load(folder_.decoder_path);
  const decoder::PagedDecoder paged = decoder::page_decoder(model, description);
  const bool has_encoder = !paged.encoder_layers.empty();
  if (has_encoder == folder_.encoder_path.empty()) {
    fail(ErrorCode::InvalidModel, "its decoder and its configuration disagree on whether there is an encoder");
  }
  context_length_ = paged.context_length;
  vocabulary_ = paged.vocabulary;
  page_bytes_ = paged.page_bytes;
  check_tokens(folder_.suppression.always, "suppress_tokens");
  check_tokens(folder_.suppression.at_first, "begin_suppress_tokens");

  // The weights go to the device first, since the cache takes a share of what they leave.
  const std::string name = "generator " + std::to_string(context_->next_id());
  const GraphHandle step = add_graph(name, paged.step);
  const Tensor no_cache = load_step(step, example_batch(false, has_encoder, kExampleTokens), *device, paged);
  GeneratorParts parts{.step = step.port(),
                       .vocabulary = vocabulary_,
                       .state_floats = paged.state_floats,
                       .suppression = folder_.suppression};
  if (has_encoder) {
    std::optional<Model> first_step;
    if (folder_.first_step_path == folder_.decoder_path) {
      first_step = model;
    } else if (!folder_.first_step_path.empty()) {
      first_step = session_.load(folder_.first_step_path, {.defer_weights = true});
    }
    const decoder::PagedEncoder encoder =
        decoder::page_encoder(session_.load(folder_.encoder_path), first_step, paged, description.halves);
    source_ = encoder.source;
    encoder_positions_ = encoder.positions > 0 ? encoder.positions : folder_.description.context_length;
    const GraphHandle graph = add_graph(name + " encoder", encoder.model);
    const Tensor source(source_->dtype, shape_with_open_axes(*source_, kExampleTokens), nullptr);
    graph.load(inputs_of(example_batch(true, false, encoder.positions > 0 ? encoder.positions : kExampleTokens),
                         no_cache, source));
    parts.encoder = graph.port();
  }

  // A conversation must fit the cache when it is alone.
  const int64_t encoder_pages = pages_for(encoder_positions_);
  parts.cache = allocate_cache(pages_for(context_length_) + encoder_pages, hal::side_of(no_cache));
  pages_ = parts.cache.shape()[0];
  if (pages_ <= encoder_pages) {
    fail(ErrorCode::ResourceExhausted, "its cache needs at least {} bytes; raise cache_bytes or device_memory",
         (encoder_pages + 1) * page_bytes_);
  }
  context_length_ = std::min(context_length_, (pages_ - encoder_pages) * kPageTokens);
  parts.limits = {pages_, options_.kept_tokens / kPageTokens, options_.max_conversations, options_.step_tokens};
  parts.limits.is_recurrent = paged.state_floats > 0;
  if (hal::side_of(no_cache) == Side::Device && !device->profile().is_host()) {
    parts.limits.shortest_table = kShortestTableOnNpu;
  }
  actor_ = session_.port()->spawn_generator(name, make_generator_actor(std::move(parts)));
}

GraphHandle GeneratorPort::add_graph(const std::string& id, const Model& model) {
  GraphHandle graph = session_.add(id, model, GraphOptions{.compile = session_.port()->options().graph.compile});
  graphs_.push_back(id);
  return graph;
}

Tensor GeneratorPort::allocate_cache(int64_t pages_per_conversation, Side side) {
  const std::shared_ptr<hal::Device> device = session_.port()->devices().front()->current();
  const bool on_device = side == hal::own_side(device->profile());
  const hal::MemoryUse use = device->memory_use();
  uint64_t bytes = options_.cache_bytes;
  if (bytes == 0) {
    bytes = (on_device ? use.limit - use.weights - use.working : hal::available_memory()) / 2;
    // A strict device writes to all memory that it hands out.
    if (device->options().strict) bytes = std::min<uint64_t>(bytes, pages_per_conversation * page_bytes_);
  }
  const int64_t useful = (pages_per_conversation + 1) * options_.max_conversations + options_.kept_tokens / kPageTokens;
  const auto affordable = static_cast<int64_t>(std::min<uint64_t>(bytes, kMaxTensorBytes)) / page_bytes_;
  const Dims shape = {std::min(useful, affordable), page_bytes_};
  if (on_device || shape[0] == 0) return hal::allocate_tensor(*device, DType::U8, shape);
  return {DType::U8, shape, allocate_untouched_pages(shape[0] * page_bytes_)};
}

void GeneratorPort::check_tokens(std::span<const int32_t> tokens, std::string_view what) const {
  for (const int32_t token : tokens) {
    if (token < 0 || token >= vocabulary_) {
      fail(ErrorCode::InvalidArgument, "{} has the token {}, but the model's are 0 to {}", what, token,
           vocabulary_ - 1);
    }
  }
}

Tensor GeneratorPort::source_of(std::span<const int32_t> prompt, const Tensor& features) const {
  const bool takes_features = source_ && !is_integer(source_->dtype);
  if (takes_features != (features.dtype() != DType::Undefined)) {
    if (!takes_features) fail(ErrorCode::InvalidArgument, "the model takes no features");
    fail(ErrorCode::InvalidArgument, "the model's encoder needs features, as {}", source_->describe());
  }
  if (!source_) return {};
  if (takes_features) {
    Dims shape = features.shape();
    if (shape.size() + 1 == source_->shape->size()) shape.insert(shape.begin(), 1);
    const auto fits = [](int64_t size, const Dimension& axis) { return axis.size < 0 || axis.size == size; };
    if (features.dtype() != source_->dtype || !features.has_data() ||
        !std::ranges::equal(shape, *source_->shape, fits)) {
      fail(ErrorCode::InvalidArgument, "the features should be {}, but are {}", source_->describe(),
           features.describe());
    }
    return features.reshaped(shape).clone();
  }
  if (std::ssize(prompt) > encoder_positions_) {
    fail(ErrorCode::LimitExceeded, "the prompt has {} tokens, but the encoder takes at most {}", prompt.size(),
         encoder_positions_);
  }
  const Dims shape = {1, std::ssize(prompt)};
  if (source_->dtype == DType::I32) return Tensor::copy_of(DType::I32, shape, std::as_bytes(prompt));
  return Tensor::of(shape, std::vector<int64_t>(prompt.begin(), prompt.end()));
}

Conversation GeneratorPort::generate(std::span<const int32_t> prompt, const GenerateOptions& options) const {
  if (prompt.empty()) fail(ErrorCode::InvalidArgument, "the prompt has no token");
  check_tokens(prompt, "the prompt");
  check_tokens(options.stop_tokens, "stop_tokens");
  check_sampling(options.sampling);
  const int64_t new_tokens = options.max_new_tokens.value_or(context_length_);
  expect_at_least("max_new_tokens", new_tokens, 0);
  const SamplingOptions& sampling = options.sampling;
  fb::GenerateFields fields{.prompt = {prompt.begin(), prompt.end()},
                            .stop_tokens = options.stop_tokens,
                            .encoder_positions = encoder_positions_,
                            .speculate = options.speculate,
                            .temperature = sampling.temperature,
                            .top_k = sampling.top_k,
                            .top_p = sampling.top_p,
                            .repetition_penalty = sampling.repetition_penalty,
                            .seed = sampling.seed ? *sampling.seed : std::random_device()(),
                            .log_probabilities = sampling.log_probabilities};
  const Tensor source = source_of(prompt, options.features);
  if (source_ && is_integer(source_->dtype)) {
    fields.encoder_positions = std::ssize(prompt);
    fields.prompt = {folder_.start_token};
  }
  const int64_t length = std::ssize(fields.prompt);
  if (length >= context_length_) {
    fail(ErrorCode::LimitExceeded, "the prompt has {} tokens, but the context holds {} with the answer; {}", length,
         context_length_,
         context_length_ == (pages_ - pages_for(encoder_positions_)) * kPageTokens ? "shorten it, or raise cache_bytes"
                                                                                   : "shorten it");
  }
  fields.max_length = length + std::min(new_tokens, context_length_ - length);
  if (!options.ignore_eos) std::ranges::copy(folder_.stop_tokens, std::back_inserter(fields.stop_tokens));
  if (options.timeout) fields.timeout_ns = std::clamp<hal::Duration>(*options.timeout, {}, kMaxTimeout).count();

  const ActorContext::KeepOpen open(*context_);
  if (!open || closed_ || context_->has_stopped()) fail(ErrorCode::NotFound, "the generator was closed");
  if (unfinished_->fetch_add(1) >= options_.max_queued) {
    --*unfinished_;
    fail(ErrorCode::ResourceExhausted, "{} conversations are unfinished; wait for one, or raise max_queued",
         options_.max_queued);
  }
  const auto queue = std::make_shared<TokenQueue>(context_, actor_, unfinished_);
  fields.conversation = queue->conversation();
  if (new_tokens == 0) {
    queue->make_listener()->deliver(Message::of<fb::Generated>({.finish = fb::Finish::Length}));
  } else {
    send(queue->make_listener(), actor_, Message::of<fb::Generate>(fields, Values{source}));
  }
  return Conversation(queue);
}

GeneratorCounters GeneratorPort::counters() const {
  if (closed_) fail(ErrorCode::NotFound, "the generator was closed");
  const auto answer = context_->ask<fb::InspectGenerator>(actor_);
  const fb::GeneratorInspected& found = answer.body();
  return {.running = found.running(),
          .waiting = found.waiting(),
          .pages_in_use = found.pages_in_use(),
          .pages_touched = found.pages_touched(),
          .pages = pages_,
          .page_bytes = page_bytes_,
          .steps = found.steps(),
          .computed_tokens = found.computed_tokens(),
          .shared_tokens = found.shared_tokens(),
          .preemptions = found.preemptions(),
          .drafted_tokens = found.drafted_tokens(),
          .accepted_drafts = found.accepted_drafts()};
}

void GeneratorPort::close() {
  if (closed_.exchange(true)) return;
  if (own_session_) return own_session_->finalize();
  try {
    if (actor_) context_->ask<fb::StopGenerator>(actor_);
    for (const std::string& id : graphs_) session_.remove(id);
  } catch (const Error& error) {
    // A session that has ended took the actor and the graphs with it.
    if (error.code() != ErrorCode::NotFound) context_->log(LogLevel::Warning, error.what());
  }
}

}  // namespace jumar::actors
