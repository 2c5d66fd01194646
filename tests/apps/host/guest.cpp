// A host that watches what the library does to its process. It exits with the line of the first broken promise.

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include <jumar/session.hpp>

// The host's own protobuf and oneDNN, of another version. Jumar must reach neither.
namespace google::protobuf {
struct MessageLite {
  bool ParseFromString(std::string_view);
};
bool MessageLite::ParseFromString(std::string_view) { std::_Exit(__LINE__); }
namespace internal {
void OnShutdownRun(void (*)(const void*), const void*) { std::_Exit(__LINE__); }
}  // namespace internal
}  // namespace google::protobuf
extern "C" void dnnl_engine_create() { std::_Exit(__LINE__); }

namespace {

auto thread_count() { return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task")); }

bool has_signal_handler() {
  for (int signal = 1; signal < SIGRTMIN; ++signal) {
    struct sigaction action{};
    if (sigaction(signal, nullptr, &action) != 0) continue;
    if (action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN) return true;
  }
  return false;
}

}  // namespace

int main() {
  const jumar::Model model = jumar::Model::from_file("model.onnx");
  if (thread_count() != 1) return __LINE__;

  std::atomic<int> log_lines = 0;
  for (const char* device : {"sim", "sim:910b2"}) {
    jumar::Session session({.devices = {device}, .log = [&](jumar::LogLevel, std::string_view) { ++log_lines; }});
    const jumar::GraphHandle graph = session.add("model", model);
    if (graph.run({jumar::Tensor::of<float>({1, 8}, std::vector<float>(8, 1))})[0].tensor.number_at(0) != 4)
      return __LINE__;
    try {
      graph.run({jumar::Tensor::zeros(jumar::DType::I32, {1, 8})});
      return __LINE__;
    } catch (const jumar::Error& error) {
      if (error.code() != jumar::ErrorCode::InvalidArgument) return __LINE__;
    }
    if (has_signal_handler()) return __LINE__;
  }
  if (log_lines == 0) return __LINE__;
  // A joined thread stays listed for a moment.
  for (int attempt = 0; thread_count() != 1; ++attempt) {
    if (attempt == 1000) return __LINE__;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}
