// The rules that jumar.onnxruntime shares with the C library.

#include "bindings/onnxruntime.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "gil.hpp"
#include "module.hpp"

namespace jumar::python {
namespace {

using namespace nb::literals;
namespace ort = bindings::ort;

void set_config(ort::Settings& settings, const std::string& key, const nb::bytes& value) {
  settings.config[key] = string_of(value);
}

void add_provider(ort::Settings& settings, const std::string& name, const ort::Entries& options) {
  settings.providers.push_back({name, options});
}

nb::bytes external_data_folder(const ort::Settings& settings) {
  return nb::bytes(ort::external_data_folder(settings).c_str());
}

/// The number of ONNX Runtime's status for a jumar.Error.
int status_of(const std::string& message, std::string_view code_name) {
  auto code = ErrorCode::InvalidArgument;
  while (code != ErrorCode::Internal && name_of(code) != code_name) code = ErrorCode(static_cast<int>(code) + 1);
  return static_cast<int>(ort::status_of(Error(code, message)));
}

std::optional<int> dtype_number(std::string_view name) {
  const std::optional<DType> dtype = dtype_named(name);
  return dtype ? std::optional(static_cast<int>(*dtype)) : std::nullopt;
}

std::string_view dtype_name(int number) {
  if (number < static_cast<int>(DType::F32) || number > static_cast<int>(DType::I2)) {
    throw Error(ErrorCode::InvalidArgument, "ONNX has no element type " + std::to_string(number));
  }
  return name_of(static_cast<DType>(number));
}

}  // namespace

void define_onnxruntime(nb::module_& module) {
  module.attr("ORT_VERSION") = ort::kVersion;
  module.attr("ORT_BUILD_INFO") = ort::kBuildInfo;
  nb::class_<ort::Settings>(module, "OrtSettings")
      .def(nb::init<int, bool, std::string>(), "intra_op_threads"_a, "profiling"_a, "optimized_model_path"_a)
      .def_rw("selection_policy", &ort::Settings::selection_policy)
      .def("set_config", set_config, "key"_a, "value"_a)
      .def("add_provider", add_provider, "name"_a, "options"_a)
      .def("session_options", ort::session_options, nb::call_guard<GilReleased>())
      .def("external_data_folder", external_data_folder);
  module.def("ort_available_providers", ort::available_providers, nb::call_guard<GilReleased>());
  module.def("ort_providers_of", ort::providers_of, "options"_a);
  module.def("ort_status_of", status_of, "message"_a, "code"_a);
  module.def("dtype_number", dtype_number, "name"_a);
  module.def("dtype_name", dtype_name, "number"_a);
}

}  // namespace jumar::python
