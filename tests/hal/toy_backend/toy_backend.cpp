#include "tests/hal/toy_backend/toy_backend.hpp"

#include <atomic>
#include <cstring>
#include <future>

#include "hal/device/host_kernel.hpp"
#include "hal/device/memory.hpp"
#include "hal/executor/blocking_pool.hpp"
#include "messages/values/fail.hpp"

namespace jumar::toy {
namespace {

using hal::EngineRole;

constexpr std::string_view kChip = "abacus";
constexpr double kGflops = 1000;
constexpr double kGbps = 10;
constexpr size_t kMemoryBytes = 1 << 20;

std::atomic<int> products = 0;

class ToyModel final : public hal::DeviceModel {
 public:
  EngineRole role_for(const Kernel& kernel) const override {
    return is_any<MatMul, Layer>(kernel.op) ? EngineRole::Matrix : EngineRole::Vector;
  }

  std::string refusal(EngineRole /*role*/, const Kernel& kernel) const override {
    if (!is_any<MatMul, Layer>(kernel.op)) return "it only multiplies";
    const Type& result = kernel.outputs[0];
    if (result.dtype != DType::F32 || result.rank() != 2) return "it takes only float32 matrices";
    return {};
  }

  hal::Cost kernel_cost(const Kernel& kernel) const override {
    const Size multiplications = kernel.outputs[0].elements() * kernel.inputs[0].shape.back();
    return {.us = hal::microseconds(2.0 * static_cast<double>(multiplications.value()), kGflops), .matrix = 1};
  }
  hal::Cost copy_cost(bool /*crosses_link*/, double bytes) const override {
    return {.us = hal::microseconds(bytes, kGbps), .link = 1};
  }

  Layer fusable_part(const Kernel& kernel) const override {
    const auto& layer = std::get<Layer>(kernel.op);
    return {layer.product, layer.bias};
  }

  Digest identity() const override { return digest_text(kChip); }
};

hal::Profile toy_profile(int threads) {
  hal::Profile profile = hal::host_profile(threads);
  profile.name = kChip;
  profile.soc = "Abacus";
  profile.engines.push_back({.name = "beads", .role = EngineRole::Matrix, .rank = 1});
  profile.model = std::make_shared<ToyModel>();
  return profile;
}

class Product final : public hal::PreparedKernel {
 public:
  explicit Product(const Kernel& kernel)
      : rows_(kernel.outputs[0].shape[0].value()),
        columns_(kernel.outputs[0].shape[1].value()),
        depth_(kernel.inputs[0].shape[1].value()),
        has_bias_(kernel.inputs.size() > 2) {}

  size_t scratch_bytes() const override { return 0; }
  std::string implementation() const override { return "three loops"; }

  void run(std::span<void* const> operands) const {
    const auto* a = static_cast<const float*>(operands[0]);
    const auto* b = static_cast<const float*>(operands[1]);
    auto* result = static_cast<float*>(operands.back());
    for (int64_t row = 0; row < rows_; ++row) {
      for (int64_t column = 0; column < columns_; ++column) {
        float sum = has_bias_ ? static_cast<const float*>(operands[2])[column] : 0;
        for (int64_t k = 0; k < depth_; ++k) sum += a[row * depth_ + k] * b[k * columns_ + column];
        result[row * columns_ + column] = sum;
      }
    }
    ++products;
  }

 private:
  int64_t rows_;
  int64_t columns_;
  int64_t depth_;
  bool has_bias_;
};

struct ToyEvent final : hal::Event {
  std::mutex mutex;
  std::shared_future<void> latest_record;
};

/// A thread that does its work in order.
class ToyStream final : public hal::Stream {
 public:
  void submit(hal::Launch& launch, std::span<const hal::Task> tasks) override {
    thread_.post([this, &launch, tasks] {
      for (const hal::Task& task : tasks) {
        try {
          if (!launch.stopped()) run(launch, task);
        } catch (...) {
          launch.fail(current_error().within(launch.binding().describe(task)));
        }
      }
    });
  }

  void copy(void* to, Side /*to_side*/, const void* from, Side /*from_side*/, size_t bytes) override {
    thread_.post([=] { std::memmove(to, from, bytes); });
  }

  void record(hal::Event& event) override {
    auto& own = static_cast<ToyEvent&>(event);
    const auto reached = std::make_shared<std::promise<void>>();
    const std::lock_guard lock(own.mutex);
    own.latest_record = reached->get_future().share();
    thread_.post([reached] { reached->set_value(); });
  }

  void wait(hal::Event& event) override {
    auto& own = static_cast<ToyEvent&>(event);
    const std::lock_guard lock(own.mutex);
    if (own.latest_record.valid()) thread_.post([record = own.latest_record] { record.wait(); });
  }

  void notify(hal::Job done) override { thread_.post(std::move(done)); }
  std::optional<Error> take_error() override { return std::nullopt; }

  bool owns_this_thread() { return thread_.owns_this_thread(); }

 private:
  void run(hal::Launch& launch, const hal::Task& task) {
    const std::span<void* const> operands = hal::resolve_operands(launch, task, addresses_);
    const hal::Binding& binding = launch.binding();
    if (task.kernel == nullptr) {
      hal::cpu::copy_operand(binding.plan(), *task.command, operands[1], operands[0], task.bytes);
    } else if (task.command->side == Side::Device) {
      static_cast<const Product&>(*task.kernel).run(operands);
    } else {
      hal::Workers& workers = binding.resident().device->executor().workers();
      static_cast<const hal::HostKernel&>(*task.kernel).run(launch, task, operands, workers, true, nullptr);
    }
  }

  std::vector<void*> addresses_;
  hal::BlockingPool thread_{"toy-stream", 1};
};

std::shared_ptr<hal::DeviceMemory> make_memory() {
  const hal::Heap host{hal::host_allocator(), hal::available_memory()};
  const hal::Heap device{hal::host_allocator(), kMemoryBytes};
  return std::make_shared<hal::DeviceMemory>(host, device, true);
}

class ToyDevice final : public hal::Device {
 public:
  ToyDevice(const hal::DeviceOptions& options, hal::Executor& executor)
      : Device(toy_profile(executor.workers().size()), options, executor, make_memory()) {}

  std::shared_ptr<hal::Stream> create_stream() override {
    // The last owner may be a job of the stream itself, and a thread cannot wait for its own end.
    const auto destroy = [&executor = executor()](ToyStream* stream) {
      if (stream->owns_this_thread()) {
        executor.post_slow([stream] { delete stream; });
      } else {
        delete stream;
      }
    };
    return std::shared_ptr<ToyStream>(new ToyStream, destroy);
  }
  std::shared_ptr<hal::Event> create_event() override { return std::make_shared<ToyEvent>(); }

  std::shared_ptr<const hal::PreparedKernel> prepare(const Kernel& kernel, Side side) override {
    if (side == Side::Host) return std::make_shared<hal::HostKernel>(kernel, *this);
    return std::make_shared<Product>(kernel);
  }

  bool keeps_memory_apart() const override { return true; }
  void transfer(void* to, Side /*to_side*/, const void* from, Side /*from_side*/, size_t bytes) override {
    std::memmove(to, from, bytes);
  }
};

class ToyBackend final : public hal::Backend {
 public:
  std::string_view name() const override { return "toy"; }
  std::vector<hal::DeviceListing> list() const override { return {{"toy:0", "an abacus"}, {"toy:1", "an abacus"}}; }
  std::shared_ptr<hal::Device> open(const hal::DeviceOptions& options, hal::Executor& executor) const override {
    return std::make_shared<ToyDevice>(options, executor);
  }

  std::vector<std::string> chips() const override { return {std::string(kChip)}; }
  std::optional<hal::Profile> find_profile(std::string_view chip, int threads) const override {
    if (chip != kChip) return std::nullopt;
    return toy_profile(threads);
  }
};

}  // namespace

std::shared_ptr<const hal::Backend> make_backend() { return std::make_shared<ToyBackend>(); }

int products_computed() { return products; }

}  // namespace jumar::toy
