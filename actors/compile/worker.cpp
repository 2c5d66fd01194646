#include "actors/compile/worker.hpp"

#include "actors/compile/job.hpp"
#include "actors/core/background.hpp"
#include "hal/cpu/lent_workers.hpp"
#include "messages/base/pages.hpp"
#include "runtime/batch/lengths.hpp"
#include "runtime/batch/rows.hpp"

namespace jumar::actors {

/// A job between its two halves.
struct TracedJob {
  CompileOptions options;
  Target target;
  Digest cache_key;
  std::optional<PreparedSlice> slice;
  std::vector<SupportQuestion> questions;
};

namespace {

/// One job, as its background work sees it.
struct Compilation {
  fb::CompileSliceFields fields;
  std::shared_ptr<const CompileJob> job;
  std::shared_ptr<CompileContext> shared;

  /// The first half: finds the plan in the cache, or else traces the slice.
  Preparation prepare(const ActorContext& context) const {
    throw_if_unwanted();
    PagePool pages(hal::cpu::LentWorkers::spread);
    const PagePool::Use use(pages);
    const GraphDefinition& definition = *job->definition;

    const auto traced = std::make_shared<TracedJob>();
    traced->options = definition.options().compile;
    traced->target = shared->devices.at(fields.device)->target();
    traced->target.max_streams = fields.max_streams;
    traced->target.boundary = job->boundary;
    Region region = job->region;
    if (fields.gear) {
      const Gear& gear = definition.options().gears.at(*fields.gear);
      traced->options.batch_label = gear.label;
      region = definition.gear_region(gear);
    }
    if (shared->cache) {
      traced->cache_key =
          combine(combine(region.key, {fields.for_batches}), digest_of(traced->options, traced->target));
    }
    if (shared->cache && !fields.skip_cache) {
      const hal::cpu::LentWorkers lent(context.executor().workers());
      SlicePtr cached = shared->cache->find(traced->cache_key, job->inputs, job->region, definition.model(),
                                            shared->constants, traced->target.extensions.engines);
      if (cached) return {.cached = std::move(cached)};
    }
    traced->slice = prepare_slice(region, job->inputs, traced->options, traced->target, shared->constants);
    traced->questions = support_questions(*traced->slice, traced->target, shared->constants);
    return {.traced = traced};
  }

  /// The second half: makes the plan, and stores it in the cache.
  SlicePtr finish(TracedJob& traced, SupportAnswers answers, const ActorContext& context) const {
    throw_if_unwanted();
    PagePool pages;
    const PagePool::Use use(pages);

    PreparedSlice prepared = *std::exchange(traced.slice, std::nullopt);
    const bool independent_rows = fields.for_batches && has_independent_rows(prepared.traced);
    const std::optional<int> length_mask = independent_rows ? find_length_mask(prepared.traced) : std::nullopt;
    const auto slice = std::make_shared<CompiledSlice>(
        finish_slice(std::move(prepared), std::move(answers), traced.options, traced.target, shared->constants));
    slice->independent_rows = independent_rows;
    if (skips_padding(slice->plan)) slice->length_mask = length_mask;
    if (!shared->cache) return slice;
    try {
      const hal::cpu::LentWorkers lent(context.executor().workers());  // storing packs the weights
      shared->cache->store(traced.cache_key, *slice, job->region, job->definition->model());
    } catch (...) {
      context.log(LogLevel::Warning, current_error().within("the plan was not cached").what());
    }
    return slice;
  }

  void throw_if_unwanted() const {
    if (job->graph_stopped.stop_requested()) fail(ErrorCode::Cancelled, "the graph was removed");
  }
};

class CompileWorker final : public Actor {
 public:
  CompileWorker(Address session, Address placer, std::shared_ptr<CompileContext> shared)
      : session_(std::move(session)), placer_(std::move(placer)), shared_(std::move(shared)) {}

 private:
  void receive(Message& message) override {
    switch (message.kind()) {
      case fb::Body::CompileSlice: return start(message);
      case fb::Body::SlicePrepared: return prepared(message);
      case fb::Body::Placed: return placed(message);
      case fb::Body::SliceFinished: return finished(message);
      case fb::Body::CheckSupport: return check_support(message);
      case fb::Body::Stop: return quit();
      default: unexpected(message);
    }
  }

  void crashed(const Error& error) override {
    tell(session_, Message::of<fb::WorkerCrashed>({.outcome = outcome_of(error)}));
    quit();
  }

  void start(Message& message) {
    current_ = {message.fields<fb::CompileSlice>(), std::move(message.payload<fb::CompileSlice>()), shared_};
    auto work = [job = current_, &context = context()](JobResult<fb::SlicePrepared>& result) {
      result.payload = job.prepare(context);
    };
    run_in_background<fb::SlicePrepared>(*this, self(), {}, std::move(work));
  }

  void prepared(Message& message) {
    Preparation& preparation = message.payload<fb::SlicePrepared>();
    const std::optional<Error> error = error_in(message.body<fb::SlicePrepared>());
    if (error || preparation.cached) {
      report({.from_cache = !error, .outcome = outcome_of(error)}, std::move(preparation.cached));
      return;
    }
    traced_ = std::move(preparation.traced);
    JUMAR_ASSERT(traced_);
    tell(placer_, Message::of<fb::Place>({.job = current_.fields.job, .device = current_.fields.device},
                                         std::move(traced_->questions)));
  }

  void placed(Message& message) {
    JUMAR_ASSERT(traced_ && message.body<fb::Placed>().job() == current_.fields.job);
    auto work = [job = current_, traced = std::move(traced_), answers = std::move(message.payload<fb::Placed>()),
                 &context = context()](JobResult<fb::SliceFinished>& result) mutable {
      result.payload = job.finish(*traced, std::move(answers), context);
    };
    run_in_background<fb::SliceFinished>(*this, self(), {}, std::move(work));
  }

  void finished(Message& message) {
    report({.outcome = outcome_of(error_in(message.body<fb::SliceFinished>()))},
           std::move(message.payload<fb::SliceFinished>()));
  }

  void report(fb::SliceCompiledFields fields, SlicePtr slice) {
    fields.job = current_.fields.job;
    const Address graph = current_.job->graph;
    current_ = {};
    tell(graph, Message::of<fb::SliceCompiled>(fields, std::move(slice)));
    tell(session_, Message::of<fb::WorkerIdle>());
  }

  void check_support(Message& message) {
    const fb::CheckSupport& check = message.body<fb::CheckSupport>();
    auto work = [device = shared_->devices.at(check.device()),
                 questions = std::move(message.payload<fb::CheckSupport>())](JobResult<fb::SupportChecked>& result) {
      for (const SupportQuestion& question : questions) {
        result.payload.emplace(question.key, answer_question(question, device->target()));
      }
    };
    run_in_background<fb::SupportChecked>(*this, placer_, {.check = check.check()}, std::move(work));
  }

  Address session_;
  Address placer_;
  std::shared_ptr<CompileContext> shared_;
  Compilation current_;
  std::shared_ptr<TracedJob> traced_;  // while the placer has the job's questions
};

}  // namespace

std::unique_ptr<Actor> make_compile_worker(Address session, Address placer, std::shared_ptr<CompileContext> shared) {
  return std::make_unique<CompileWorker>(std::move(session), std::move(placer), std::move(shared));
}

}  // namespace jumar::actors
