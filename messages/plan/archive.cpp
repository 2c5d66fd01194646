#include "messages/plan/archive.hpp"

#include <algorithm>

#include "messages/plan/reflect.hpp"
#include "messages/plan/tile_program.hpp"
#include "messages/plan/tuned.hpp"

namespace jumar {
namespace {

using CustomPointer = std::shared_ptr<const HostFunction>;

/// Writes what identifies a descriptor, for hashing.
struct IdentityHooks {
  bool symbolic = false;  // set once a size with a symbol has been written

  static void write(auto& writer, const ConstantPtr& constant) { writer(constant ? constant->key() : Digest()); }
  // The address identifies a function: a kernel that was prepared for it keeps it alive, so no other can get that
  // address.
  static void write(auto& writer, const CustomPointer& function) {
    writer(reinterpret_cast<uintptr_t>(function.get()));
  }
  template <std::same_as<Polynomial> T>
  void write(auto& writer, const T& polynomial) {
    symbolic = true;
    writer(polynomial.constant);
    writer(polynomial.terms);
  }
};

/// Collects the sizes in place of writing them.
struct FormHooks : IdentityHooks {
  std::vector<Size> sizes;

  using IdentityHooks::write;
  void write(auto& /*writer*/, const std::same_as<Size> auto& size) { sizes.push_back(size); }
};

template <class T>
reflect::Writer<IdentityHooks> written(const T& value) {
  constexpr size_t kTypicalBytes = 512;
  reflect::Writer<IdentityHooks> writer;
  writer.bytes.reserve(kTypicalBytes);
  writer(value);
  return writer;
}

/// Replaces every size in a descriptor with its value.
struct Binder {
  std::span<const int64_t> symbols;

  template <class T>
  void operator()(T& value) const {
    using reflect::kIs;
    if constexpr (std::is_same_v<T, Size>) {
      value = value.evaluate(symbols);
    } else if constexpr (reflect::kIsScalar<T> || std::is_same_v<T, std::string> || std::is_same_v<T, Tensor> ||
                         std::is_same_v<T, ConstantPtr> || std::is_same_v<T, HostCall> ||
                         std::is_same_v<T, std::vector<bool>>) {
      return;
    } else if constexpr (kIs<T, std::vector>) {
      for (auto& element : value) (*this)(element);
    } else if constexpr (kIs<T, std::optional>) {
      if (value) (*this)(*value);
    } else if constexpr (kIs<T, std::shared_ptr>) {
      if (!value) return;
      auto copy = std::make_shared<std::remove_const_t<typename T::element_type>>(*value);
      (*this)(*copy);
      value = std::move(copy);
    } else if constexpr (kIs<T, std::variant>) {
      std::visit(*this, value);
    } else {
      reflect::for_each_part(value, *this);
    }
  }
};

template <class T>
T bound(T value, std::span<const int64_t> symbols) {
  Binder{symbols}(value);
  return value;
}

}  // namespace

KernelKey::KernelKey(const Kernel& kernel) {
  reflect::Writer<FormHooks> writer;
  writer(kernel);
  form_ = digest_text(writer.bytes);
  sizes_ = std::move(writer.hooks.sizes);
}

Digest KernelKey::at(std::span<const int64_t> symbols) const {
  std::vector<int64_t> values(sizes_.size());
  std::ranges::transform(sizes_, values.begin(), [&](const Size& size) { return size.evaluate(symbols); });
  return combine(form_, digest_bytes(std::as_bytes(std::span(values))));
}

Digest digest_of(const Op& op) { return digest_text(written(op).bytes); }
Digest digest_of(const Kernel& kernel) { return digest_text(written(kernel).bytes); }
Kernel bind(const Kernel& kernel, std::span<const int64_t> symbols) { return bound(kernel, symbols); }
Op bind(const Op& op, std::span<const int64_t> symbols) { return bound(op, symbols); }
bool is_bound(const Op& op) { return !written(op).hooks.symbolic; }

}  // namespace jumar
