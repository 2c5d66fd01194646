#pragma once

#include "protocol/http_messages.hpp"
#include "service.hpp"

// What each HTTP endpoint does.

namespace jumar::serve {

/// Makes a response. Writing JSON takes time, so this is left to the connection's own thread.
using ResponseMaker = std::function<HttpResponse()>;
/// Any thread may call it, once.
using Respond = std::function<void(ResponseMaker)>;

/// Whether it is one of the two health checks.
bool is_probe(const Route& route);

/// Throws for a request that is to be refused without reading its body.
Route admit_http_request(const Service& service, const HttpHead& head);

/// Calls `respond`, now or later, or else throws.
void handle_http_request(Service& service, const Route& route, const HttpHead& head, std::string_view body,
                         const std::shared_ptr<Cancellation>& cancellation, const Respond& respond);

}  // namespace jumar::serve
