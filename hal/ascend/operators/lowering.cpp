#include "hal/ascend/operators/lowering.hpp"

#include <algorithm>

namespace jumar::hal::ascend {

int acl_type(DType dtype) {
  switch (dtype) {
    case DType::F32: return 0;
    case DType::F16: return 1;
    case DType::I8: return 2;
    case DType::I32: return 3;
    case DType::U8: return 4;
    case DType::I16: return 6;
    case DType::U16: return 7;
    case DType::U32: return 8;
    case DType::I64: return 9;
    case DType::F64: return 11;
    case DType::Bool: return 12;
    case DType::BF16: return 27;
    default: return -1;
  }
}

AclTensor dense(int operand, DType dtype, Dims shape, Format format) {
  const Dims strides = evaluate(strides_of(shape_of(shape)));
  return {operand, dtype, shape, strides, 0, shape, format};
}

AclTensor reshaped(const AclTensor& tensor, Dims shape) {
  AclTensor result = dense(tensor.operand, tensor.dtype, std::move(shape));
  if (element_count(tensor.shape) == element_count(tensor.storage)) return result;
  // It is a part of a larger operand.
  result.offset = tensor.offset;
  result.storage = tensor.storage;
  return result;
}

AclTensor as_matrix(const AclTensor& tensor) {
  const std::span<const int64_t> shape = tensor.shape;
  return reshaped(tensor, {element_count(shape.first(shape.size() - 1)), shape.back()});
}

AclTensor window_of(AclTensor whole, const Dims& start, Dims shape) {
  for (size_t axis = 0; axis < start.size(); ++axis) whole.offset += start[axis] * whole.strides[axis];
  whole.shape = std::move(shape);
  return whole;
}

AclTensor slice_of(AclTensor whole, size_t axis, int64_t first, int64_t count) {
  whole.offset += first * whole.strides[axis];
  whole.shape[axis] = count;
  return whole;
}

AclScalar scalar(const AclTensor& like, double value) {
  return {is_float(like.dtype) ? DType::F32 : DType::I64, value};
}

std::vector<const AclTensor*> AclCall::tensors() const {
  std::vector<const AclTensor*> given;
  for (const AclArgument& argument : arguments) {
    if (const auto* tensor = std::get_if<AclTensor>(&argument); tensor && tensor->is_given()) given.push_back(tensor);
    if (const auto* list = std::get_if<std::vector<AclTensor>>(&argument)) {
      for (const AclTensor& member : *list) given.push_back(&member);
    }
  }
  return given;
}

const KeyCounts* AclCall::key_counts() const {
  for (const AclArgument& argument : arguments) {
    if (const auto* counts = std::get_if<KeyCounts>(&argument); counts && counts->tokens > 0) return counts;
  }
  return nullptr;
}

AclTensor Lowering::in(int index) const {
  const Type& type = program_.kernel.inputs[index];
  return dense(index, type.dtype, evaluate(type.shape));
}

AclTensor Lowering::out(int index) const {
  const Type& type = program_.kernel.outputs[index];
  return dense(static_cast<int>(inputs()) + index, type.dtype, evaluate(type.shape));
}

AclTensor Lowering::temporary(DType dtype, Dims shape, Format format) {
  const size_t operand = inputs() + program_.kernel.outputs.size() + program_.temporaries.size();
  program_.temporaries.push_back(byte_count(dtype, element_count(shape)));
  return dense(static_cast<int>(operand), dtype, std::move(shape), format);
}

bool Lowering::require(bool condition, const char* what_is_missing) {
  if (!condition && program_.refusal.empty()) {
    program_.refusal = name_of(program_.kernel.op) + ": Jumar has no aclnn calls for " + what_is_missing;
  }
  return condition;
}

int64_t Lowering::bytes_of(int operand) const {
  const Kernel& kernel = program_.kernel;
  const auto output = operand - std::ssize(kernel.inputs);
  const auto temporary = output - std::ssize(kernel.outputs);
  if (temporary >= 0) return static_cast<int64_t>(program_.temporaries[temporary]);
  return (output >= 0 ? kernel.outputs[output] : kernel.inputs[operand]).bytes().value();
}

std::vector<Place> Lowering::temporaries_for(const AclProgram& part) {
  std::vector<Place> places;
  for (const size_t bytes : part.temporaries) {
    places.push_back({temporary(DType::U8, {static_cast<int64_t>(bytes)}).operand});
  }
  return places;
}

void Lowering::include(const AclProgram& part, std::vector<Place> operands, std::span<const Place> temporaries) {
  if (program_.refusal.empty()) program_.refusal = part.refusal;
  operands.insert(operands.end(), temporaries.begin(), temporaries.end());
  const auto relocate = [&](AclTensor& tensor) {
    if (!tensor.is_given()) return;
    const Place place = operands[tensor.operand];
    const int64_t width = bits_of(tensor.dtype) / 8;
    require(place.offset % width == 0, "it on elements that are not aligned");
    require(place.offset == 0 || !tensor.is_tiled(), "it on a part of tiled weights");
    tensor.operand = place.operand;
    tensor.offset += place.offset / width;
    const int64_t stored = bytes_of(place.operand) / width;
    if (stored != element_count(tensor.storage)) tensor.storage = {stored};
  };
  for (const AclCall& call : part.calls) {
    for (AclArgument& argument : program_.calls.emplace_back(call).arguments) {
      if (auto* tensor = std::get_if<AclTensor>(&argument)) relocate(*tensor);
      if (auto* list = std::get_if<std::vector<AclTensor>>(&argument)) std::ranges::for_each(*list, relocate);
    }
  }
  if (part.bad_index_flag < 0) return;
  // The part's own flag is overwritten when it runs again.
  const AclTensor raised = dense(operands[part.bad_index_flag].operand, DType::Bool, {1});
  if (program_.bad_index_flag < 0) {
    flag_bad_index(temporary(DType::Bool, {1}));
    call("InplaceCopy", dense(program_.bad_index_flag, DType::Bool, {1}), raised);
  } else {
    const AclTensor flag = dense(program_.bad_index_flag, DType::Bool, {1});
    call("LogicalOr", flag, raised, flag);
  }
}

}  // namespace jumar::hal::ascend
