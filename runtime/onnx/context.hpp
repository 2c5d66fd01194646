#pragma once

#include <string_view>

#include "messages/values/fail.hpp"
#include "runtime/ir/ops.hpp"
#include "runtime/onnx/lower.hpp"

namespace jumar::frontend {

/// One ONNX node, as its lowering sees it. It notes what is read: an input or attribute that the lowering never asks
/// for is an error, so no setting is ever dropped in silence. Whatever is missing or of the wrong type throws.
class Context {
 public:
  Context(const SourceNode& node, std::span<const Var> inputs, Builder& builder, Contents& contents);

  const SourceOperator& op() const { return *node_.op; }
  /// The version of the node's domain that the model imports.
  int opset() const { return node_.op->opset; }
  Builder& builder() const { return builder_; }
  Symbols& symbols() const { return builder_.symbols(); }

  /// A tensor that must be there.
  Var input(size_t index);
  /// A tensor, or a null Var.
  Var optional_input(size_t index);
  /// A value of any kind, such as a sequence, or a null Var.
  Var any_input(size_t index);
  /// The tensors of a variadic operator: one at least, and none absent.
  std::vector<Var> inputs();
  size_t input_count() const { return inputs_.size(); }
  size_t output_count() const { return node_.outputs.size(); }
  bool wants_output(size_t index) const { return index < node_.outputs.size() && node_.outputs[index] != kAbsent; }

  /// This alone does not count as reading the attribute.
  bool has(std::string_view name) const { return op().attributes.contains(name); }
  int64_t integer(std::string_view name);
  int64_t integer(std::string_view name, int64_t fallback) { return has(name) ? integer(name) : fallback; }
  bool flag(std::string_view name, bool fallback = false) { return integer(name, fallback) != 0; }
  float real(std::string_view name);
  float real(std::string_view name, float fallback) { return has(name) ? real(name) : fallback; }
  const std::string& text(std::string_view name);
  std::string text(std::string_view name, std::string_view fallback);
  /// Which of `choices` a string attribute is. An absent one is the first.
  int choice(std::string_view name, std::initializer_list<std::string_view> choices);
  DType dtype(std::string_view name);
  DType dtype(std::string_view name, DType fallback);
  /// A sparse tensor arrives dense.
  const Tensor& tensor(std::string_view name);
  /// An absent list is empty. A TypeProto arrives as the integers {ValueKind, DType}.
  const Dims& integers(std::string_view name);
  std::vector<float> reals(std::string_view name);
  const std::vector<std::string>& texts(std::string_view name);
  /// Those of `names` that the node has, unchecked, for a HostCall.
  Attributes attributes(std::initializer_list<std::string_view> names);
  const Attributes& all_attributes();
  /// For an attribute that cannot change the result.
  void ignore(std::string_view name) { read_.push_back(name); }

  /// The elements of a small integer tensor, as expressions. Prefer these two: they add no guard.
  std::vector<Size> sizes(Var x);
  Size size(Var x);
  /// The elements of an integer tensor such as `axes`. Other values compile again.
  Dims pinned(Var x);
  /// The elements of any tensor. Other values compile again.
  Tensor contents(Var x) { return contents_.tensor(x); }

  /// Throws for an input or attribute that nothing read.
  void check_all_read() const;

 private:
  template <class T>
  const T& attribute(std::string_view name, std::string_view expected);

  const SourceNode& node_;
  std::span<const Var> inputs_;
  Builder& builder_;
  Contents& contents_;
  std::vector<bool> inputs_read_;
  std::vector<std::string_view> read_;
};

/// Throws ErrorCode::InvalidModel unless `condition` holds. The tracer adds the node's name and its inputs' shapes.
template <class... Args>
void require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) throw_error(ErrorCode::InvalidModel, format.get(), fmt::make_format_args(args...));
}

}  // namespace jumar::frontend
