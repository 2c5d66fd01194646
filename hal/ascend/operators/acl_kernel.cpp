#include "hal/ascend/operators/acl_kernel.hpp"

#include <algorithm>
#include <mutex>

#include "hal/ascend/codegen/loaded_kernel.hpp"
#include "hal/ascend/operators/lowering.hpp"
#include "hal/device/layout.hpp"
#include "messages/values/fail.hpp"

namespace jumar::hal::ascend {
namespace {

void* address_of(const AclTensor& tensor, std::span<void* const> operands) {
  return static_cast<std::byte*>(operands[tensor.operand]) + tensor.storage_start;
}

/// The descriptors of one call's arguments.
class Descriptors {
 public:
  explicit Descriptors(const Cann& cann) : cann_(cann) {}
  Descriptors(const Descriptors&) = delete;
  ~Descriptors() {
    for (const auto& [handle, destroy] : owned_) destroy->status(handle);
  }

  /// Returns null for a number, and for an argument that is left out.
  void* make(const AclArgument& argument, std::span<void* const> operands) {
    if (const auto* tensor = std::get_if<AclTensor>(&argument)) {
      if (!tensor->is_given()) return nullptr;
      if (tensor->is_tiled()) return make_tiled(*tensor, operands);
      JUMAR_ASSERT(reinterpret_cast<uintptr_t>(address_of(*tensor, operands)) % 32 == 0);
      return own(cann_.aclCreateTensor(tensor->shape.data(), tensor->shape.size(), acl_type(tensor->dtype),
                                       tensor->strides.data(), tensor->offset, static_cast<int>(tensor->format),
                                       tensor->storage.data(), tensor->storage.size(), address_of(*tensor, operands)),
                 cann_.aclDestroyTensor);
    }
    if (const auto* tensors = std::get_if<std::vector<AclTensor>>(&argument)) {
      std::vector<void*> members;
      for (const AclTensor& tensor : *tensors) members.push_back(make(tensor, operands));
      void* list = own(cann_.aclCreateTensorList(members.data(), members.size()), cann_.aclDestroyTensorList);
      owned_.erase(owned_.end() - 1 - std::ssize(members), owned_.end() - 1);  // a list destroys its tensors
      return list;
    }
    if (const auto* scalar = std::get_if<AclScalar>(&argument)) {
      return own(create_scalar(*scalar), cann_.aclDestroyScalar);
    }
    // CANN declares text without const, but only reads it.
    if (const auto* text = std::get_if<std::string>(&argument)) return const_cast<char*>(text->c_str());
    const auto* numbers = std::get_if<Dims>(&argument);
    if (numbers == nullptr) return nullptr;
    return own(cann_.aclCreateIntArray(numbers->data(), numbers->size()), cann_.aclDestroyIntArray);
  }

 private:
  using Destroy = Cann::Checked<const void*>;

  void* create_scalar(const AclScalar& scalar) const {
    if (is_float(scalar.dtype)) {
      auto real = static_cast<float>(scalar.value);
      return cann_.aclCreateScalar(&real, acl_type(scalar.dtype));
    }
    auto whole = static_cast<int64_t>(scalar.value);
    return cann_.aclCreateScalar(&whole, acl_type(scalar.dtype));
  }

  /// aclCreateTensor cannot describe a view in one format over storage in another. CANN's own conversions of weights
  /// change a plain descriptor in that way, in their first phase (ops-math's conversion/trans_data/op_api). The bytes
  /// are tiled already, so the second phase never runs.
  void* make_tiled(const AclTensor& weights, std::span<void* const> operands) {
    const bool is_filter = weights.format == Format::FractalZ;
    const AclTensor plain = dense(weights.operand, weights.dtype, weights.shape, is_filter ? Format::NCHW : Format::ND);
    void* handle = make(plain, operands);
    const std::string name = is_filter ? "aclnnTransConvolutionWeight" : "aclnnTransMatmulWeight";
    void* first_phase = cann_.find_operator(name)[0];
    uint64_t workspace = 0;
    void* executor = nullptr;
    if (is_filter) {
      constexpr bool kTransposed = false;
      constexpr int64_t kGroups = 1;
      const auto convert = reinterpret_cast<int (*)(void*, bool, int64_t, void*, uint64_t*, void**)>(first_phase);
      cann_.check_first_phase(convert(make(plain, operands), kTransposed, kGroups, handle, &workspace, &executor),
                              name);
    } else {
      const auto convert = reinterpret_cast<int (*)(void*, uint64_t*, void**)>(first_phase);
      cann_.check_first_phase(convert(handle, &workspace, &executor), name);
    }
    // CANN 8.1 can destroy only a repeatable executor. One that it cannot destroy would leak at every call.
    cann_.aclSetAclOpExecutorRepeatable.succeeds(executor);
    if (!cann_.aclDestroyAclOpExecutor.succeeds(executor)) {
      fail(ErrorCode::Unsupported, "this CANN cannot destroy the executor of {}", name);
    }
    return handle;
  }

  void* own(void* handle, const Destroy& destroy) {
    if (handle == nullptr) fail(ErrorCode::ResourceExhausted, "CANN could not make a descriptor");
    owned_.emplace_back(handle, &destroy);
    return handle;
  }

  const Cann& cann_;
  std::vector<std::pair<void*, const Destroy*>> owned_;
};

/// The bytes of the inputs, the outputs and the temporaries.
std::vector<size_t> operand_bytes(const AclProgram& program) {
  std::vector<size_t> bytes;
  for (const Type& type : program.kernel.inputs) bytes.push_back(type.bytes().value());
  for (const Type& type : program.kernel.outputs) bytes.push_back(type.bytes().value());
  bytes.insert(bytes.end(), program.temporaries.begin(), program.temporaries.end());
  return bytes;
}

/// CANN does not say how aclSetTensorAddr counts lists and absent tensors, so calls with those are not repeated.
bool has_plain_tensors(const AclCall& call) {
  return std::ranges::none_of(call.arguments, [](const AclArgument& argument) {
    const auto* tensor = std::get_if<AclTensor>(&argument);
    return tensor != nullptr ? !tensor->is_given() : std::holds_alternative<std::vector<AclTensor>>(argument);
  });
}

const codegen::LoadedKernel* if_ready(const codegen::KernelBuild* build) {
  return build != nullptr && build->state == CompileStatus::State::Ready ? &*build->loaded : nullptr;
}

/// The lengths with which to find a call's largest workspace. Paged attention shares out its keys anew with each 512 of
/// them, until every core has a part (ops-transformer's incre_flash_attention_tiling.cpp, SplitBNS).
Dims lengths_to_probe(int64_t most) {
  constexpr int64_t kKeysPerPart = 512;
  constexpr int64_t kMostParts = 64;
  Dims lengths = {most};
  for (int64_t length = 1; length < std::min(most, kMostParts * kKeysPerPart); length += kKeysPerPart) {
    lengths.push_back(length);
  }
  return lengths;
}

/// Each token's length from its place, or without `places` the greatest.
Dims lengths_of(const KeyCounts& counts, const int32_t* places) {
  Dims lengths(counts.tokens, counts.most);
  for (int64_t token = 0; places != nullptr && token < counts.tokens; ++token) lengths[token] = places[2 * token + 1];
  return lengths;
}

}  // namespace

/// A call between its two phases.
class Invocation {
 public:
  /// `lengths` are for a call with KeyCounts.
  Invocation(const Cann& cann, const AclCall& call, const std::array<void*, 2>& phases, std::span<void* const> operands,
             const Dims& lengths)
      : cann_(cann), call_(call), second_phase_(phases[1]), descriptors_(cann) {
    for (const AclArgument& argument : call.arguments) {
      const bool is_lengths = std::holds_alternative<KeyCounts>(argument) && !lengths.empty();
      handles_.push_back(is_lengths ? descriptors_.make(lengths, operands) : descriptors_.make(argument, operands));
    }
    cann.check_first_phase(call.invoke(phases[0], call, handles_.data(), &workspace_bytes_, &executor_), call.name);
  }
  ~Invocation() {
    if (executor_ != nullptr && cann_.aclDestroyAclOpExecutor.status(executor_) != 0) cann_.aclGetRecentErrMsg();
  }

  uint64_t workspace_bytes() const { return workspace_bytes_; }

  bool make_repeatable() {
    repeatable_ = cann_.aclSetAclOpExecutorRepeatable.status(executor_) == 0;
    if (!repeatable_) cann_.aclGetRecentErrMsg();
    return repeatable_;
  }

  void move_to(std::span<void* const> operands) {
    size_t index = 0;
    for (size_t i = 0; i < handles_.size(); ++i) {
      const auto* tensor = std::get_if<AclTensor>(&call_.arguments[i]);
      if (tensor != nullptr) cann_.aclSetTensorAddr(executor_, index++, handles_[i], address_of(*tensor, operands));
    }
  }

  void launch(void* workspace, void* stream) {
    void* executor = repeatable_ ? executor_ : std::exchange(executor_, nullptr);
    const auto second_phase = reinterpret_cast<int (*)(void*, uint64_t, void*, void*)>(second_phase_);
    cann_.check(second_phase(workspace_bytes_ > 0 ? workspace : nullptr, workspace_bytes_, executor, stream),
                call_.name);
  }

 private:
  const Cann& cann_;
  const AclCall& call_;
  void* second_phase_;
  Descriptors descriptors_;
  std::vector<void*> handles_;
  uint64_t workspace_bytes_ = 0;
  void* executor_ = nullptr;
  bool repeatable_ = false;
};

AclKernel::AclKernel(const Cann& cann, AclProgram program, void* somewhere)
    : cann_(cann), program_(std::move(program)) {
  if (!program_.refusal.empty()) fail(ErrorCode::Unsupported, "{}", program_.refusal);
  for (const size_t bytes : program_.temporaries) {
    temporaries_at_.push_back(workspace_at_);
    workspace_at_ += footprint(bytes, Side::Device);
  }
  // CANN plans differently for tensors that overlap, so the addresses are as far apart as real ones would be.
  std::vector<void*> operands;
  auto address = reinterpret_cast<uintptr_t>(somewhere);
  for (const size_t bytes : operand_bytes(program_)) {
    operands.push_back(reinterpret_cast<void*>(address));  // NOLINT(performance-no-int-to-ptr): nothing reads it.
    address += footprint(bytes, Side::Device);
  }
  for (const AclCall& call : program_.calls) {
    phases_.push_back(cann.find_operator(call.name));
    const auto probe = [&](const Dims& lengths) {
      Invocation invocation(cann, call, phases_.back(), operands, lengths);
      invocation.make_repeatable();  // CANN 8.1 can destroy only a repeatable executor.
      workspace_bytes_ = std::max<size_t>(workspace_bytes_, invocation.workspace_bytes());
    };
    if (const KeyCounts* counts = call.key_counts()) {
      takes_lengths_ = true;
      for (const int64_t length : lengths_to_probe(counts->most)) probe(Dims(counts->tokens, length));
    } else {
      probe({});
    }
  }
}

std::vector<void*> AclKernel::with_temporaries(std::span<void* const> operands, std::byte* scratch) const {
  std::vector<void*> addresses(operands.begin(), operands.end());
  for (const size_t offset : temporaries_at_) addresses.push_back(scratch + offset);
  return addresses;
}

std::shared_ptr<Invocation> AclKernel::plan_call(size_t index, std::span<void* const> addresses,
                                                 const int32_t* places) const {
  const AclCall& call = program_.calls[index];
  const KeyCounts* counts = call.key_counts();
  const Dims lengths = counts != nullptr ? lengths_of(*counts, places) : Dims();
  auto invocation = std::make_shared<Invocation>(cann_, call, phases_[index], addresses, lengths);
  if (invocation->workspace_bytes() > workspace_bytes_) {
    fail(ErrorCode::Internal, "{} now wants a workspace of {} bytes, after {}", call.name,
         invocation->workspace_bytes(), workspace_bytes_);
  }
  return invocation;
}

std::string AclKernel::implementation() const {
  if (if_ready(generated_) != nullptr) return "a generated kernel";
  std::string names;
  for (const AclCall& call : program_.calls) {
    if (!names.empty()) names += ", ";
    names += call.name;
  }
  return names;
}

void AclKernel::launch(std::span<void* const> operands, std::byte* scratch, void* stream, Executors* kept,
                       HostLengths lengths) const {
  if (const codegen::LoadedKernel* loaded = if_ready(generated_)) return loaded->launch(operands, stream);
  const std::vector<void*> addresses = with_temporaries(operands, scratch);
  // An executor that was planned for tensors apart may not hold for an operator that works in place.
  const size_t inputs = program_.kernel.inputs.size();
  if (std::ranges::count(operands.first(inputs), operands[inputs]) > 0) kept = nullptr;
  if (kept != nullptr) kept->resize(program_.calls.size());

  for (size_t i = 0; i < program_.calls.size(); ++i) {
    const AclCall& call = program_.calls[i];
    std::shared_ptr<Invocation> invocation = kept != nullptr ? (*kept)[i] : nullptr;
    if (invocation) {
      invocation->move_to(addresses);
    } else {
      invocation = plan_call(i, addresses, lengths.places);
      if (kept != nullptr && has_plain_tensors(call) && invocation->make_repeatable()) (*kept)[i] = invocation;
    }
    const bool is_group = lengths.task_group != nullptr && call.key_counts() != nullptr;
    if (is_group) cann_.aclmdlRICaptureTaskGrpBegin(stream);
    invocation->launch(scratch + workspace_at_, stream);
    if (is_group) cann_.aclmdlRICaptureTaskGrpEnd(stream, lengths.task_group);
  }
}

void AclKernel::update_lengths(std::span<void* const> operands, std::byte* scratch, void* stream,
                               HostLengths lengths) const {
  const auto call =
      std::ranges::find_if(program_.calls, [](const AclCall& own) { return own.key_counts() != nullptr; });
  const auto invocation = plan_call(call - program_.calls.begin(), with_temporaries(operands, scratch), lengths.places);
  // CANN allows no two updates at once.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  cann_.aclmdlRICaptureTaskUpdateBegin(stream, *lengths.task_group);
  try {
    invocation->launch(scratch + workspace_at_, stream);
  } catch (...) {
    // Otherwise the stream would take its next tasks for updates too.
    cann_.aclmdlRICaptureTaskUpdateEnd.succeeds(stream);
    throw;
  }
  cann_.aclmdlRICaptureTaskUpdateEnd(stream);
}

bool AclKernel::can_be_captured() const {
  // aclnnAvgPool2d uploads a small weight from ordinary host memory at each call, which a capture would not keep alive.
  return std::ranges::count(program_.calls, "aclnnAvgPool2d", &AclCall::name) == 0;
}

void* AclKernel::bad_index_flag(std::byte* scratch) const {
  const size_t operands = program_.kernel.inputs.size() + program_.kernel.outputs.size();
  return scratch + temporaries_at_[program_.bad_index_flag - operands];
}

AclKernel::Executors& ExecutorCache::of(const AclKernel& kernel) {
  constexpr size_t kCapacity = 1024;
  if (Entry* known = executors_.find(&kernel)) return known->executors;
  executors_.shrink_to(kCapacity - 1);
  return executors_.insert(&kernel, {kernel.shared_from_this()}).executors;
}

}  // namespace jumar::hal::ascend
