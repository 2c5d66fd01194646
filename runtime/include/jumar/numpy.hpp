#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include <jumar/tensor.hpp>

namespace jumar {

/// Reads what numpy.save writes: any header version, either byte order, C or Fortran order. Text becomes UTF-8.
/// Pickled objects and records are refused.
JUMAR_API Tensor read_npy(const std::filesystem::path& path);
/// Reads what numpy.savez or numpy.savez_compressed writes: each array with its name, in the file's order.
JUMAR_API std::vector<std::pair<std::string, Tensor>> read_npz(const std::filesystem::path& path);
/// Types that NumPy lacks are widened without loss: narrow floats to float32, and packed integers to 8 bits.
JUMAR_API void write_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace jumar
