#include "messages/values/constant.hpp"

#include "messages/values/content.hpp"
#include "messages/values/fail.hpp"

namespace jumar {
namespace {

/// A deleter that gives each constant a reference count of its own. Two constants may share bytes, and seize() must not
/// take them for unused while the other constant's weak pointer can still reach them.
struct Hold {
  std::shared_ptr<void> storage;

  void operator()(void* /*data*/) { storage.reset(); }
};

std::shared_ptr<void> hold(const Tensor& tensor) {
  return tensor.storage() ? std::shared_ptr<void>(tensor.data(), Hold{tensor.storage()}) : nullptr;
}

}  // namespace

ConstantPtr Constant::of(Tensor tensor) {
  const Content content = content_of(tensor.dtype(), {tensor.data(), tensor.byte_size()});
  const Digest key = key_of(tensor.dtype(), tensor.shape(), content.digest);
  return std::make_shared<Constant>(key, tensor.dtype(), tensor.shape(), nullptr, tensor, nullptr, content.half_type);
}

Digest Constant::key_of(DType dtype, const Dims& shape, Digest content) {
  return combine(digest_text(Tensor(dtype, shape, nullptr).describe()), content);
}

ConstantPtr Constant::derived(Digest key, DType dtype, Dims shape, Recipe recipe, ConstantPtr transpose,
                              DType half_type) {
  return std::make_shared<Constant>(key, dtype, std::move(shape), std::move(recipe), Tensor(), std::move(transpose),
                                    half_type);
}

Constant::Constant(Digest key, DType dtype, Dims shape, Recipe recipe, const Tensor& held, ConstantPtr transpose,
                   DType half_type)
    : key_(key),
      dtype_(dtype),
      shape_(std::move(shape)),
      recipe_(std::move(recipe)),
      transpose_(std::move(transpose)),
      half_type_(half_type),
      held_(recipe_ ? hold(held) : held.storage()),
      shared_(held_) {}

Tensor Constant::tensor() const {
  const std::lock_guard lock(mutex_);
  if (!held_) held_ = shared_.lock();
  if (!held_ && recipe_) {
    const Tensor made = recipe_();
    JUMAR_ASSERT(made.dtype() == dtype_ && made.size() == element_count(shape_));
    held_ = hold(made);
    shared_ = held_;
  }
  return {dtype_, shape_, held_};
}

void Constant::release() const {
  const std::lock_guard lock(mutex_);
  if (recipe_) held_.reset();
}

Tensor Constant::take() const {
  Tensor taken = tensor();
  release();
  return taken;
}

std::pair<Tensor, bool> Constant::seize() const {
  Tensor taken = take();
  const std::lock_guard lock(mutex_);
  const Hold* own = std::get_deleter<Hold>(taken.storage());
  // A recipe may have passed on another constant's bytes, which that one can find again at any time.
  const bool alone =
      own && taken.storage().use_count() == 1 && own->storage.use_count() == 1 && !std::get_deleter<Hold>(own->storage);
  if (alone) shared_.reset();
  return {std::move(taken), alone};
}

ConstantPtr ConstantStore::intern(ConstantPtr constant) {
  const std::lock_guard lock(mutex_);
  if (constants_.size() >= sweep_at_) {
    std::erase_if(constants_, [](const auto& entry) { return entry.second.expired(); });
    sweep_at_ = std::max(sweep_at_, 2 * constants_.size());
  }
  auto& slot = constants_[constant->key()];
  if (ConstantPtr living = slot.lock()) return living;
  slot = constant;
  return constant;
}

}  // namespace jumar
