#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

// Finds models on disk. Every path comes from listing a folder, and none from a name that a client gave.

namespace jumar::serve {

/// The files of one version of a model.
struct ModelFiles {
  std::string name;
  uint64_t version = 1;
  std::filesystem::path model;
  std::vector<std::filesystem::path> options;  // later ones override earlier ones
  std::filesystem::path triton_config;         // empty if there is none
  /// Changes whenever the model, its weights or its options do.
  std::string fingerprint;
};

/// By name, with the highest version first.
using ModelListing = std::map<std::string, std::vector<ModelFiles>>;

/// `path` is a model's file, one model's folder, or a repository of such folders. In the first two cases `name`, unless
/// it is empty, replaces the name that the path gives. Throws if `path` cannot be read.
ModelListing list_models(const std::filesystem::path& path, const std::string& name);

/// The files under `path` that look like models or options, but have no place in `models`, which is its listing.
std::vector<std::filesystem::path> misplaced_files(const std::filesystem::path& path, const ModelListing& models);

/// The names of the top-level fields in a Triton config.pbtxt.
std::vector<std::string> triton_config_fields(const std::filesystem::path& file);

}  // namespace jumar::serve
