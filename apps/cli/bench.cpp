#include <algorithm>
#include <atomic>
#include <deque>
#include <fstream>
#include <future>
#include <utility>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "console.hpp"
#include "data_set.hpp"
#include "inputs.hpp"
#include "settings.hpp"

namespace jumar::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kShownTasks = 20;

double ms_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

double memory_mib(std::string_view field) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field)) return std::stod(line.substr(field.size())) / 1024;
  }
  return 0;
}

struct Timings {
  std::vector<double> latencies_ms;
  double total_ms = 0;

  double percentile(double fraction) {
    const auto rank =
        latencies_ms.begin() + static_cast<ptrdiff_t>(fraction * static_cast<double>(latencies_ms.size()));
    std::ranges::nth_element(latencies_ms, rank);
    return *rank;
  }
};

/// Goes through `requests` in turn, a whole number of times, keeping `inflight` of them unfinished.
Timings time_requests(const GraphHandle& graph, const std::vector<Inputs>& requests, double seconds, int inflight) {
  Timings timings;
  std::deque<std::pair<Clock::time_point, Request>> pending;
  const auto finish_oldest = [&] {
    pending.front().second.get();
    timings.latencies_ms.push_back(ms_since(pending.front().first));
    pending.pop_front();
  };
  const Clock::time_point start = Clock::now();
  do {
    for (Inputs inputs : requests) {
      if (pending.size() == inflight) finish_oldest();
      const Clock::time_point submitted = Clock::now();
      if (inflight > 1) {
        pending.emplace_back(submitted, graph.submit(std::move(inputs)));
      } else {
        const Outputs outputs = graph.run(std::move(inputs));
        timings.latencies_ms.push_back(ms_since(submitted));
      }
    }
  } while (ms_since(start) < seconds * 1e3);
  while (!pending.empty()) finish_oldest();
  timings.total_ms = ms_since(start);
  return timings;
}

/// While it lives, another model keeps the session's threads busy.
class Neighbour {
 public:
  Neighbour(Session& session, const Arguments& arguments) {
    const GraphHandle graph =
        session.add("beside", Model::from_file(arguments.beside, load_options(arguments.session)));
    const std::vector requests = {gather_inputs(graph, {})};
    graph.run(requests[0]);
    work_ = std::async(std::launch::async, [this, graph, requests] {
      while (!done_) time_requests(graph, requests, 0.5, 2);
    });
  }
  ~Neighbour() { done_ = true; }

  /// Throws what its requests threw.
  void finish() {
    done_ = true;
    work_.get();
  }

 private:
  std::atomic<bool> done_ = false;
  std::future<void> work_;
};

std::vector<Inputs> gather_requests(const GraphHandle& graph, Arguments arguments) {
  if (arguments.inputs.data_sets.empty()) return {gather_inputs(graph, arguments)};
  std::vector<Inputs> requests;
  for (const std::string& data_set : std::exchange(arguments.inputs.data_sets, {})) {
    arguments.inputs.data_sets = {data_set};
    requests.push_back(gather_inputs(graph, arguments));
  }
  return requests;
}

/// Compares the outputs with those of the data sets. Gives nothing if no data set has any.
std::optional<Comparison> verify(const GraphHandle& graph, const std::vector<Inputs>& requests,
                                 const Arguments& arguments) {
  std::optional<Comparison> result;
  for (size_t i = 0; i < arguments.inputs.data_sets.size(); ++i) {
    const std::filesystem::path data_set = arguments.inputs.data_sets[i];
    if (!has_outputs(data_set)) continue;
    if (!result) result.emplace();
    const Tolerance tolerance = tolerance_of(data_set / "..", arguments.tolerance);
    result->merge(compare_outputs(data_set, graph, graph.run(requests[i]), tolerance), data_set.string());
  }
  return result;
}

/// The tasks, slowest first. A task's time is its mean over all the graph's requests.
Json profile_of(const GraphHandle& graph) {
  const std::vector<TaskProfile> tasks = graph.profile();
  const auto requests = static_cast<double>(graph.counters().succeeded);
  double total_us = 0;
  for (const TaskProfile& task : tasks) total_us += task.total_us;
  Json rows = Json::array();
  for (const TaskProfile& task : tasks) {
    rows.push_back({{"nodes", task.nodes},
                    {"kernel", task.kernel},
                    {"us", task.total_us / requests},
                    {"share", task.total_us / total_us}});
  }
  return rows;
}

void print_profile(const Json& rows) {
  constexpr auto kRow = "{:>10.1f} {:>5.1f}%  {}\n{:19}{}";
  print(fmt::format("\n{:>10} {:>6}  {}", "us/request", "share", "nodes, and their kernel"));
  for (size_t i = 0; i < std::min(rows.size(), kShownTasks); ++i) {
    print(fmt::format(kRow, rows[i].value("us", 0.0), 100 * rows[i].value("share", 0.0), abridged(rows[i].at("nodes")),
                      "", rows[i].value("kernel", "")));
  }
  if (rows.size() > kShownTasks) print(fmt::format("and {} more; --json lists them all", rows.size() - kShownTasks));
}

void print_report(const Json& report) {
  const auto figure = [&](const char* key) { return report.at(key).get<double>(); };
  print(fmt::format("first result  {:.1f} ms", figure("first_result_ms")));
  print(fmt::format("latency       {:.4g} ms median, {:.4g} ms p99", figure("p50_ms"), figure("p99_ms")));
  print(fmt::format("throughput    {:.1f} requests/s, over {} requests", figure("requests_per_s"), figure("requests")));
  print(fmt::format("peak memory   {:.1f} MiB more than before loading", figure("peak_memory_mib")));
  if (report.contains("max_error")) print(fmt::format("largest error {:.2g}", figure("max_error")));
  if (report.contains("profile")) print_profile(report["profile"]);
}

}  // namespace

int bench(const Arguments& arguments) {
  SessionOptions options = session_options(arguments.session);
  options.profile |= arguments.profile;
  options.graph.max_queued = std::max(options.graph.max_queued, arguments.inflight);

  double memory_before = memory_mib("VmRSS:");
  const Clock::time_point opening = Clock::now();
  OpenModel open(arguments, options);
  const double open_ms = ms_since(opening);

  // The inputs are the caller's, so neither their time nor their memory counts.
  memory_before -= memory_mib("VmRSS:");
  const std::vector<Inputs> requests = gather_requests(open.graph, arguments);
  memory_before += memory_mib("VmRSS:");

  Progress progress("compiling");
  const Clock::time_point first = Clock::now();
  open.graph.run(requests.front());
  Json report = {{"first_result_ms", open_ms + ms_since(first)}};

  progress.update("warming up");
  time_requests(open.graph, requests, arguments.seconds / 10, arguments.inflight);
  report["peak_memory_mib"] = memory_mib("VmHWM:") - memory_before;
  const std::optional<Comparison> accuracy = verify(open.graph, requests, arguments);
  const bool correct = !accuracy || accuracy->difference.empty();
  if (accuracy) report.update({{"correct", correct}, {"max_error", accuracy->max_error}});
  if (!correct) note("wrong result: " + accuracy->difference);

  progress.update("timing");
  std::optional<Neighbour> neighbour;
  if (!arguments.beside.empty()) neighbour.emplace(open.session, arguments);
  Timings timings = time_requests(open.graph, requests, arguments.seconds, arguments.inflight);
  if (neighbour) neighbour->finish();
  report.update({{"p50_ms", timings.percentile(0.5)},
                 {"p99_ms", timings.percentile(0.99)},
                 {"requests", timings.latencies_ms.size()},
                 {"requests_per_s", 1e3 * static_cast<double>(timings.latencies_ms.size()) / timings.total_ms}});
  if (options.profile) report["profile"] = profile_of(open.graph);
  if (arguments.json) {
    print_json(report);
  } else {
    print_report(report);
  }
  return correct ? 0 : 1;
}

}  // namespace jumar::cli
