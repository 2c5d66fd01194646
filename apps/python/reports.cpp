#include "reports.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace jumar::python {

nb::dict to_python(const GraphCounters& counters) {
  nb::dict report;
  report["succeeded"] = counters.succeeded;
  report["failed"] = counters.failed;
  report["cancelled"] = counters.cancelled;
  report["timed_out"] = counters.timed_out;
  report["refused"] = counters.refused;
  report["retried"] = counters.retried;
  report["batched"] = counters.batched;
  report["compiles"] = counters.compiles;
  report["cache_hits"] = counters.cache_hits;
  report["guard_misses"] = counters.guard_misses;
  report["gear_hits"] = counters.gear_hits;
  report["evictions"] = counters.evictions;
  report["launches"] = counters.launches;
  report["input_bytes"] = counters.input_bytes;
  report["output_bytes"] = counters.output_bytes;
  report["bytes_to_device"] = counters.bytes_to_device;
  report["bytes_to_host"] = counters.bytes_to_host;
  report["moved_bytes"] = counters.moved_bytes;
  report["queued"] = counters.queued;
  report["in_flight"] = counters.in_flight;
  report["most_in_flight"] = counters.most_in_flight;
  report["most_launches_at_once"] = counters.most_launches_at_once;
  report["misses"] = counters.misses;
  report["latency_p50_ns"] = counters.latency.quantile_ns(0.5);
  report["latency_p90_ns"] = counters.latency.quantile_ns(0.9);
  report["latency_p99_ns"] = counters.latency.quantile_ns(0.99);
  return report;
}

nb::list to_python(const std::vector<DeviceStatus>& devices) {
  nb::list reports;
  for (const DeviceStatus& device : devices) {
    nb::dict report;
    report["name"] = device.name;
    report["description"] = device.description;
    report["available"] = device.available;
    report["reason"] = device.reason;
    report["memory_bytes"] = device.memory_bytes;
    report["used_bytes"] = device.used_bytes;
    report["loaded_plans"] = device.loaded_plans;
    report["leased_streams"] = device.leased_streams;
    report["resets"] = device.resets;
    report["node"] = device.node;
    report["requests"] = device.requests;
    reports.append(report);
  }
  return reports;
}

nb::list to_python(const std::vector<TaskProfile>& tasks) {
  nb::list reports;
  for (const TaskProfile& task : tasks) {
    nb::dict report;
    report["nodes"] = task.nodes;
    report["kernel"] = task.kernel;
    report["runs"] = task.runs;
    report["total_us"] = task.total_us;
    reports.append(report);
  }
  return reports;
}

}  // namespace jumar::python
