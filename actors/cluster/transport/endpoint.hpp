#pragma once

#include <fmt/format.h>

#include <charconv>
#include <string>

#include "messages/values/fail.hpp"

namespace jumar::actors {

struct Endpoint {
  std::string host;
  uint16_t port = 0;

  std::string text() const {
    return (host.find(':') == std::string::npos ? host : '[' + host + ']') + ':' + std::to_string(port);
  }
};

/// Reads HOST:PORT or [IPV6]:PORT. Without a host, it is loopback.
inline Endpoint parse_endpoint(const std::string& address) {
  const size_t colon = address.rfind(':');
  Endpoint endpoint{address.substr(0, colon == std::string::npos ? 0 : colon)};
  const char* end = address.data() + address.size();
  const auto [rest, error] = std::from_chars(address.data() + (colon + 1), end, endpoint.port);
  if (error != std::errc() || rest != end) {
    fail(ErrorCode::InvalidArgument, "'{}' is not an address of the form HOST:PORT", address);
  }
  if (endpoint.host.starts_with('[') && endpoint.host.ends_with(']')) {
    endpoint.host = endpoint.host.substr(1, colon - 2);
  }
  if (endpoint.host.empty()) endpoint.host = "127.0.0.1";
  return endpoint;
}

}  // namespace jumar::actors
