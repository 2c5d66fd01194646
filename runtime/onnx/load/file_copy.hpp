#pragma once

#include <memory>
#include <optional>

#include "messages/base/digest.hpp"
#include "runtime/onnx/load/data_file.hpp"

namespace jumar::frontend {

/// Bytes on disk, which take memory only once they are read. Their file has no name, so nothing can change them.
struct FileCopy {
  std::shared_ptr<void> data;  // read-only
  Digest digest;
};

/// Copies a range of `file` within its own folder. Gives nothing if the folder is read-only or short of room, or
/// its file system has no nameless files.
std::optional<FileCopy> copy_beside(const DataFile& file, int64_t offset, size_t bytes);

}  // namespace jumar::frontend
