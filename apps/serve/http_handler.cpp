#include "http_handler.hpp"

#include <fmt/ranges.h>

#include "protocol/json_messages.hpp"
#include "protocol/json_text.hpp"

namespace jumar::serve {
namespace {

constexpr std::string_view kMetricsType = "text/plain; version=0.0.4; charset=utf-8";

void respond_with(const Respond& respond, HttpResponse response) {
  respond([response = std::move(response)] { return response; });
}

HttpResponse finish_inference(Service& service, InferOutcome& outcome, Clock::time_point received) {
  JsonResponse body;
  try {
    if (!outcome.failure) body = write_json_response(outcome.response);
  } catch (...) {
    outcome.failure = current_failure();
  }
  service.record(outcome, received);
  if (outcome.failure) return error_response(*outcome.failure);
  return {Status::Ok, std::move(body.json), std::move(body.binary)};
}

/// Whether this thread's last request came from the same client. With several, their requests must queue to be merged.
bool is_only_client(const Cancellation* client) {
  thread_local const Cancellation* last_client = nullptr;
  return std::exchange(last_client, client) == client;
}

void infer(Service& service, const Route& route, const HttpHead& head, std::string_view body,
           const std::shared_ptr<Cancellation>& cancellation, const Respond& respond) {
  auto reply = [&service, respond, received = Clock::now()](InferOutcome outcome) {
    respond([&service, received, outcome = std::move(outcome)]() mutable {
      return finish_inference(service, outcome, received);
    });
  };
  InferRequest request;
  try {
    request = read_http_request(head, body);
  } catch (...) {
    return reply({{.model = route.model}, current_failure()});
  }
  request.model = route.model;
  request.version = route.version;
  service.infer(std::move(request), cancellation, std::move(reply), is_only_client(cancellation.get()));
}

Repository::Completion completion_for(const Respond& respond) {
  return [respond](const std::optional<Failure>& failure) {
    respond_with(respond, failure ? error_response(*failure) : HttpResponse{.body = "{}"});
  };
}

HttpResponse readiness(bool is_ready, std::string_view other_fields = "") {
  return {is_ready ? Status::Ok : Status::Unavailable, fmt::format(R"({{{}"ready":{}}})", other_fields, is_ready)};
}

std::string server_metadata() {
  return fmt::format(R"({{"name":"{}","version":"{}","extensions":["{}"]}})", kServerName, JUMAR_VERSION,
                     fmt::join(kExtensions, R"(",")"));
}

/// Any page that the user visits can make the browser post to a server on loopback.
void check_web_page(const Service& service, const Route& route) {
  if (route.endpoint == Endpoint::Load || route.endpoint == Endpoint::Unload) {
    refuse(Status::PermissionDenied, "a web page may not load or unload models");
  }
  if (service.keys().empty() && !service.settings().no_authentication) {
    refuse(Status::PermissionDenied, "a web page may call only a server that has API keys or --no-authentication");
  }
}

}  // namespace

bool is_probe(const Route& route) { return route.endpoint == Endpoint::Live || route.endpoint == Endpoint::Ready; }

Route admit_http_request(const Service& service, const HttpHead& head) {
  Route route = find_route(head.method, head.target);
  // Probes carry no key, and learn nothing of the models.
  if (is_probe(route)) return route;
  service.keys().check(head.authorization);
  if (head.is_from_browser) check_web_page(service, route);
  return route;
}

void handle_http_request(Service& service, const Route& route, const HttpHead& head, std::string_view body,
                         const std::shared_ptr<Cancellation>& cancellation, const Respond& respond) {
  Repository& repository = service.repository();
  const auto respond_with_json = [&](std::string json) { respond_with(respond, {.body = std::move(json)}); };
  const auto model = [&] { return repository.find(route.model, route.version); };
  switch (route.endpoint) {
    case Endpoint::Infer: return infer(service, route, head, body, cancellation, respond);
    case Endpoint::Live: return respond_with_json(R"({"live":true})");
    case Endpoint::Ready: return respond_with(respond, readiness(service.is_ready()));
    case Endpoint::ServerMetadata: return respond_with_json(server_metadata());
    case Endpoint::ModelReady: {
      const std::string name = fmt::format(R"("name":{},)", json_string(model()->interface().name));
      return respond_with(respond, readiness(true, name));
    }
    case Endpoint::ModelMetadata: return respond_with_json(write_json_metadata(model()->interface()));
    case Endpoint::ModelConfig: return respond_with_json(write_json_config(model()->interface()));
    case Endpoint::Index: return respond_with_json(write_json_index(repository.index(read_json_index_request(body))));
    case Endpoint::Load:
      service.check_loading_is_allowed();
      check_json_load_request(body);
      return repository.load(route.model, completion_for(respond));
    case Endpoint::Unload:
      service.check_loading_is_allowed();
      return repository.unload(route.model, completion_for(respond));
    case Endpoint::Metrics:
      return service.scrape([respond](std::string text) {
        respond_with(respond, {.body = std::move(text), .content_type = kMetricsType});
      });
  }
}

}  // namespace jumar::serve
