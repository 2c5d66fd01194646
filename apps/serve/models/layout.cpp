#include "layout.hpp"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <sys/stat.h>

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>
#include <charconv>
#include <optional>
#include <ranges>
#include <set>

#include "files.hpp"
#include "protocol/json_text.hpp"
#include "protocol/status.hpp"

namespace jumar::serve {
namespace {

namespace fs = std::filesystem;

constexpr const char* kModelFile = "model.onnx";

/// Hidden entries are left out, so that a copy can be made under such a name and then renamed.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  for (const auto& entry : fs::directory_iterator(folder, fs::directory_options::skip_permission_denied)) {
    if (!entry.path().filename().string().starts_with('.')) entries.push_back(entry.path());
  }
  std::ranges::sort(entries);
  return entries;
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

std::string fingerprint_of(const fs::path& file) {
  struct stat status{};
  if (stat(file.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return "";
  return fmt::format("{} {} {} {}.{} {}\n", file.string(), status.st_ino, status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec, status.st_mode);
}

std::optional<uint64_t> version_of(const fs::path& folder) {
  const std::string name = folder.filename();
  uint64_t version = 0;
  std::from_chars(name.data(), name.data() + name.size(), version);
  if (std::to_string(version) != name || !is_folder(folder)) return std::nullopt;
  return version;
}

/// Adds the files that describe the model, from the model's folder or a version's.
void add_companions(ModelFiles& files, const fs::path& folder) {
  for (const char* name : {"options.yaml", "options.yml", "options.json"}) {
    if (!is_file(folder / name)) continue;
    files.options.push_back(folder / name);
    files.fingerprint += fingerprint_of(folder / name);
  }
  if (is_file(folder / "config.pbtxt")) files.triton_config = folder / "config.pbtxt";
}

/// Exporters name a model's weights after it, as model.onnx.data or model.onnx_data.
ModelFiles lone_file(const std::string& name, const fs::path& file) {
  ModelFiles files{.name = name, .model = file, .fingerprint = fingerprint_of(file)};
  for (const char* suffix : {".data", "_data"}) files.fingerprint += fingerprint_of(file.string() + suffix);
  return files;
}

ModelFiles version_folder(const std::string& name, uint64_t version, const fs::path& folder) {
  ModelFiles files{.name = name, .version = version, .model = folder / kModelFile};
  add_companions(files, folder.parent_path());
  add_companions(files, folder);
  for (const fs::path& entry : entries_of(folder)) {
    files.fingerprint += fingerprint_of(entry);
    if (!is_folder(entry)) continue;
    for (const fs::path& inner : entries_of(entry)) files.fingerprint += fingerprint_of(inner);
  }
  // Triton keeps a model that has several files in a folder of this name.
  if (is_folder(files.model)) files.model /= kModelFile;
  return files;
}

std::vector<ModelFiles> versions_in(const std::string& name, const fs::path& folder) {
  std::vector<ModelFiles> versions;
  for (const fs::path& entry : entries_of(folder)) {
    if (const auto version = version_of(entry)) versions.push_back(version_folder(name, *version, entry));
  }
  std::ranges::sort(versions, std::greater(), &ModelFiles::version);
  return versions;
}

/// The model.onnx in `folder`, or else its only ONNX file. KServe downloads a single model so.
std::optional<fs::path> only_model_in(const fs::path& folder) {
  if (is_file(folder / kModelFile)) return folder / kModelFile;
  std::vector<fs::path> models = entries_of(folder);
  std::erase_if(models, [](const fs::path& entry) { return entry.extension() != ".onnx" || !is_file(entry); });
  if (models.size() > 1) {
    malformed("{} holds several ONNX files; name one, or lay them out as NAME/VERSION/model.onnx", folder.string());
  }
  if (models.empty()) return std::nullopt;
  return models.front();
}

bool has_model_file(const ModelListing& models) {
  const auto exists = [](const ModelFiles& files) { return is_file(files.model); };
  return std::ranges::any_of(std::views::join(std::views::values(models)), exists);
}

/// Adds the files that look like models or options, from `folder` and from `levels` levels of folders below it.
void find_likely_files(const fs::path& folder, int levels, std::vector<fs::path>& found) {
  for (const fs::path& entry : entries_of(folder)) {
    const std::string name = entry.filename();
    if (is_folder(entry)) {
      if (levels > 0) find_likely_files(entry, levels - 1, found);
    } else if (boost::iends_with(name, ".onnx") || boost::istarts_with(name, "option")) {
      found.push_back(entry);
    }
  }
}

class IgnoreErrors final : public google::protobuf::io::ErrorCollector {
  void RecordError(int /*line*/, int /*column*/, absl::string_view /*message*/) override {}
};

}  // namespace

ModelListing list_models(const fs::path& path, const std::string& name) {
  if (!fs::exists(path)) refuse(Status::NotFound, "there is no file or folder {}", path.string());
  if (!is_folder(path)) {
    const std::string model = as_utf8(name.empty() ? path.stem().string() : name);
    return {{model, {lone_file(model, path)}}};
  }

  ModelListing models;
  for (const fs::path& entry : entries_of(path)) {
    if (!is_folder(entry)) continue;
    const std::string model = as_utf8(entry.filename().string());
    std::vector<ModelFiles> versions = versions_in(model, entry);
    if (!versions.empty()) models[model] = std::move(versions);
  }
  if (has_model_file(models)) return models;

  // It may be one model's folder, whose other subfolders only look like those of a repository.
  const fs::path own_name = (fs::absolute(path) / "").lexically_normal().parent_path().filename();
  const std::string model = as_utf8(name.empty() ? own_name.string() : name);
  if (std::vector<ModelFiles> versions = versions_in(model, path); !versions.empty()) return {{model, versions}};
  if (const std::optional<fs::path> file = only_model_in(path)) {
    ModelFiles files = lone_file(model, *file);
    add_companions(files, path);
    return {{model, {files}}};
  }
  return models;
}

std::vector<fs::path> misplaced_files(const fs::path& path, const ModelListing& models) {
  constexpr int kLevelsOfRepository = 2;
  std::vector<fs::path> files;
  if (is_folder(path)) find_likely_files(path, kLevelsOfRepository, files);
  std::set<fs::path> listed;
  for (const ModelFiles& version : std::views::join(std::views::values(models))) {
    listed.insert(version.model);
    listed.insert(version.options.begin(), version.options.end());
  }
  std::erase_if(files, [&](const fs::path& file) { return listed.contains(file); });
  return files;
}

std::vector<std::string> triton_config_fields(const fs::path& file) {
  using google::protobuf::io::Tokenizer;
  const std::string text = read_text_file(file);
  google::protobuf::io::ArrayInputStream stream(text.data(), static_cast<int>(text.size()));
  IgnoreErrors errors;
  Tokenizer tokens(&stream, &errors);
  tokens.set_comment_style(Tokenizer::SH_COMMENT_STYLE);

  std::vector<std::string> fields;
  int depth = 0;
  while (tokens.Next()) {
    const std::string& token = tokens.current().text;
    if (token == "{" || token == "[" || token == "<") ++depth;
    if (token == "}" || token == "]" || token == ">") --depth;
    const bool is_value = tokens.previous().text == ":";
    const bool is_field = depth == 0 && !is_value && tokens.current().type == Tokenizer::TYPE_IDENTIFIER;
    if (is_field && std::ranges::count(fields, token) == 0) fields.push_back(token);
  }
  return fields;
}

}  // namespace jumar::serve
