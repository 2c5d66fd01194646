#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>

#include <jumar/tensor.hpp>

#include "messages/base/digest.hpp"

namespace jumar {

class Constant;
using ConstantPtr = std::shared_ptr<const Constant>;

/// A weight, or a tensor derived from weights, computed when it is first read. A derived constant's key is made from
/// its recipe and its sources' keys, so one that is already in a ConstantStore or on disk never reads its sources.
/// Thread-safe.
class Constant {
 public:
  using Recipe = std::function<Tensor()>;

  /// A constant that is keyed by its content, and never releases its bytes.
  static ConstantPtr of(Tensor tensor);
  /// The key that of() gives a tensor whose bytes have the digest `content`.
  static Digest key_of(DType dtype, const Dims& shape, Digest content);
  static ConstantPtr derived(Digest key, DType dtype, Dims shape, Recipe recipe, ConstantPtr transpose = {},
                             DType half_type = DType::Undefined);

  /// With a `recipe`, release() may drop what is `held`; the recipe must give the same bytes again or throw.
  Constant(Digest key, DType dtype, Dims shape, Recipe recipe, const Tensor& held, ConstantPtr transpose = {},
           DType half_type = DType::Undefined);

  Digest key() const { return key_; }
  DType dtype() const { return dtype_; }
  const Dims& shape() const { return shape_; }
  /// If this matrix is made by transposing another, that one: a reader that takes either layout can spare the copy.
  const ConstantPtr& transpose() const { return transpose_; }
  /// A 16-bit type that holds every element exactly, or Undefined if none is known to.
  DType half_type() const { return half_type_; }

  /// The recipe, if it is a T: a reader that knows such recipes may use their sources instead.
  template <class T>
  const T* recipe_as() const {
    return recipe_.target<T>();
  }

  /// The bytes, computed if nobody holds them. They stay until release(), and as long as the result lives.
  Tensor tensor() const;
  /// Frees the bytes if a recipe can compute them again.
  void release() const;
  /// tensor(), then release(). Recipes read large sources this way, so that a weight is in memory only once.
  Tensor take() const;
  /// Like take(), and also says whether the caller is the only owner of the bytes, and so may overwrite them.
  std::pair<Tensor, bool> seize() const;

 private:
  Digest key_;
  DType dtype_;
  Dims shape_;
  Recipe recipe_;
  ConstantPtr transpose_;
  DType half_type_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<void> held_;
  mutable std::weak_ptr<void> shared_;
};

/// Makes equal constants one object, across the variants, instances and graphs of a session. It keeps none alive.
/// Thread-safe.
class ConstantStore {
 public:
  /// The living constant with `constant`'s key, or else `constant`.
  ConstantPtr intern(ConstantPtr constant);

 private:
  std::mutex mutex_;
  std::unordered_map<Digest, std::weak_ptr<const Constant>, DigestHash> constants_;
  size_t sweep_at_ = 1024;
};

}  // namespace jumar
