#pragma once

#include <vector>

#include <jumar/reports.hpp>

#include "module.hpp"

// Reports as dictionaries, whose keys are the names of the C++ fields.

namespace jumar::python {

nb::dict to_python(const GraphCounters& counters);
nb::list to_python(const std::vector<DeviceStatus>& devices);
nb::list to_python(const std::vector<TaskProfile>& tasks);

}  // namespace jumar::python
