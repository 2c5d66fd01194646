#include "runtime/onnx/load/file_copy.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <filesystem>

namespace jumar::frontend {
namespace {

/// A copy leaves at least this many times its size free.
constexpr size_t kRoomFactor = 4;

bool has_room(int descriptor, size_t bytes) {
  struct statvfs disk{};
  rlimit largest{};  // passing it would raise SIGXFSZ
  return fstatvfs(descriptor, &disk) == 0 && disk.f_bavail * disk.f_frsize / (kRoomFactor + 1) >= bytes &&
         getrlimit(RLIMIT_FSIZE, &largest) == 0 && largest.rlim_cur >= bytes;
}

}  // namespace

std::optional<FileCopy> copy_beside(const DataFile& file, int64_t offset, size_t bytes) {
  const std::filesystem::path folder = std::filesystem::path(file.path()).parent_path();
  const Descriptor copy{open(folder.c_str(), O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600)};
  if (copy.value < 0 || !has_room(copy.value, bytes)) return {};
  posix_fallocate(copy.value, 0, static_cast<off_t>(bytes));  // makes the writes quicker

  bool whole = true;
  const Digest digest = file.digest(offset, bytes, [&](std::span<const std::byte> piece) {
    whole = whole && write(copy.value, piece.data(), piece.size()) == std::ssize(piece);
  });
  void* data = whole ? mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, copy.value, 0) : MAP_FAILED;
  if (data == MAP_FAILED) return {};
  madvise(data, bytes, MADV_RANDOM);
  return FileCopy{{data, [bytes](void* mapped) { munmap(mapped, bytes); }}, digest};
}

}  // namespace jumar::frontend
