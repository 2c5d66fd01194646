#include "actors/compile/plan_cache.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "actors/compile/cache_entry.hpp"
#include "hal/cpu/identity.hpp"
#include "messages/values/fail.hpp"
#include "runtime/onnx/load/data_file.hpp"

namespace jumar::actors {
namespace {

namespace fs = std::filesystem;

/// Only files with this in their name are ever deleted.
constexpr std::string_view kSuffix = ".jumar-plan";
/// A partial file this old has lost its writer.
constexpr std::chrono::hours kAbandonedAfter{1};

[[noreturn]] void fail_on(const std::string& path) {
  fail(ErrorCode::Unavailable, "cannot use '{}': {}", path, std::generic_category().message(errno));
}

using File = frontend::Descriptor;

File opened(int descriptor, const std::string& path) {
  if (descriptor < 0) fail_on(path);
  return {descriptor};
}

EntrySource source_of(const frontend::DataFile& file) {
  const auto read = [&file](uint64_t offset, std::span<std::byte> to) { file.read(static_cast<int64_t>(offset), to); };
  return {static_cast<uint64_t>(file.size()), read};
}

void write_at(const File& file, const std::string& path, uint64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(file.value, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_on(path);
    offset += written;
    bytes = bytes.subspan(written);
  }
}

void create_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail(ErrorCode::InvalidArgument, "cannot use '{}' as the cache: {}", folder.native(), error.message());
}

}  // namespace

PlanCache::PlanCache(fs::path folder, uint64_t max_bytes)
    : folder_(fs::absolute(folder)), max_bytes_(max_bytes), build_(hal::cpu::host_identity()) {
  create_folder(folder_);
}

std::shared_ptr<const CompiledSlice> PlanCache::find(Digest key, std::span<const Value> inputs, const Region& region,
                                                     const Model& model, ConstantStore& constants,
                                                     std::span<const Engine> engines) const {
  key = combine(key, build_);
  std::error_code ignored;  // another process may delete any file at any time
  for (const fs::path& path : files_in(folder_)) {
    if (!path.filename().native().starts_with(to_hex(key)) || path.extension() != kSuffix) continue;
    try {
      const frontend::DataFile file(path);
      if (auto slice = decode_entry(source_of(file), key, inputs, region, model, constants, engines)) {
        fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
        return slice;
      }
    } catch (const Error& error) {
      // A shortage of memory or descriptors says nothing against the entry.
      if (error.code() != ErrorCode::ResourceExhausted) fs::remove(path, ignored);
    }
  }
  return nullptr;
}

void PlanCache::store(Digest key, const CompiledSlice& slice, const Region& region, const Model& model) const {
  key = combine(key, build_);
  const EncodedEntry entry = encode_entry(key, slice, region, model);
  if (entry.size > max_bytes_) fail(ErrorCode::LimitExceeded, "its {} bytes exceed max_cache_bytes", entry.size);
  create_folder(folder_);
  const fs::path path = folder_ / (to_hex(key) + "-" + to_hex(entry.signature) + std::string(kSuffix));
  std::string partial = path.native() + ".XXXXXX";
  const File file = opened(mkostemp(partial.data(), O_CLOEXEC), partial);
  try {
    write_at(file, partial, 0, std::as_bytes(std::span(entry.head)));
    for (const auto& [offset, tensor] : entry.weights) {
      write_at(file, partial, entry.head.size() + offset, {tensor.data(), tensor.byte_size()});
    }
    if (ftruncate(file.value, static_cast<off_t>(entry.size)) != 0) fail_on(partial);
    fs::rename(partial, path);
  } catch (...) {
    unlink(partial.c_str());
    throw;
  }
  shrink();
}

std::vector<fs::path> PlanCache::files_in(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator next(folder, error), end; next != end; next.increment(error)) {
    if (next->path().filename().native().find(kSuffix) != std::string::npos) files.push_back(next->path());
  }
  std::ranges::sort(files);
  return files;
}

void PlanCache::shrink() const {
  std::vector<std::pair<fs::file_time_type, fs::path>> files;
  std::error_code error;
  for (const fs::path& path : files_in(folder_)) files.emplace_back(fs::last_write_time(path, error), path);
  std::ranges::sort(files, std::greater());
  uint64_t total = 0;
  for (const auto& [used, path] : files) {
    const uint64_t size = fs::file_size(path, error);
    if (error) continue;
    const bool abandoned = path.extension() != kSuffix && used < fs::file_time_type::clock::now() - kAbandonedAfter;
    const bool over_budget = total + size > max_bytes_;
    if (abandoned || over_budget) {
      fs::remove(path, error);
    } else {
      total += size;
    }
  }
}

}  // namespace jumar::actors
