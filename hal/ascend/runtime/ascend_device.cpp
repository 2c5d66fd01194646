#include "hal/ascend/runtime/ascend_device.hpp"

#include <fmt/format.h>

#include <charconv>

#include "hal/ascend/model/support.hpp"
#include "hal/ascend/runtime/ascend_stream.hpp"
#include "hal/ascend/runtime/replay.hpp"
#include "hal/device/fabric.hpp"
#include "hal/device/host_kernel.hpp"
#include "hal/device/quota.hpp"
#include "messages/values/fail.hpp"

namespace jumar::hal::ascend {
namespace {

constexpr int kHighBandwidthMemory = 1;
constexpr int kCubeCores = 0;
constexpr size_t kProbeBytes = size_t{1} << 20;

uint32_t count_cards(const Cann& cann) {
  uint32_t count = 0;
  try {
    cann.aclrtGetDeviceCount(&count);
  } catch (const Error& error) {
    throw Error(ErrorCode::Unavailable, error.what());
  }
  if (count == 0) fail(ErrorCode::Unavailable, "CANN sees no card; check the driver and ASCEND_RT_VISIBLE_DEVICES");
  return count;
}

std::string soc_of(const Cann& cann) {
  const char* name = cann.aclrtGetSocName();
  return name != nullptr && *name != '\0' ? name : "an unknown Ascend chip";
}

/// The nearest built-in profile, scaled to the card's cores. It steers speed only, since CANN decides what runs.
Chip chip_of(const Context& context, int card) {
  const Cann& cann = context.cann();
  const Context::Scope scope(context);
  const std::string soc = soc_of(cann);
  // A bare Ascend910B is a first-generation chip.
  const bool second_generation = (soc.starts_with("Ascend910B") && soc.size() > 10) || soc.starts_with("Ascend910_9");
  Chip chip = find_chip(second_generation ? "910b2" : "310p3").value();
  chip.soc = soc;
  int64_t cores = 0;
  cann.aclGetDeviceCapability(card, kCubeCores, &cores);
  ChipTiming& timing = chip.timing;
  if (cores > 0 && cores != timing.cube_cores) {
    const double scale = static_cast<double>(cores) / timing.cube_cores;
    timing.vector_cores = std::max(1, static_cast<int>(timing.vector_cores * cores / timing.cube_cores));
    timing.cube_cores = static_cast<int>(cores);
    for (double* rate : {&timing.cube_fp16_tflops, &timing.cube_fp32_tflops, &timing.vector_gbps}) *rate *= scale;
  }
  size_t unused = 0;
  cann.aclrtGetMemInfo(kHighBandwidthMemory, &unused, &chip.limits.memory);
  return chip;
}

std::shared_ptr<DeviceMemory> make_memory(const Chip& chip, const DeviceOptions& options,
                                          const std::shared_ptr<Context>& context) {
  const size_t limit = options.memory_limit > 0 ? options.memory_limit : chip.limits.memory;
  return std::make_shared<DeviceMemory>(Heap{host_allocator(), available_memory()}, Heap{context, limit}, true);
}

class AscendDevice final : public Device {
 public:
  AscendDevice(const Chip& chip, const DeviceOptions& options, Executor& executor, std::shared_ptr<Context> context)
      : Device(profile_of(chip, executor.workers().size()), options, executor, make_memory(chip, options, context)),
        chip_(chip),
        context_(std::move(context)),
        probe_(context_->adopt(context_->allocate(kProbeBytes), context_->cann().aclrtFree)),
        replays_(*context_) {}

  std::string refusal(std::string_view engine, const Kernel& kernel) override {
    const EngineInfo* info = profile().find_engine(engine);
    if (info == nullptr || info->side() == Side::Host) return Device::refusal(engine, kernel);
    return ascend::refusal(chip_, info->role, kernel, [this](const AclProgram& program) -> std::string {
      try {
        probe(program);
        return {};
      } catch (const Error& error) {
        if (error.code() != ErrorCode::Unsupported) throw;
        return error.what();
      }
    });
  }

  std::shared_ptr<Stream> create_stream() override {
    return streams_.admit(make_stream(context_, options(), executor()));
  }
  std::shared_ptr<Event> create_event() override { return events_.admit(make_event(context_)); }

  Buffer allocate(size_t bytes, Side side) override {
    if (side == Side::Device) return Device::allocate(bytes, side);
    const Context::Scope scope(*context_);
    const Handle pinned = context_->allocate_pinned(bytes);
    return {std::make_shared<std::pair<std::shared_ptr<Context>, Handle>>(context_, pinned), pinned.get()};
  }

  void trim() override {
    replays_.clear();
    Device::trim();
  }

  std::shared_ptr<const PreparedKernel> prepare(const Kernel& kernel, Side side) override {
    if (side == Side::Host) return std::make_shared<HostKernel>(kernel, *this);
    if (std::holds_alternative<Collective>(kernel.op)) return std::make_shared<CollectiveKernel>(kernel);
    return probe(lower_to_aclnn(kernel));
  }

  /// Allocating can block, so a stream's thread gets the arena and the outputs.
  Takeover take_over(Launch& launch, const std::shared_ptr<const Binding>& binding) override {
    const auto state = std::make_shared<LaunchState>();
    launch.attachment() = state;
    if (!options().strict) replays_.plan_launch(binding, *state);
    return state->replay ? Takeover::Replay : Takeover::Arena;
  }

  bool keeps_memory_apart() const override { return true; }

  void transfer(void* to, Side to_side, const void* from, Side from_side, size_t bytes) override {
    context_->throw_if_lost();
    const Context::Scope scope(*context_);
    context_->cann().aclrtMemcpy(to, bytes, from, bytes, direction_of(from_side, to_side));
  }

 private:
  std::shared_ptr<const AclKernel> probe(AclProgram program) const {
    const Context::Scope scope(*context_);
    return std::make_shared<AclKernel>(context_->cann(), std::move(program), probe_.get());
  }

  Chip chip_;
  std::shared_ptr<Context> context_;
  Handle probe_;
  ReplayTable replays_;
  Quota streams_{profile().limits.streams, "streams"};
  Quota events_{profile().limits.events, "events"};
};

}  // namespace

std::shared_ptr<Device> open_card(const DeviceOptions& options, Executor& executor) {
  const std::string_view number = options.name == "ascend" ? "0" : std::string_view(options.name).substr(7);
  uint32_t card = 0;
  const auto [end, problem] = std::from_chars(number.data(), number.data() + number.size(), card);
  if (problem != std::errc() || end != number.data() + number.size()) {
    fail(ErrorCode::InvalidArgument, "'{}' is not a device: give ascend, ascend:N or ascend:all", options.name);
  }
  const auto cann = std::make_shared<const Cann>();
  if (const uint32_t cards = count_cards(*cann); card >= cards) {
    fail(ErrorCode::Unavailable, "there is no {}: CANN sees {} cards, numbered from 0", options.name, cards);
  }
  const auto context = std::make_shared<Context>(cann, card);
  DeviceOptions own = options;
  if (!own.fabric) own.fabric = make_fabric();
  return std::make_shared<AscendDevice>(chip_of(*context, card), own, executor, context);
}

std::vector<DeviceListing> list_cards() {
  try {
    const Cann cann;
    std::array<int32_t, 3> version{};
    cann.aclrtGetVersion(&version[0], &version[1], &version[2]);
    std::vector<DeviceListing> cards(count_cards(cann));
    for (size_t card = 0; card < cards.size(); ++card) {
      cards[card] = {fmt::format("ascend:{}", card),
                     fmt::format("{} through CANN (ACL {}.{})", soc_of(cann), version[0], version[1])};
    }
    return cards;
  } catch (const Error& error) {
    return {{"ascend", "a Huawei Ascend NPU through CANN", error.what()}};
  }
}

}  // namespace jumar::hal::ascend
