#include "actors/compile/worker.hpp"

#include "actors/compile/job.hpp"
#include "actors/core/stage.hpp"
#include "hal/cpu/lent_workers.hpp"
#include "messages/base/pages.hpp"
#include "runtime/batch/rows.hpp"

namespace jumar::actors {
namespace {

/// The slow halves of a compilation. Each works on its own copy, and ends in a message.
struct Compilation {
  Stage& stage;
  Address worker;
  Address session;
  Address placer;
  std::shared_ptr<Workshop> workshop;
  std::shared_ptr<Draft> draft;

  void run(void (Compilation::*half)() const) const {
    try {
      if (draft->job->abandoned) fail(ErrorCode::Cancelled, "the graph was removed");
      PagePool pages;
      const PagePool::Use use(pages);
      (this->*half)();
    } catch (...) {
      answer(Message::of<fb::SliceCompiled>(draft->job->id, false, current_error()));
    }
  }

  bool merges() const { return draft->job->definition->options().max_batch > 1 && draft->job->is_root; }

  void prepare() const {
    const CompileJob& job = *draft->job;
    draft->options = job.definition->options().compile;
    if (job.gear) draft->options.batch_label = job.gear->label;
    draft->target = job.device->target();
    draft->target.max_streams = job.max_streams;
    draft->target.boundary = job.boundary;
    const Region region = job.gear ? job.definition->gear_region(*job.gear) : job.region;
    if (workshop->cache)
      draft->cache_key = combine(combine(region.key, {merges()}), digest_of(draft->options, draft->target));
    if (workshop->cache && !job.fresh) {
      const auto cached = workshop->cache->find(draft->cache_key, job.inputs, job.region, job.definition->model(),
                                                workshop->constants, draft->target.extensions.engines);
      if (cached) return succeed(cached, true);
    }
    draft->prepared = prepare_slice(region, job.inputs, draft->options, draft->target, workshop->constants);
    draft->questions = support_questions(*draft->prepared, draft->target, workshop->constants);
    send(worker, placer, Message::of<fb::Place>(job.id, static_cast<int>(draft->questions.size())).with(draft));
  }

  void finish() const {
    PreparedSlice prepared = *std::exchange(draft->prepared, std::nullopt);
    const bool independent_rows = merges() && has_independent_rows(prepared.traced);
    const auto slice = std::make_shared<CompiledSlice>(finish_slice(
        std::move(prepared), std::move(draft->answers), draft->options, draft->target, workshop->constants));
    slice->independent_rows = independent_rows;
    try {
      const hal::cpu::LentWorkers lent(stage.executor().workers());  // storing packs the weights
      if (workshop->cache)
        workshop->cache->store(draft->cache_key, *slice, draft->job->region, draft->job->definition->model());
    } catch (...) {
      stage.log(LogLevel::Warning, current_error().within("the plan was not cached").what());
    }
    succeed(slice, false);
  }

  void succeed(const std::shared_ptr<const CompiledSlice>& slice, bool from_cache) const {
    answer(Message::of<fb::SliceCompiled>(draft->job->id, from_cache, std::nullopt).with(slice));
  }

  void answer(Message&& compiled) const {
    send(worker, draft->job->graph, std::move(compiled));
    send(worker, session, Message::of<fb::WorkerIdle>());
  }
};

class CompileWorker final : public Actor {
 public:
  CompileWorker(Address session, Address placer, std::shared_ptr<Workshop> workshop)
      : session_(std::move(session)), placer_(std::move(placer)), workshop_(std::move(workshop)) {}

 private:
  void receive(const Message& message) override {
    switch (message.kind()) {
      case fb::Body::CompileSlice:
        return work(&Compilation::prepare, std::make_shared<Draft>(message.cargo<CompileJob>()));
      case fb::Body::Placed: return work(&Compilation::finish, message.cargo<Draft>());
      case fb::Body::CheckSupport: return check(message.body<fb::CheckSupport>().job(), message.cargo<SupportChecks>());
      case fb::Body::Stop: return quit();
      default: unexpected(message);
    }
  }

  void crashed(const Error& error) override {
    tell(session_, Message::of<fb::WorkerCrashed>(error));
    quit();
  }

  void work(void (Compilation::*half)() const, std::shared_ptr<Draft> draft) {
    Compilation compilation{stage(), self(), session_, placer_, workshop_, std::move(draft)};
    stage().executor().post_slow([compilation = std::move(compilation), half] { compilation.run(half); });
  }

  void check(uint64_t job, const std::shared_ptr<SupportChecks>& checks) {
    stage().executor().post_slow([job, checks, self = self(), placer = placer_] {
      try {
        for (const SupportQuestion& question : checks->questions) {
          checks->answers.emplace(question.key, answer_question(question, checks->device->target()));
        }
      } catch (...) {  // NOLINT(bugprone-empty-catch): the compilation asks what is left again, and reports the error
      }
      send(self, placer, Message::of<fb::SupportChecked>(job).with(checks));
    });
  }

  Address session_;
  Address placer_;
  std::shared_ptr<Workshop> workshop_;
};

}  // namespace

std::unique_ptr<Actor> make_compile_worker(Address session, Address placer, std::shared_ptr<Workshop> workshop) {
  return std::make_unique<CompileWorker>(std::move(session), std::move(placer), std::move(workshop));
}

}  // namespace jumar::actors
