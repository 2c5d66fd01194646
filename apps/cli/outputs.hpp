#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <jumar/request.hpp>

#include "console.hpp"

namespace jumar::cli {

/// For each output: its name, type, range, mean and first elements.
Json summarise_outputs(const std::vector<std::string>& names, const Outputs& outputs);
void print_outputs(const std::vector<std::string>& names, const Outputs& outputs);
/// Output K goes to output_K.npy, and the items of a sequence, optional or map to output_K_0.npy and so on.
void write_outputs(const std::filesystem::path& folder, const Outputs& outputs);

}  // namespace jumar::cli
