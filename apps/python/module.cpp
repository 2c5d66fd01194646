#include "module.hpp"

#include <pthread.h>
#include <unistd.h>

#include <nanobind/stl/string_view.h>

#define JUMAR_IMPORTS_NUMPY
#include "numpy.hpp"

namespace jumar::python {
namespace {

/// Each request checks whether its process has forked, and getpid() is a system call. Python's own fork handlers would
/// not do, since a server that forks from C may skip them.
pid_t process_id = 0;

void note_process_id() { process_id = getpid(); }

void translate_error(const std::exception_ptr& thrown, void* /*unused*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object exception = to_python(error);
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
  }
}

}  // namespace

nb::object readable(const std::string& text) {
  return nb::bytes(text.data(), text.size()).attr("decode")("utf-8", "backslashreplace");
}

nb::object to_python(const Error& error) {
  return nb::module_::import_("jumar._errors").attr("Error")(readable(error.what()), name_of(error.code()));
}

}  // namespace jumar::python

NB_MODULE(_core, module) {
  using namespace jumar::python;
  if (_import_array() < 0) throw nanobind::python_error();
  nanobind::set_leak_warnings(false);  // daemon threads may hold sessions at exit
  nanobind::register_exception_translator(translate_error);
  module.attr("__version__") = JUMAR_VERSION;
  note_process_id();
  if (pthread_atfork(nullptr, nullptr, note_process_id) != 0) throw std::bad_alloc();
  module.def("process_id", [] { return process_id; });
  define_model(module);
  define_session(module);
  define_onnxruntime(module);
  define_graph(module);
  define_generator(module);
  define_submission(module);
}
