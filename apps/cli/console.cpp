#include "console.hpp"

#include <unistd.h>

#include <cstdio>

#include <fmt/ranges.h>
#include <jumar/error.hpp>
#include <nlohmann/json.hpp>

namespace jumar::cli {
namespace {

using namespace std::chrono_literals;

constexpr const char* kEraseLine = "\r\x1b[K";
constexpr size_t kProgressWidth = 70;  // a line that wraps could not be erased

std::string printable(std::string_view text) {
  std::string result;
  for (const unsigned char c : text) {
    const bool control = (c < ' ' && c != '\n') || c == 0x7f;
    result += control ? fmt::format("\\x{:02x}", c) : std::string(1, static_cast<char>(c));
  }
  return result;
}

void write_line(std::FILE* stream, std::string_view text) {
  // A failed write leaves its mark on the stream. fmt::print would throw, even while an error is being reported.
  if (isatty(STDERR_FILENO)) std::fputs(kEraseLine, stderr);
  std::fputs((printable(text) + '\n').c_str(), stream);
  std::fflush(stream);
}

}  // namespace

void print(std::string_view text) { write_line(stdout, text); }

void note(std::string_view text) { write_line(stderr, text); }

std::string to_text(const Json& value) { return value.dump(-1, ' ', true, Json::error_handler_t::replace); }

void print_json(const Json& value) { print(to_text(value)); }

void print_error(std::string_view code, std::string_view message, bool json) {
  note(fmt::format("jumar: {}", message));
  if (json) print_json({{"error", {{"code", code}, {"message", message}}}});
}

void check_standard_output() {
  std::fflush(stdout);
  if (std::ferror(stdout) != 0) throw Error(ErrorCode::Unavailable, "cannot write to standard output");
}

std::string format_bytes(double bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  for (const char* unit : {"KiB", "MiB"}) {
    bytes /= 1024;
    if (bytes < 1024) return fmt::format("{:.1f} {}", bytes, unit);
  }
  return fmt::format("{:.1f} GiB", bytes / 1024);
}

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string abridged(const std::vector<std::string>& nodes) {
  if (nodes.size() <= 3) return fmt::to_string(fmt::join(nodes, ", "));
  return fmt::format("{} ... {} ({} nodes)", nodes.front(), nodes.back(), nodes.size());
}

Progress::Progress(std::string work) : work_(std::move(work)) {
  if (!isatty(STDERR_FILENO)) return;
  try {
    painter_ = std::thread([this] { draw_until_done(); });
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the work goes on, and shows no progress
  }
}

Progress::~Progress() {
  {
    const std::lock_guard lock(mutex_);
    done_ = true;
  }
  finished_.notify_one();
  if (painter_.joinable()) painter_.join();
}

void Progress::update(std::string work) {
  const std::lock_guard lock(mutex_);
  work_ = std::move(work);
}

void Progress::draw_until_done() {
  const auto start = std::chrono::steady_clock::now();
  std::unique_lock lock(mutex_);
  while (!finished_.wait_for(lock, 300ms, [this] { return done_; })) {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    fmt::print(stderr, "{}{} ({:.1f} s)", kEraseLine, printable(work_).substr(0, kProgressWidth), elapsed.count());
  }
  fmt::print(stderr, "{}", kEraseLine);
}

}  // namespace jumar::cli
