#include "hal/ascend/ascend_backend.hpp"

#include "hal/ascend/model/chip.hpp"
#include "hal/ascend/runtime/ascend_device.hpp"
#include "hal/ascend/runtime/native_stream.hpp"

namespace jumar::hal::ascend {
namespace {

class AscendBackend final : public Backend {
 public:
  std::string_view name() const override { return "ascend"; }
  std::vector<DeviceListing> list() const override { return list_cards(); }
  std::shared_ptr<Device> open(const DeviceOptions& options, Executor& executor) const override {
    return open_card(options, executor);
  }

  std::vector<std::string> chips() const override { return built_in_chips(); }
  std::optional<Profile> find_profile(std::string_view name, int threads) const override {
    const std::optional<Chip> chip = find_chip(name);
    if (!chip) return std::nullopt;
    return profile_of(*chip, threads);
  }

  std::unique_ptr<NativeStream> wrap_stream(void* stream) const override { return wrap_cann_stream(stream); }
};

}  // namespace

std::shared_ptr<const Backend> make_backend() { return std::make_shared<AscendBackend>(); }

}  // namespace jumar::hal::ascend
