// Requests that end in a Python callback. No thread waits for them: the session's own callback thread takes the GIL
// and calls Python.

#include <pthread.h>

#include <atomic>
#include <map>

#include <nanobind/stl/optional.h>

#include "graph.hpp"

namespace jumar::python {
namespace {

using namespace nb::literals;

/// Keeps alive all that an unfinished request uses.
struct Submission {
  nb::object graph;
  Call call;
  nb::object callback;
  std::optional<Request> request;
};

/// The process's unfinished submissions. Python must not exit while a callback may still take the GIL, because it ends
/// such a thread by unwinding it, which aborts the process.
struct Registry {
  // The GIL guards these three.
  std::map<uint64_t, Submission> unfinished;
  uint64_t next_id = 0;
  bool exiting = false;
  /// Falls only after a callback has released the GIL for the last time.
  std::atomic<int> callbacks_due = 0;
};

/// It is never destroyed, since it holds Python objects. A forked child starts with a new one.
Registry* registry = new Registry;

/// Calls back with (outputs, None) or (None, error). What the callback raises goes to sys.unraisablehook.
void call_back(const Submission& submission, const Result& result) {
  const Graph& graph = nb::cast<const Graph&>(submission.graph);
  nb::object outputs = nb::none();
  nb::object failure = nb::none();
  try {
    graph.owner().deliver_log();
    if (result.error) throw Error(*result.error);
    outputs = graph.results(submission.call, result.outputs);
  } catch (const Error& error) {
    failure = to_python(error);
  } catch (const nb::python_error& error) {
    failure = nb::borrow(error.value());
  } catch (const std::exception& error) {
    failure = to_python(Error(ErrorCode::Internal, error.what()));
  }
  try {
    submission.callback(outputs, failure);
  } catch (nb::python_error& error) {
    error.discard_as_unraisable(submission.callback);
  }
}

void finish(uint64_t id, const Result& result) {
  {
    const nb::gil_scoped_acquire gil;
    const auto entry = registry->unfinished.extract(id);
    call_back(entry.mapped(), result);
  }
  --registry->callbacks_due;
  registry->callbacks_due.notify_all();
}

Request submit(nb::handle graph_object, const Arguments& arguments, bindings::StopFlag* stop, nb::object callback) {
  const Graph& graph = nb::cast<const Graph&>(graph_object);
  Call call = graph.prepare(arguments);
  if (registry->exiting) throw Error(ErrorCode::Unavailable, "Python is exiting, so no more requests can start");
  Inputs inputs = std::move(call.inputs);
  RunOptions options = std::move(call.options);

  const uint64_t id = registry->next_id++;
  registry->unfinished.emplace(id, Submission{nb::borrow(graph_object), std::move(call), std::move(callback)});
  ++registry->callbacks_due;
  const Callback done = [id](const Result& result) { finish(id, result); };
  Request request = graph.handle().submit(std::move(inputs), done, std::move(options));
  // A session that has ended calls back at once, on this thread.
  if (const auto entry = registry->unfinished.find(id); entry != registry->unfinished.end()) {
    entry->second.request = request;
  }
  if (stop) stop->watch(request);
  return request;
}

/// Cancels every unfinished submission, and waits for their callbacks.
void end_submissions() {
  registry->exiting = true;
  for (const auto& [id, submission] : registry->unfinished) {
    if (submission.request) submission.request->cancel();
  }
  const GilReleased gil;
  for (int due = registry->callbacks_due; due != 0; due = registry->callbacks_due) registry->callbacks_due.wait(due);
}

}  // namespace

void define_submission(nb::module_& module) {
  nb::class_<Request>(module, "Request").def("cancel", &Request::cancel);
  module.def(
      "submit",
      [](nb::handle graph, nb::handle names, nb::handle feeds, std::optional<double> timeout, nb::handle into,
         bindings::StopFlag* stop, int priority, const OwnedState* state, nb::object callback) {
        return submit(graph, {names, feeds, timeout, into, priority, state}, stop, std::move(callback));
      },
      "graph"_a, "names"_a.none(), "feeds"_a, "timeout"_a.none(), "into"_a.none(), "stop"_a.none(), "priority"_a,
      "state"_a.none(), "callback"_a);
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(end_submissions));
  pthread_atfork(nullptr, nullptr, [] { registry = new Registry; });
}

}  // namespace jumar::python
