#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace jumar::frontend {

/// Closes a file descriptor that is not negative.
struct Descriptor {
  int value;
  ~Descriptor();
};

/// An open regular file that holds a model or its weights. It is read and never mapped, so that a later change to the
/// file cannot reach, or fault, a running model. Thread-safe.
class DataFile {
 public:
  /// Throws for a Git LFS pointer too.
  explicit DataFile(std::string path);
  DataFile(const DataFile&) = delete;

  const std::string& path() const { return path_; }
  int descriptor() const { return descriptor_.value; }
  int64_t size() const { return size_; }
  void read(int64_t offset, std::span<std::byte> bytes) const;

 private:
  std::string path_;
  Descriptor descriptor_;
  int64_t size_ = 0;
};

/// Throws if `bytes` start as a Git LFS pointer does.
void refuse_lfs_pointer(std::span<const std::byte> bytes, const std::string& name);

/// The real path of the external data at `location`, which must lie inside `folder`. A link may also lead to a file
/// beside the real `model_path`, as in Hugging Face's cache, where the model and its data both link into one folder.
std::string resolve_external_data(const std::string& location, const std::string& folder,
                                  const std::string& model_path);

}  // namespace jumar::frontend
