#include <fmt/format.h>

#include "cli/console.hpp"
#include "cli/session_flags.hpp"
#include "cli/settings.hpp"
#include "log.hpp"
#include "server.hpp"

namespace jumar::serve {
namespace {

constexpr int kWrongUsage = 2;
constexpr int kDefaultMaxBatch = 32;

void add_seconds(CLI::App& app, const char* name, Seconds& value, const char* help, double least = 0) {
  static constexpr double kMaxSeconds = 1e6;
  const auto set = [&value, name, least](double seconds) {
    const bool is_in_range = seconds >= least && seconds <= kMaxSeconds;
    if (!is_in_range) throw CLI::ValidationError(name, fmt::format("give from {} to {} seconds", least, kMaxSeconds));
    value = Seconds(seconds);
  };
  app.add_option_function<double>(name, set, help)->type_name("SECONDS");
}

/// A limit of 0 would drop every client, although whoever gives it means "none".
void add_timeout(CLI::App& app, const char* name, Seconds& value, const char* help) {
  constexpr double kLeastSeconds = 0.001;
  add_seconds(app, name, value, help, kLeastSeconds);
}

void add_bytes(CLI::App& app, const char* name, uint64_t& value, const char* help) {
  app.add_option(name, value, help)
      ->type_name("BYTES")
      ->transform(CLI::AsSizeValue(true).description(""))
      ->check(CLI::Range(uint64_t{1}, uint64_t{1} << 50).description(""));
}

void add_count(CLI::App& app, const char* name, int& value, const char* help) {
  app.add_option(name, value, help)->check(CLI::Range(1, 1 << 30).description(""));
}

CLI::Option* add_file(CLI::App& app, const char* name, std::string& path, const char* help) {
  return app.add_option(name, path, help)->type_name("FILE")->check(CLI::ExistingFile.description(""));
}

void add_server_flags(CLI::App& app, Settings& settings) {
  app.add_option("PATH", settings.path, "An ONNX file, or a folder of NAME/VERSION/model.onnx")
      ->required()
      ->type_name("");
  app.add_option("--http", settings.http, "Default: 127.0.0.1:8000; port 0 takes a free one")->type_name("HOST:PORT");
  app.add_option("--grpc", settings.grpc, "Default: 127.0.0.1:8001. Giving only one of the two opens only that one")
      ->type_name("HOST:PORT");
  app.add_option("--name", settings.name, "The name of a lone model. Default: its file's stem")->type_name("NAME");
  add_seconds(app, "--poll", settings.poll_interval, "How often to look for new versions (1); 0 is never");
  add_seconds(app, "--drain-timeout", settings.drain_timeout, "How long requests may go on after SIGTERM (25)");

  app.option_defaults()->group("Access");
  CLI::Option* keys =
      add_file(app, "--api-key-file", settings.api_key_file, "Keys that clients must send, one to a line");
  CLI::Option* certificate = add_file(app, "--tls-cert", settings.tls.certificate, "Serve TLS with this PEM chain");
  CLI::Option* key = add_file(app, "--tls-key", settings.tls.key, "Its private key")->needs(certificate);
  certificate->needs(key);
  CLI::Option* authority =
      add_file(app, "--tls-client-ca", settings.tls.client_authority, "Clients need a certificate from this authority")
          ->needs(certificate);
  app.add_flag("--no-authentication", settings.no_authentication, "Let anyone call: other machines, and web pages")
      ->excludes(keys, authority);
  app.add_flag("--allow-loading", settings.allow_loading, "Let clients load and unload the repository's models");

  app.option_defaults()->group("Limits");
  Limits& limits = settings.limits;
  add_bytes(app, "--max-body", limits.max_body_bytes, "Of one request (64MiB)");
  add_bytes(app, "--max-buffered", limits.max_buffered_bytes, "Of all requests and responses at once (1GiB)");
  add_count(app, "--max-connections", limits.max_connections, "For each protocol (1024)");
  add_count(app, "--max-sequences", limits.max_sequences, "Open at once (1024)");
  add_timeout(app, "--idle-timeout", limits.idle_timeout, "Between a connection's requests (120)");
  add_timeout(app, "--transfer-timeout", limits.transfer_timeout, "To send one request, or take one response (30)");
  add_timeout(app, "--sequence-timeout", limits.sequence_timeout, "Between a sequence's requests (60)");
}

SessionOptions server_session_options(const cli::SessionFlags& flags) {
  SessionOptions options = cli::session_options(flags, {.graph = {.max_batch = kDefaultMaxBatch}});
  options.log = [](LogLevel level, std::string_view line) {
    log(level == LogLevel::Warning ? Level::Warning : Level::Debug, line);
  };
  return options;
}

int parse_and_serve(int argc, char** argv) {
  CLI::App app("Serve models over the Open Inference Protocol, on HTTP and gRPC, until SIGTERM drains it",
               "jumar serve");
  app.get_formatter()->enable_footer_formatting(false);
  app.footer("Examples:\n  jumar serve model.onnx\n  jumar serve models --http 0.0.0.0:8000 --api-key-file keys.txt");
  Settings settings;
  cli::SessionFlags flags;
  add_server_flags(app, settings);
  cli::add_session_flags(app, flags);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : kWrongUsage;
  }
  if (settings.http.empty() && settings.grpc.empty()) {
    settings.http = "127.0.0.1:8000";
    settings.grpc = "127.0.0.1:8001";
  }
  if (flags.verbose) enable_debug_log();

  prepare_process();
  try {
    serve(settings, server_session_options(flags), cli::load_options(flags));
  } catch (const cli::UsageError& error) {
    log(Level::Error, error.what());
    return kWrongUsage;
  } catch (const std::exception& error) {
    log(Level::Error, error.what());
    return EXIT_FAILURE;
  }
}

}  // namespace
}  // namespace jumar::serve

int main(int argc, char** argv) { return jumar::serve::parse_and_serve(argc, argv); }
