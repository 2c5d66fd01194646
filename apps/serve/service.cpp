#include "service.hpp"

#include "log.hpp"

namespace jumar::serve {

Service::Service(const Settings& settings, const ApiKeys& keys, SessionOptions options, LoadOptions load_options)
    : settings_(settings),
      keys_(keys),
      budget_{settings.limits.max_buffered_bytes},
      engine_{Session(options), options.graph, std::move(load_options)},
      repository_(settings, engine_, metrics_),
      sequences_(settings.limits, engine_.session, metrics_) {}

void Service::infer(InferRequest incoming, std::shared_ptr<Cancellation> cancellation, Reply reply, bool lends_thread) {
  const auto pending = std::make_shared<PendingRequest>(std::move(incoming), std::move(cancellation), std::move(reply));
  const InferRequest& request = pending->request();
  try {
    if (!request.sequence.id.empty() && repository_.find(request.model, "")->is_stateful()) {
      return sequences_.post([this, pending] { submit_in_sequence(pending); });
    }
    const ModelPtr model = repository_.find(request.model, request.version);
    if (model->is_stateful()) {
      malformed("the model '{}' keeps state, so a request needs the parameter sequence_id", request.model);
    }
    if (lends_thread && model->is_quick()) {
      pending->run_briefly(model);
    } else {
      pending->submit(model);
    }
  } catch (...) {
    pending->fail();
  }
}

void Service::submit_in_sequence(const std::shared_ptr<PendingRequest>& pending) {
  InferRequest& request = pending->request();
  try {
    const SequencePtr sequence = request.sequence.start
                                     ? sequences_.create(repository_.find(request.model, request.version), request)
                                     : sequences_.find(request);
    pending->on_failure(sequences_.undo_for(request, sequence));
    if (pending->submit(sequence->model, sequence)) sequences_.note_accepted(request, sequence);
  } catch (...) {
    pending->fail();
  }
}

void Service::record(const InferOutcome& outcome, Clock::time_point received) {
  const Status status = outcome.failure ? outcome.failure->status() : Status::Ok;
  metrics_.count_request(outcome.response.model, status, Clock::now() - received);
  if (!outcome.failure) return;
  // A client's own mistakes are its to read. Logging them by default would let it fill the disk.
  constexpr size_t kMaxLoggedBytes = 256;
  log(status == Status::Internal ? Level::Error : Level::Debug, "a request failed",
      {{"model", std::string_view(outcome.response.model).substr(0, kMaxLoggedBytes)},
       {"id", std::string_view(outcome.response.id).substr(0, kMaxLoggedBytes)},
       {"status", codes_of(status).name},
       {"error", outcome.failure->what()}});
}

void Service::check_loading_is_allowed() const {
  if (!settings_.allow_loading) {
    refuse(Status::PermissionDenied, "loading and unloading over the network is off; see --allow-loading");
  }
}

void Service::scrape(std::function<void(std::string)> reply) {
  scrapes_.post([this, reply = std::move(reply)] {
    for (const ModelPtr& model : repository_.served()) model->publish_counters();
    metrics_.buffered_bytes.Set(budget_.used);
    reply(metrics_.to_text());
  });
}

void Service::tick() {
  repository_.poll();
  sequences_.post([this] { sequences_.close_idle(); });
}

}  // namespace jumar::serve
