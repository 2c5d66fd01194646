#pragma once

#include <filesystem>
#include <vector>

#include <jumar/session.hpp>

#include "arguments.hpp"
#include "compare.hpp"

// The folders test_data_set_N of an ONNX test directory.

namespace jumar::cli {

/// What a request brings and gets: the model's inputs and outputs, less those bound to variables.
std::vector<ValueInfo> request_inputs(const GraphHandle& graph);
std::vector<ValueInfo> request_outputs(const GraphHandle& graph);

/// The data sets of a test directory, in numeric order.
std::vector<std::filesystem::path> data_sets_in(const std::filesystem::path& test);
Inputs read_inputs(const std::filesystem::path& data_set, const GraphHandle& graph);
bool has_outputs(const std::filesystem::path& data_set);
Comparison compare_outputs(const std::filesystem::path& data_set, const GraphHandle& graph, const Outputs& got,
                           Tolerance tolerance);
/// A flag comes first, then the directory's data.json, then the default.
Tolerance tolerance_of(const std::filesystem::path& test, const ToleranceFlags& flags);

}  // namespace jumar::cli
