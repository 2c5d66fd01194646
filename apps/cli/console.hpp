#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include <nlohmann/json_fwd.hpp>

namespace jumar::cli {

using Json = nlohmann::ordered_json;

/// A flag whose value is malformed. It gives exit status 2.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// One line on standard output. Control characters are escaped, so that a model's names cannot steer the terminal.
void print(std::string_view text);
/// Likewise on standard error.
void note(std::string_view text);
/// In ASCII, with bytes that are not UTF-8 replaced.
std::string to_text(const Json& value);
void print_json(const Json& value);
/// Reports the error that ended a command.
void print_error(std::string_view code, std::string_view message, bool json);

/// Throws if anything that was printed could not be written, as on a full disk.
void check_standard_output();

/// Such as "1.5 MiB".
std::string format_bytes(double bytes);
/// Such as "1 stream" or "2 streams".
std::string counted(size_t count, std::string_view noun);
/// The names of a task's nodes, or of its first and last if there are many.
std::string abridged(const std::vector<std::string>& nodes);

/// While it lives, a terminal's last line shows the work in hand and the time so far. Short work shows nothing.
class Progress {
 public:
  explicit Progress(std::string work);
  ~Progress();

  void update(std::string work);

 private:
  void draw_until_done();

  std::mutex mutex_;
  std::condition_variable finished_;
  std::string work_;
  bool done_ = false;
  std::thread painter_;
};

}  // namespace jumar::cli
