// jumar::Generator and its conversations.

#include <sys/eventfd.h>

#include <mutex>
#include <system_error>
#include <utility>

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>
#include <jumar/generator.hpp>

#include "graph.hpp"
#include "session.hpp"
#include "values.hpp"

namespace jumar::python {
namespace {

using namespace nb::literals;

/// How often a waiting thread looks for Ctrl-C.
constexpr std::chrono::milliseconds kInterruptPeriod{50};

/// Holds one of the library's objects, which needs the threads of the process that made it.
template <class T>
class InProcess {
 public:
  explicit InProcess(T value) : value_(std::make_unique<T>(std::move(value))) {}
  InProcess(const InProcess&) = delete;
  ~InProcess() {
    if (is_forked()) std::ignore = value_.release();
    const GilReleased gil;
    value_.reset();
  }

  bool is_forked() const { return getpid() != process_; }

  T& get() const {
    if (is_forked())
      throw Error(ErrorCode::Unavailable, "a generator does not survive a fork; make one in each process");
    return *value_;
  }

 private:
  pid_t process_ = getpid();
  std::unique_ptr<T> value_;
};

/// A file that an event loop can wait on, so that Jumar's threads never need the GIL. Each ring leaves a ticket.
class Doorbell {
 public:
  int descriptor() const { return shared_->descriptor; }

  /// Any thread may call the function, even after the doorbell is gone.
  std::function<void()> ringer(uint64_t ticket) const {
    return [shared = shared_, ticket] {
      const std::lock_guard lock(shared->mutex);
      shared->tickets.push_back(ticket);
      eventfd_write(shared->descriptor, 1);
    };
  }

  std::vector<uint64_t> take_tickets() const {
    const std::lock_guard lock(shared_->mutex);
    eventfd_t rings = 0;
    eventfd_read(shared_->descriptor, &rings);
    return std::exchange(shared_->tickets, {});
  }

 private:
  struct Shared {
    Shared() {
      if (descriptor < 0) throw std::system_error(errno, std::generic_category(), "eventfd");
    }
    Shared(const Shared&) = delete;
    ~Shared() { close(descriptor); }

    int descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    std::mutex mutex;
    std::vector<uint64_t> tickets;
  };

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

class OwnedConversation {
 public:
  explicit OwnedConversation(Conversation conversation) : conversation_(std::move(conversation)) {}

  Conversation& get() const { return conversation_.get(); }
  bool is_ready() const { return get().wait_for({}); }

  std::optional<Token> next() const {
    if (!is_ready()) {
      GilReleased gil;
      while (!get().wait_for(kInterruptPeriod) && !gil.interrupted()) continue;
    }
    if (PyErr_Occurred()) throw nb::python_error();
    const GilReleased gil;
    return get().next();
  }

  /// Rings once next() would return at once.
  void watch(const Doorbell& doorbell, uint64_t ticket) const { get().when_ready(doorbell.ringer(ticket)); }

 private:
  InProcess<Conversation> conversation_;
};

class OwnedGenerator {
 public:
  OwnedGenerator(const OwnedSession& owner, const nb::bytes& folder, const GeneratorOptions& options)
      : owner_(owner),
        generator_(
            owner.without_gil([&, path = string_of(folder)] { return Generator(owner.session(), path, options); })) {}

  Generator& get() const { return generator_.get(); }

  std::unique_ptr<OwnedConversation> generate(const std::vector<int32_t>& prompt, GenerateOptions options,
                                              std::optional<double> timeout, nb::handle features) const {
    Loans loans;
    if (!features.is_none()) options.features = loans.borrow(features, {}).tensor;
    options.timeout = timeout_of(timeout);
    Generator& generator = get();
    return std::make_unique<OwnedConversation>(owner_.without_gil([&] { return generator.generate(prompt, options); }));
  }

  nb::dict counters() const {
    Generator& generator = get();
    const GeneratorCounters found = owner_.without_gil([&] { return generator.counters(); });
    nb::dict counters;
    counters["running"] = found.running;
    counters["waiting"] = found.waiting;
    counters["pages_in_use"] = found.pages_in_use;
    counters["pages_touched"] = found.pages_touched;
    counters["pages"] = found.pages;
    counters["page_bytes"] = found.page_bytes;
    counters["steps"] = found.steps;
    counters["computed_tokens"] = found.computed_tokens;
    counters["shared_tokens"] = found.shared_tokens;
    counters["preemptions"] = found.preemptions;
    counters["drafted_tokens"] = found.drafted_tokens;
    counters["accepted_drafts"] = found.accepted_drafts;
    return counters;
  }

  void close() const {
    if (!generator_.is_forked()) owner_.without_gil([&] { get().close(); });
  }

 private:
  const OwnedSession& owner_;
  InProcess<Generator> generator_;
};

void define_options(nb::module_& module) {
  nb::class_<GeneratorOptions>(module, "GeneratorOptions")
      .def(nb::init<>())
      .def_rw("cache_type", &GeneratorOptions::cache_type)
      .def_rw("cache_bytes", &GeneratorOptions::cache_bytes)
      .def_rw("context_length", &GeneratorOptions::context_length)
      .def_rw("kept_tokens", &GeneratorOptions::kept_tokens)
      .def_rw("max_conversations", &GeneratorOptions::max_conversations)
      .def_rw("max_queued", &GeneratorOptions::max_queued)
      .def_rw("step_tokens", &GeneratorOptions::step_tokens);
  nb::class_<SamplingOptions>(module, "SamplingOptions")
      .def(nb::init<float, int, float, float, std::optional<uint64_t>, std::optional<int>>(), "temperature"_a,
           "top_k"_a, "top_p"_a, "repetition_penalty"_a, "seed"_a.none(), "log_probabilities"_a.none());
  nb::class_<GenerateOptions>(module, "GenerateOptions")
      .def(nb::init<std::optional<int64_t>, SamplingOptions, std::vector<int32_t>, bool, bool>(),
           "max_new_tokens"_a.none(), "sampling"_a, "stop_tokens"_a, "ignore_eos"_a, "speculate"_a);
}

nb::list alternatives_of(const Token& token) {
  nb::list alternatives;
  for (const auto& [id, log_probability] : token.alternatives) alternatives.append(nb::make_tuple(id, log_probability));
  return alternatives;
}

std::optional<std::string> finish_reason_of(const OwnedConversation& conversation) {
  const std::optional<FinishReason> reason = conversation.get().finish_reason();
  if (!reason) return std::nullopt;
  return *reason == FinishReason::Stop ? "stop" : "length";
}

}  // namespace

void define_generator(nb::module_& module) {
  define_options(module);
  nb::class_<Token>(module, "Token")
      .def_ro("id", &Token::id)
      .def_ro("log_probability", &Token::log_probability)
      .def_prop_ro("alternatives", alternatives_of);
  nb::class_<Doorbell>(module, "Doorbell")
      .def(nb::init<>())
      .def_prop_ro("descriptor", &Doorbell::descriptor)
      .def("take_tickets", &Doorbell::take_tickets);
  nb::class_<OwnedConversation>(module, "Conversation")
      .def("next", &OwnedConversation::next)
      .def("is_ready", &OwnedConversation::is_ready)
      .def("watch", &OwnedConversation::watch, "doorbell"_a, "ticket"_a)
      .def("cancel", [](const OwnedConversation& conversation) { conversation.get().cancel(); })
      .def_prop_ro("finish_reason", finish_reason_of);
  nb::class_<OwnedGenerator>(module, "Generator")
      .def(nb::init<const OwnedSession&, const nb::bytes&, const GeneratorOptions&>(), "session"_a, "folder"_a,
           "options"_a, nb::keep_alive<1, 2>())
      .def("generate", &OwnedGenerator::generate, "prompt"_a, "options"_a, "timeout"_a.none(), "features"_a.none(),
           nb::keep_alive<0, 1>())
      .def_prop_ro("context_length", [](const OwnedGenerator& owned) { return owned.get().context_length(); })
      .def_prop_ro("vocabulary_size", [](const OwnedGenerator& owned) { return owned.get().vocabulary_size(); })
      .def_prop_ro("stop_tokens", [](const OwnedGenerator& owned) { return owned.get().stop_tokens(); })
      .def_prop_ro("has_encoder", [](const OwnedGenerator& owned) { return owned.get().has_encoder(); })
      .def("counters", &OwnedGenerator::counters)
      .def("close", &OwnedGenerator::close);
}

}  // namespace jumar::python
