// What a model declares, and how it is loaded.

#include <algorithm>

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <jumar/model.hpp>

#include "module.hpp"
#include "values.hpp"

namespace jumar::python {
namespace {

using namespace nb::literals;

void add_plugin(LoadOptions& options, const nb::bytes& path) {
  std::ranges::move(load_plugin(string_of(path)), std::back_inserter(options.operators));
}

void add_external_data(LoadOptions& options, const nb::bytes& location, const nb::bytes& content) {
  options.external_data[string_of(location)] = std::as_bytes(std::span(content.c_str(), content.size()));
}

void add_initializer(LoadOptions& options, const std::string& name, nb::handle array) {
  Loans loans;
  options.initializers[name] = loans.borrow(array, {}).tensor.clone();
}

void define_load_options(nb::module_& module) {
  nb::class_<LoadOptions>(module, "LoadOptions")
      .def(nb::init<>())
      .def("add_plugin", add_plugin, "path"_a)
      .def("add_external_data", add_external_data, "location"_a, "content"_a, nb::keep_alive<1, 3>())
      .def("add_initializer", add_initializer, "name"_a, "array"_a)
      .def(
          "set_external_data_folder",
          [](LoadOptions& options, const nb::bytes& path) { options.external_data_folder = string_of(path); }, "path"_a)
      .def_rw("dimensions", &LoadOptions::dimensions)
      .def_rw("denoted_dimensions", &LoadOptions::denoted_dimensions);
}

}  // namespace

void define_model(nb::module_& module) {
  nb::class_<Dimension>(module, "Dimension").def_ro("size", &Dimension::size).def_ro("symbol", &Dimension::symbol);
  nb::enum_<ValueKind>(module, "ValueKind")
      .value("TENSOR", ValueKind::Tensor)
      .value("SEQUENCE", ValueKind::Sequence)
      .value("OPTIONAL", ValueKind::Optional)
      .value("MAP", ValueKind::Map);
  nb::class_<Container>(module, "Container")
      .def_ro("kind", &Container::kind)
      .def_prop_ro("key", [](const Container& container) { return name_of(container.key); });
  nb::class_<ValueInfo>(module, "ValueInfo")
      .def_ro("name", &ValueInfo::name)
      .def_prop_ro("dtype", [](const ValueInfo& info) { return name_of(info.dtype); })
      .def_ro("shape", &ValueInfo::shape)
      .def_ro("containers", &ValueInfo::containers)
      .def_ro("has_default", &ValueInfo::has_default);
  nb::class_<ModelMetadata>(module, "ModelMetadata")
      .def_ro("graph_name", &ModelMetadata::graph_name)
      .def_ro("graph_description", &ModelMetadata::graph_description)
      .def_ro("producer_name", &ModelMetadata::producer_name)
      .def_ro("domain", &ModelMetadata::domain)
      .def_ro("description", &ModelMetadata::description)
      .def_ro("version", &ModelMetadata::model_version)
      .def_ro("custom_metadata_map", &ModelMetadata::properties);
  nb::class_<Model>(module, "Model")
      .def_prop_ro("inputs", &Model::inputs)
      .def_prop_ro("outputs", &Model::outputs)
      .def_prop_ro("metadata", &Model::metadata)
      .def("digest", &Model::digest);
  define_load_options(module);
}

}  // namespace jumar::python
