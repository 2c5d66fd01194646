#pragma once

#include <array>
#include <boost/pfr/core.hpp>
#include <cstring>
#include <map>
#include <optional>
#include <variant>

#include "messages/values/constant.hpp"
#include "messages/values/fail.hpp"
#include "messages/values/polynomial.hpp"

// Writes and reads plain aggregates field by field, so that a new field is hashed, bound and stored with no more code.
// Only the build that wrote the bytes can read them. This file is slow to compile, so include it in few sources, and in
// no header.

namespace jumar::reflect {

template <class T, template <class...> class Template>
constexpr bool kIs = false;
template <template <class...> class Template, class... Args>
constexpr bool kIs<Template<Args...>, Template> = true;
template <class T>
constexpr bool kIsArray = false;
template <class T, size_t N>
constexpr bool kIsArray<std::array<T, N>> = true;
template <class T>
constexpr bool kIsScalar = std::is_arithmetic_v<T> || std::is_enum_v<T>;
/// A vector whose elements are written as one block.
template <class T>
constexpr bool kIsNumberList = std::is_same_v<T, std::vector<int64_t>> || std::is_same_v<T, std::vector<float>>;

/// Calls `visit` on each field of an aggregate or pair, or each element of an array.
template <class T, class Visit>
void for_each_part(T& value, Visit&& visit) {
  using Plain = std::remove_const_t<T>;
  if constexpr (kIs<Plain, std::pair>) {
    visit(value.first);
    visit(value.second);
  } else if constexpr (kIsArray<Plain>) {
    for (auto& element : value) visit(element);
  } else {
    boost::pfr::for_each_field(value, visit);
  }
}

/// `Hooks` takes over any type T for which it has `void write(auto& writer, const T&)`. It must do so for ConstantPtr
/// and for pointers to what is not an aggregate.
template <class Hooks>
struct Writer {
  Hooks hooks;
  std::string bytes;

  void raw(const void* data, size_t size) { bytes.append(static_cast<const char*>(data), size); }

  template <class T>
  void operator()(const T& value) {
    if constexpr (requires { hooks.write(*this, value); }) {
      hooks.write(*this, value);
    } else if constexpr (kIsScalar<T>) {
      raw(&value, sizeof(T));
    } else if constexpr (std::is_same_v<T, Size>) {
      (*this)(value.is_constant());
      if (value.is_constant()) {
        (*this)(value.value());
      } else {
        (*this)(value.polynomial());
      }
    } else if constexpr (std::is_same_v<T, Tensor>) {
      (*this)(value.dtype());
      (*this)(value.shape());
      (*this)(std::string_view(reinterpret_cast<const char*>(value.data()), value.data() ? value.byte_size() : 0));
    } else if constexpr (std::is_convertible_v<T, std::string_view>) {
      (*this)(value.size());
      bytes += value;
    } else if constexpr (kIsNumberList<T>) {
      (*this)(value.size());
      raw(value.data(), std::span(value).size_bytes());
    } else if constexpr (kIs<T, std::vector> || kIs<T, std::map>) {
      (*this)(value.size());
      for (const typename T::value_type& element : value) (*this)(element);
    } else if constexpr (kIs<T, std::optional> || kIs<T, std::shared_ptr>) {
      (*this)(static_cast<bool>(value));
      if (value) (*this)(*value);
    } else if constexpr (kIs<T, std::variant>) {
      (*this)(static_cast<uint8_t>(value.index()));
      std::visit(*this, value);
    } else {
      for_each_part(value, *this);
    }
  }
};

/// Reads what a Writer wrote, with hooks of the form `void read(auto& reader, T&)`. Throws ErrorCode::InvalidArgument
/// where the bytes run out. It checks their structure, not their meaning.
template <class Hooks>
struct Reader {
  Hooks hooks;
  std::string_view rest;

  std::string_view raw(size_t size) {
    if (size > rest.size()) fail(ErrorCode::InvalidArgument, "the stored data is cut short");
    const std::string_view taken = rest.substr(0, size);
    rest.remove_prefix(size);
    return taken;
  }

  template <class T>
  T get() {
    T value{};
    (*this)(value);
    return value;
  }

  template <class T>
  void operator()(T& value) {
    if constexpr (requires { hooks.read(*this, value); }) {
      hooks.read(*this, value);
    } else if constexpr (std::is_same_v<T, bool>) {
      value = get<uint8_t>() != 0;
    } else if constexpr (kIsScalar<T>) {
      std::memcpy(&value, raw(sizeof(T)).data(), sizeof(T));
    } else if constexpr (std::is_same_v<T, Size>) {
      value = get<bool>() ? Size(get<int64_t>()) : Size(get<Polynomial>());
    } else if constexpr (std::is_same_v<T, Tensor>) {
      const auto dtype = get<DType>();
      auto shape = get<Dims>();
      const std::string_view data = raw(get<size_t>());
      value = data.empty() ? Tensor(dtype, std::move(shape), nullptr)
                           : Tensor::copy_of(dtype, std::move(shape), std::as_bytes(std::span(data)));
    } else if constexpr (std::is_same_v<T, std::string>) {
      value = raw(get<size_t>());
    } else if constexpr (kIs<T, std::vector>) {
      value.clear();
      for (size_t left = get<size_t>(); left > 0; --left) value.push_back(get<typename T::value_type>());
    } else if constexpr (kIs<T, std::map>) {
      value.clear();
      using Entry = std::pair<typename T::key_type, typename T::mapped_type>;
      for (size_t left = get<size_t>(); left > 0; --left) value.insert(get<Entry>());
    } else if constexpr (kIs<T, std::optional>) {
      value = get<bool>() ? T(get<typename T::value_type>()) : std::nullopt;
    } else if constexpr (kIs<T, std::shared_ptr>) {
      using Target = std::remove_const_t<typename T::element_type>;
      value = get<bool>() ? std::make_shared<Target>(get<Target>()) : nullptr;
    } else if constexpr (kIs<T, std::variant>) {
      read_alternative(value, get<uint8_t>());
    } else {
      for_each_part(value, *this);
    }
  }

 private:
  /// Counts `kCandidate` up until it equals `index`, since the alternative's type must be known at compile time.
  template <size_t kCandidate = 0, class Variant>
  void read_alternative(Variant& value, size_t index) {
    if constexpr (kCandidate == std::variant_size_v<Variant>) {
      fail(ErrorCode::InvalidArgument, "the stored data is damaged");
    } else if (index == kCandidate) {
      (*this)(value.template emplace<kCandidate>());
    } else {
      read_alternative<kCandidate + 1>(value, index);
    }
  }
};

}  // namespace jumar::reflect
