#include "runtime/onnx/load/data_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "messages/values/fail.hpp"

namespace jumar::frontend {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLfsPrefix = "version https://git-lfs";

[[noreturn]] void fail_to_read(const std::string& path, int error) {
  ErrorCode code = ErrorCode::InvalidArgument;
  if (error == ENOENT) code = ErrorCode::NotFound;
  if (error == EMFILE || error == ENFILE) code = ErrorCode::ResourceExhausted;
  fail(code, "cannot read '{}': {}", path, std::generic_category().message(error));
}

fs::path real_path(const fs::path& path) {
  std::error_code error;
  fs::path real = fs::canonical(path, error);
  if (error) fail_to_read(path, error.value());
  return real;
}

bool leaves_folder(const fs::path& relative) {
  return relative.empty() || relative.is_absolute() || *relative.begin() == "..";
}

}  // namespace

Descriptor::~Descriptor() {
  if (value >= 0) close(value);
}

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
DataFile::DataFile(std::string path)
    : path_(std::move(path)), descriptor_{open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)} {
  struct stat status{};
  if (descriptor() < 0 || fstat(descriptor(), &status) != 0) fail_to_read(path_, errno);
  if (!S_ISREG(status.st_mode)) {
    fail(ErrorCode::InvalidArgument, "'{}' is {}", path_, S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  }
  size_ = status.st_size;
  std::array<std::byte, kLfsPrefix.size()> start{};
  read(0, std::span(start).first(std::min<int64_t>(start.size(), size_)));
  refuse_lfs_pointer(start, path_);
}

void DataFile::read(int64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pread(descriptor(), bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to_read(path_, errno);
    if (count == 0) fail(ErrorCode::InvalidModel, "'{}' became shorter after it was opened; load it again", path_);
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void refuse_lfs_pointer(std::span<const std::byte> bytes, const std::string& name) {
  if (std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()).starts_with(kLfsPrefix)) {
    fail(ErrorCode::InvalidModel, "'{}' is a Git LFS pointer, not the file that it stands for; run `git lfs pull`",
         name);
  }
}

std::string resolve_external_data(const std::string& location, const std::string& folder,
                                  const std::string& model_path) {
  if (location.find('\0') != std::string::npos || leaves_folder(fs::path(location).lexically_normal())) {
    fail(ErrorCode::InvalidModel, "its external data '{}' is not a path inside the model's folder", location);
  }
  const fs::path real = real_path(fs::path(folder) / location);
  const bool beside_model = !model_path.empty() && real.parent_path() == real_path(model_path).parent_path();
  if (!beside_model && leaves_folder(real.lexically_relative(real_path(folder)))) {
    fail(ErrorCode::InvalidModel, "its external data '{}' links to a file outside the model's folder", location);
  }
  return real;
}

}  // namespace jumar::frontend
