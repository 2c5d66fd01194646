#pragma once

#include <Python.h>
#include <unistd.h>

namespace jumar::python {

/// Releases the GIL while it lives.
class GilReleased {
 public:
  GilReleased() = default;
  GilReleased(const GilReleased&) = delete;
  ~GilReleased() { take_back(); }

  /// Runs Python's signal handlers, and leaves what they raise pending.
  bool interrupted() {
    take_back();
    const bool raised = PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0;
    state_ = PyEval_SaveThread();
    return raised;
  }

 private:
  /// An exiting interpreter ends a daemon thread by unwinding it, which aborts the process if a destructor is in the
  /// way. So the thread waits for the exit instead.
  void take_back() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      while (true) pause();
    }
  }

  PyThreadState* state_ = PyEval_SaveThread();
};

}  // namespace jumar::python
