#include "actors/graph/rewrite.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

namespace jumar::actors {
namespace {

/// The memory of one version of a variable. States that were copied from each other may reach it from several threads.
class Version {
 public:
  Version(hal::Holding memory, size_t size, ByteRange written)
      : memory_(std::move(memory)), size_(size), written_(written) {}
  Version(const Version&) = delete;

  ~Version() {
    if (const std::shared_ptr<Version> next = next_.lock()) {
      const std::lock_guard lock(next->mutex_);
      next->spare_ = std::move(memory_);
    }
  }

  /// The spare differs from this version only in written(), and in what was appended behind size().
  size_t size() const { return size_; }
  ByteRange written() const { return written_; }

  std::optional<hal::Holding> take_spare() {
    const std::lock_guard lock(mutex_);
    return std::exchange(spare_, std::nullopt);
  }

  void leave_memory_to(const std::shared_ptr<Version>& next) {
    const std::lock_guard lock(mutex_);
    next_ = next;
  }

 private:
  hal::Holding memory_;
  size_t size_;
  ByteRange written_;
  std::mutex mutex_;
  std::optional<hal::Holding> spare_;
  std::weak_ptr<Version> next_;
};

/// The deleter of a version's bytes, through which each tensor that holds them finds it.
struct VersionOwner {
  std::shared_ptr<Version> version;
  void operator()(void* /*bytes*/) { version.reset(); }
};

/// Null unless a Rewrite made the tensor's memory.
Version* version_of(const Tensor& tensor) {
  const hal::Holding* holding = hal::holding_of(tensor);
  const VersionOwner* owner = holding != nullptr ? std::get_deleter<VersionOwner>(holding->bytes) : nullptr;
  return owner != nullptr ? owner->version.get() : nullptr;
}

/// A tensor's memory. One that no device holds is dense, and on the host.
hal::Holding memory_of(const Tensor& tensor) {
  const hal::Holding* holding = hal::holding_of(tensor);
  return holding != nullptr ? *holding : hal::Holding{.bytes = tensor.storage()};
}

Tensor bytes_in(hal::Holding memory, ByteRange range) {
  memory.bytes = hal::Buffer(memory.bytes, static_cast<std::byte*>(memory.bytes.get()) + range.begin);
  memory.leading_axis = 0;
  return hal::hold(DType::U8, {static_cast<int64_t>(range.end - range.begin)}, std::move(memory));
}

}  // namespace

Rewrite::Rewrite(Tensor original, Dims shape, ByteRange written, size_t room)
    : original_(std::move(original)), shape_(std::move(shape)), written_(written), room_(room) {
  Version* version = version_of(original_);
  if (version != nullptr) spare_ = version->take_spare();
  if (spare_ && spare_->capacity >= byte_count(original_.dtype(), element_count(shape_))) {
    copy_unless_written(version->written());
    copy_unless_written({version->size(), original_.byte_size()});
  } else {
    spare_.reset();
    copy_unless_written({0, original_.byte_size()});
  }
}

void Rewrite::copy_unless_written(ByteRange range) {
  const ByteRange before{range.begin, std::min(range.end, written_.begin)};
  const ByteRange after{std::max(range.begin, written_.end), range.end};
  for (const ByteRange part : {before, after}) {
    if (part.begin < part.end) to_copy_.push_back(part);
  }
}

size_t Rewrite::bytes_to_copy() const {
  size_t bytes = 0;
  for (const ByteRange range : to_copy_) bytes += range.end - range.begin;
  return bytes;
}

Tensor Rewrite::carry_out(hal::Device& device, hal::Traffic& traffic) const {
  const DType dtype = original_.dtype();
  const size_t bytes = byte_count(dtype, element_count(shape_));
  const hal::Holding from = memory_of(original_);
  hal::Holding to =
      spare_ ? *spare_ : memory_of(allocate_with_room(device, dtype, shape_, from.leading_axis, bytes, room_));
  for (const ByteRange range : to_copy_) hal::copy_tensor(bytes_in(from, range), bytes_in(to, range), &traffic);

  const auto version = std::make_shared<Version>(to, bytes, written_);
  if (Version* before = version_of(original_)) before->leave_memory_to(version);
  to.bytes = hal::Buffer(to.bytes.get(), VersionOwner{version});
  return hal::hold(dtype, shape_, std::move(to));
}

Tensor allocate_with_room(hal::Device& device, DType dtype, const Dims& shape, int leading_axis, size_t needed,
                          size_t room) {
  try {
    return hal::allocate_tensor(device, dtype, shape, leading_axis, std::max(needed, room));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::ResourceExhausted || room <= needed) throw;
    return hal::allocate_tensor(device, dtype, shape, leading_axis, needed);
  }
}

}  // namespace jumar::actors
