#include "access.hpp"

#include <netdb.h>
#include <openssl/crypto.h>
#include <strings.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <memory>
#include <sstream>

#include "files.hpp"
#include "log.hpp"
#include "protocol/status.hpp"

namespace jumar::serve {
namespace {

constexpr const char* kKeyVariable = "JUMAR_API_KEY";
constexpr std::string_view kScheme = "Bearer ";
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

bool is_printable_ascii(char character) { return character >= ' ' && character <= '~'; }

std::string resolve(const std::string& host) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &first)) {
    malformed("cannot resolve the host '{}': {}", host, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  char digits[NI_MAXHOST] = {};
  getnameinfo(first->ai_addr, first->ai_addrlen, digits, sizeof digits, nullptr, 0, NI_NUMERICHOST);
  return digits;
}

Address parse_address(const std::string& text) {
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos || colon == 0) malformed("expected HOST:PORT, but got '{}'", text);
  uint16_t port = 0;
  const auto [end, error] = std::from_chars(text.data() + colon + 1, text.data() + text.size(), port);
  if (error != std::errc() || end != text.data() + text.size()) malformed("'{}' has no valid port", text);
  std::string host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return {resolve(host), port};
}

}  // namespace

ApiKeys::ApiKeys(const std::string& file) {
  const char* variable = std::getenv(kKeyVariable);
  if (file.empty() && variable == nullptr) return;
  const std::string source = file.empty() ? kKeyVariable : file;
  std::string text = file.empty() ? variable : read_text_file(file);
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  std::istringstream lines(text);
  int number = 0;
  constexpr const char* kBlanks = " \t\r";
  for (std::string line; std::getline(lines, line);) {
    ++number;
    line = line.substr(0, line.find(" #"));
    line.erase(line.find_last_not_of(kBlanks) + 1);
    line.erase(0, line.find_first_not_of(kBlanks));
    // A comment would otherwise be a key, and one that is easy to guess.
    if (line.empty() || line.starts_with('#')) continue;
    if (!std::ranges::all_of(line, is_printable_ascii)) {
      malformed("{}, line {}: an API key must be printable ASCII, saved as plain text or UTF-8", source, number);
    }
    keys_.push_back(line);
  }
  if (keys_.empty()) malformed("{} holds no API key", source);
}

void ApiKeys::check(std::string_view authorization) const {
  if (keys_.empty()) return;
  const std::string scheme(authorization.substr(0, kScheme.size()));
  if (strcasecmp(scheme.c_str(), std::string(kScheme).c_str()) == 0) {
    const std::string_view given = authorization.substr(kScheme.size());
    for (const std::string& key : keys_) {
      if (given.size() == key.size() && CRYPTO_memcmp(given.data(), key.data(), key.size()) == 0) return;
    }
  }
  refuse(Status::Unauthenticated, "send a valid API key, in the header 'Authorization: Bearer KEY'");
}

std::string Address::to_string() const {
  const bool is_ipv6 = host.find(':') != std::string::npos;
  return is_ipv6 ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

Address listening_address(const std::string& text, const Settings& settings, const ApiKeys& keys) {
  Address address = parse_address(text);
  const bool is_loopback = address.host.starts_with("127.") || address.host == "::1";
  if (is_loopback || !settings.tls.client_authority.empty()) return address;
  if (keys.empty() && !settings.no_authentication) {
    malformed(
        "{} is not a loopback address, so anyone who reaches it could call the models. Give --api-key-file or "
        "--tls-client-ca, or else --no-authentication",
        text);
  }
  if (keys.empty()) {
    log(Level::Warning, "anyone who reaches this address may call the models", {{"address", text}});
  } else if (settings.tls.certificate.empty()) {
    log(Level::Warning, "without --tls-cert, API keys cross the network unencrypted", {{"address", text}});
  }
  return address;
}

}  // namespace jumar::serve
