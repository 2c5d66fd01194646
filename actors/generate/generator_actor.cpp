#include "actors/generate/generator_actor.hpp"

#include <algorithm>
#include <map>

#include "actors/core/background.hpp"
#include "actors/core/stop_token.hpp"
#include "actors/generate/state_rows.hpp"
#include "actors/graph/admission.hpp"
#include "messages/base/pages.hpp"

namespace jumar::actors {
namespace {

/// A step that fails is planned again, since it changed nothing that another step reads. A conversation ends with the
/// error once so many steps with it have failed in a row.
constexpr int kMaxFailedSteps = 3;

/// What stays the same throughout a conversation.
struct Rules {
  Sampler sampler;
  bool scores = false;
  std::vector<int32_t> stop_tokens;
  int64_t max_length = 0;
};

/// What the sampling job needs to know of one member of a step.
struct Choice {
  Batch::Member member;
  std::shared_ptr<const Rules> rules;
  int64_t length = 0;
  std::vector<int32_t> earlier;  // its tokens, where the sampler reads them
};

/// Takes a token from each of the member's rows, for as long as the drafts turn out right.
void choose_tokens(Choice& choice, const Tensor& logits, fb::GeneratedFields& result) {
  const Rules& rules = *choice.rules;
  const int64_t vocabulary = logits.shape()[1];
  const std::vector<int32_t>& drafts = choice.member.drafts;
  for (int64_t row = 0; row <= std::ssize(drafts); ++row) {
    const auto own_logits = logits.values<float>().subspan((choice.member.first_row + row) * vocabulary, vocabulary);
    const Token token = rules.sampler.choose(own_logits, choice.length + row, choice.earlier);
    choice.earlier.push_back(token.id);
    result.tokens.push_back(token.id);
    if (rules.scores) result.log_probabilities.push_back(token.log_probability);
    for (const auto& [id, log_probability] : token.alternatives) result.alternatives.emplace_back(id, log_probability);

    if (choice.length + row + 1 == rules.max_length) result.finish = fb::Finish::Length;
    if (std::ranges::count(rules.stop_tokens, token.id) > 0) result.finish = fb::Finish::Stop;
    if (result.finish != fb::Finish::NotYet || (row < std::ssize(drafts) && token.id != drafts[row])) return;
  }
}

class GeneratorActor final : public Actor {
 public:
  explicit GeneratorActor(GeneratorParts parts) : parts_(std::move(parts)), scheduler_(parts_.limits) {}

 private:
  struct Conversation {
    Address listener;
    std::shared_ptr<const Rules> rules;
    Tensor source;
    StateRow states;  // after the tokens that its pages hold
    hal::TimerId deadline = 0;
    int failed_steps = 0;
  };

  /// The batch that is under way: first on the graph, and then in the sampling job.
  struct Step {
    Batch batch;
    uint64_t request = 0;
    Address graph;  // null once it has answered
    std::shared_ptr<StopToken> stop_token;
  };

  void receive(Message& message) override {
    switch (message.kind()) {
      case fb::Body::Generate: start_conversation(message); break;
      case fb::Body::Cancel: cancel(message.body<fb::Cancel>()); break;
      case fb::Body::Done: on_step_computed(message); break;
      case fb::Body::Generated: pass_on(message); break;
      case fb::Body::StepSampled: step_.reset(); break;
      case fb::Body::InspectGenerator: report(message.sender); break;
      case fb::Body::StopGenerator: stop(message.sender); break;
      default: unexpected(message);
    }
    carry_on();
  }

  void crashed(const Error& error) override {
    Actor::crashed(error);
    if (step_ && !step_->graph) step_.reset();
    end_all(error);
    carry_on();
  }

  void carry_on() {
    if (!step_ && !conversations_.empty()) start_step();
    if (step_ || !stopping_) return;
    parts_ = {};
    for (const Address& asker : stop_askers_) answer<fb::StopGenerator>(asker);
    quit();
  }

  void start_conversation(Message& message) {
    fb::GenerateFields fields = message.fields<fb::Generate>();
    const uint64_t id = fields.conversation;
    JUMAR_ASSERT(!conversations_.contains(id));
    const SamplingOptions sampling{.temperature = fields.temperature,
                                   .top_k = fields.top_k,
                                   .top_p = fields.top_p,
                                   .repetition_penalty = fields.repetition_penalty,
                                   .seed = fields.seed,
                                   .log_probabilities = fields.log_probabilities};
    Conversation conversation{
        .listener = message.sender,
        .rules = std::make_shared<const Rules>(Sampler(sampling, parts_.suppression, std::ssize(fields.prompt)),
                                               sampling.log_probabilities.has_value(), std::move(fields.stop_tokens),
                                               fields.max_length)};
    if (parts_.encoder) conversation.source = message.payload<fb::Generate>().at(0).tensor;
    scheduler_.add({id, std::move(fields.prompt), fields.max_length, fields.encoder_positions, fields.speculate});
    if (fields.timeout_ns) {
      conversation.deadline = context().executor().after(hal::Duration(*fields.timeout_ns), [id, address = self()] {
        send(address, address, Message::of<fb::Cancel>({.request = id, .reason = fb::StopReason::DeadlineExceeded}));
      });
    }
    conversations_.emplace(id, std::move(conversation));
    if (stopping_) end_all(closed());
  }

  void cancel(const fb::Cancel& request) {
    if (conversations_.contains(request.request())) end_with(request.request(), error_for(request.reason()));
  }

  void stop(const Address& asker) {
    stopping_ = true;
    stop_askers_.push_back(asker);
    end_all(closed());
  }

  static Error closed() { return {ErrorCode::Cancelled, "the generator was closed"}; }

  void end_all(const Error& error) {
    while (!conversations_.empty()) end_with(conversations_.begin()->first, error);
  }

  void end_with(uint64_t id, const Error& error) {
    end(id, Message::of<fb::Generated>({.conversation = id, .outcome = outcome_of(error)}));
  }

  void end(uint64_t id, Message&& last) {
    const Conversation conversation = std::move(conversations_.extract(id).mapped());
    if (conversation.deadline != 0) context().executor().cancel(conversation.deadline);
    scheduler_.remove(id);
    tell(conversation.listener, std::move(last));

    const auto goes_on = [&](const Batch::Member& member) { return conversations_.contains(member.conversation); };
    if (step_ && step_->graph && std::ranges::none_of(step_->batch.members, goes_on)) {
      step_->stop_token->raise(fb::StopReason::Cancelled);
      tell(step_->graph, Message::of<fb::Cancel>({.request = step_->request}));
    }
  }

  void start_step() {
    Batch batch = scheduler_.plan();
    for (const uint64_t id : batch.preempted) conversations_.at(id).states = {};
    GraphPort& graph = batch.encodes ? *parts_.encoder : *parts_.step;
    RunOptions options;
    try {
      std::vector<StateRow> rows_to_copy;
      const Tensor extra =
          batch.encodes ? conversations_.at(batch.members.at(0).conversation).source : states_for(batch, rows_to_copy);
      if (!batch.encodes) options.into = {buffer_for_logits(std::ssize(batch.wanted))};
      AdmittedRequest request = admit(graph, inputs_of(batch, parts_.cache, extra), options);
      request.operands.stop_token = std::make_shared<StopToken>();
      step_ = Step{std::move(batch), request.fields.request, request.entry(), request.operands.stop_token};
      if (rows_to_copy.empty()) return request.send(self());
      context().executor().post_slow(
          [request = std::move(request), rows = std::move(rows_to_copy), extra, address = self()]() mutable {
            copy_rows(std::exchange(rows, {}), extra);
            request.send(address);
          });
    } catch (const Error& error) {
      // A session that ends removes its graphs, perhaps before this actor has heard of it.
      end_all(error.code() == ErrorCode::NotFound ? closed() : error);
    }
  }

  /// One buffer serves all steps. The device would keep one for each size that it has met.
  Tensor buffer_for_logits(int64_t rows) {
    if (rows > logit_rows_) {
      logits_ = allocate_untouched_pages(2 * rows * parts_.vocabulary * sizeof(float));
      logit_rows_ = 2 * rows;
    }
    return {DType::F32, {rows, parts_.vocabulary}, logits_};
  }

  /// Mostly a step has the members of the last, and takes that one's states as they are. Otherwise this returns new
  /// memory, which `rows_to_copy` must fill.
  Tensor states_for(const Batch& batch, std::vector<StateRow>& rows_to_copy) const {
    if (parts_.state_floats == 0) return {};
    std::vector<StateRow> rows;
    for (const Batch::Member& member : batch.members) rows.push_back(conversations_.at(member.conversation).states);
    if (are_whole_tensor(rows)) return rows[0].tensor;
    rows_to_copy = std::move(rows);
    return {DType::F32, {std::ssize(batch.members), parts_.state_floats}};
  }

  void on_step_computed(Message& message) {
    step_->graph = nullptr;
    const std::optional<Error> error = error_of(message.body<fb::Done>().failure());
    std::vector<Choice> choices;
    const Values& outputs = message.payload<fb::Done>().outputs;
    for (int64_t index = 0; index < std::ssize(step_->batch.members); ++index) {
      const Batch::Member& member = step_->batch.members[index];
      const auto found = conversations_.find(member.conversation);
      if (found == conversations_.end()) continue;
      Conversation& conversation = found->second;
      conversation.failed_steps = error ? conversation.failed_steps + 1 : 0;
      if (!error && parts_.state_floats > 0 && !step_->batch.encodes)
        conversation.states = {outputs.at(1).tensor, index};
      if (error) {
        if (conversation.failed_steps == kMaxFailedSteps) end_with(member.conversation, *error);
      } else if (member.samples) {
        const std::span<const int32_t> tokens = scheduler_.tokens(member.conversation);
        Choice& choice = choices.emplace_back(member, conversation.rules, std::ssize(tokens));
        if (choice.rules->sampler.needs_earlier_tokens()) choice.earlier.assign(tokens.begin(), tokens.end());
      } else {
        scheduler_.advance(member, {});
      }
    }
    if (choices.empty()) {
      step_.reset();
    } else {
      sample(std::move(choices), outputs.at(0).tensor);
    }
  }

  /// Sampling takes microseconds for each row, so it is a short job, which needs no other thread to wake.
  void sample(std::vector<Choice> choices, Tensor logits) {
    hal::Executor& executor = context().executor();
    executor.post([&executor, address = self(), choices = std::move(choices), logits = std::move(logits)]() mutable {
      std::vector<std::optional<Message>> results(choices.size());
      executor.workers().parallel_for(std::ssize(choices), [&](int64_t index, int) {
        Choice& choice = choices[index];
        results[index] = run_job<fb::Generated>({.conversation = choice.member.conversation},
                                                [&](auto& result) { choose_tokens(choice, logits, result.fields); });
      });
      logits = {};
      for (std::optional<Message>& result : results) send(address, address, std::move(*result));
      send(address, address, Message::of<fb::StepSampled>());
    });
  }

  void pass_on(Message& message) {
    const auto& generated = message.body<fb::Generated>();
    const uint64_t id = generated.conversation();
    if (!conversations_.contains(id)) return;
    const bool failed = error_in(generated).has_value();
    if (!failed) {
      const auto member = std::ranges::find(step_->batch.members, id, &Batch::Member::conversation);
      scheduler_.advance(*member, {generated.tokens()->data(), generated.tokens()->size()});
    }
    if (failed || generated.finish() != fb::Finish::NotYet) {
      end(id, std::move(message));
    } else {
      tell(conversations_.at(id).listener, std::move(message));
    }
  }

  void report(const Address& asker) const {
    const GeneratorCounters counters = scheduler_.counters();
    answer<fb::InspectGenerator>(asker, {.running = counters.running,
                                         .waiting = counters.waiting,
                                         .pages_in_use = counters.pages_in_use,
                                         .pages_touched = counters.pages_touched,
                                         .steps = counters.steps,
                                         .computed_tokens = counters.computed_tokens,
                                         .shared_tokens = counters.shared_tokens,
                                         .preemptions = counters.preemptions,
                                         .drafted_tokens = counters.drafted_tokens,
                                         .accepted_drafts = counters.accepted_drafts});
  }

  GeneratorParts parts_;
  Scheduler scheduler_;
  std::map<uint64_t, Conversation> conversations_;
  std::optional<Step> step_;
  std::shared_ptr<void> logits_;
  int64_t logit_rows_ = 0;  // that it has room for
  bool stopping_ = false;
  Addresses stop_askers_;
};

template <class T>
Tensor list_of(const std::vector<T>& values) {
  return Tensor::of({std::ssize(values)}, values);
}

Tensor pairs_of(const std::vector<int32_t>& values) { return Tensor::of({std::ssize(values) / 2, 2}, values); }

}  // namespace

std::unique_ptr<Actor> make_generator_actor(GeneratorParts parts) {
  return std::make_unique<GeneratorActor>(std::move(parts));
}

std::vector<Value> inputs_of(const Batch& batch, const Tensor& cache, const Tensor& extra) {
  std::vector<Value> inputs = {cache, pairs_of(batch.places), list_of(batch.table)};
  if (batch.encodes) {
    inputs.emplace_back(extra);
    return inputs;
  }
  inputs.emplace_back(list_of(batch.tokens));
  inputs.emplace_back(list_of(batch.wanted));
  if (!batch.encoder_places.empty()) inputs.emplace_back(pairs_of(batch.encoder_places));
  if (extra.dtype() != DType::Undefined) inputs.emplace_back(extra);
  return inputs;
}

}  // namespace jumar::actors
