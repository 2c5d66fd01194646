#pragma once

#include <string>

#include <nanobind/nanobind.h>
#include <jumar/error.hpp>

// The parts of jumar._core. Each file defines the classes of one subject, and jumar/_core.pyi declares them.

namespace jumar::python {

namespace nb = nanobind;

void define_model(nb::module_& module);
void define_onnxruntime(nb::module_& module);
void define_session(nb::module_& module);
void define_generator(nb::module_& module);
void define_graph(nb::module_& module);
void define_submission(nb::module_& module);

/// File names and options cross as bytes, because they need not be UTF-8.
inline std::string string_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
/// A message for people. Bytes that are not UTF-8 appear as escapes.
nb::object readable(const std::string& text);
/// The jumar.Error for `error`.
nb::object to_python(const Error& error);

}  // namespace jumar::python
