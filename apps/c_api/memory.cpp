// Descriptions of memory, and allocators.

#include "memory.hpp"

#include <algorithm>
#include <cstdlib>

// Jumar plans its own memory and packs its own weights, so these hold nothing.
struct OrtArenaCfg {};
struct OrtPrepackedWeightsContainer {};

namespace jumar::c_api {
namespace {

/// ONNX Runtime's allocators give this alignment, and Jumar's kernels are fastest with it.
constexpr size_t kAlignment = 64;

void* allocate(OrtAllocator* /*allocator*/, size_t size) {
  void* block = nullptr;
  return size > 0 && posix_memalign(&block, kAlignment, size) == 0 ? block : nullptr;
}

struct HostAllocator : OrtAllocator {
  explicit HostAllocator(OrtMemoryInfo memory) : OrtAllocator{}, memory(std::move(memory)) {
    version = ORT_API_VERSION;
    Alloc = allocate;
    Reserve = allocate;
    Free = [](OrtAllocator* /*allocator*/, void* block) { std::free(block); };
    Info = [](const OrtAllocator* self) { return &static_cast<const HostAllocator*>(self)->memory; };
  }

  OrtMemoryInfo memory;
};

OrtMemoryInfoDeviceType device_type_named(std::string_view name) {
  if (name == "Cpu" || name.ends_with("Pinned")) return OrtMemoryInfoDeviceType_CPU;
  return name == "Cann" ? OrtMemoryInfoDeviceType_NPU : OrtMemoryInfoDeviceType_GPU;
}

void define_memory_info(OrtApi& api) {
  define(api.CreateCpuMemoryInfo, [](OrtAllocatorType allocator_type, OrtMemType memory_type, OrtMemoryInfo*& out) {
    out = new OrtMemoryInfo{.allocator_type = allocator_type, .memory_type = memory_type};
  });
  define(api.CreateMemoryInfo, [](std::string_view name, OrtAllocatorType allocator_type, int id,
                                  OrtMemType memory_type, OrtMemoryInfo*& out) {
    out = new OrtMemoryInfo{std::string(name), allocator_type, id, memory_type, device_type_named(name)};
  });
  define(api.CreateMemoryInfo_V2, [](std::string_view name, OrtMemoryInfoDeviceType device_type, uint32_t vendor,
                                     int32_t id, OrtDeviceMemoryType /*memory_type*/, size_t /*alignment*/,
                                     OrtAllocatorType allocator_type, OrtMemoryInfo*& out) {
    out = new OrtMemoryInfo{std::string(name), allocator_type, id, OrtMemTypeDefault, device_type, vendor};
  });
  define_release(api.ReleaseMemoryInfo);
  define(api.CompareMemoryInfo,
         [](const OrtMemoryInfo& first, const OrtMemoryInfo& second, int& out) { out = first == second ? 0 : -1; });
  define(api.MemoryInfoGetName, [](const OrtMemoryInfo& memory, const char*& out) { out = memory.name.c_str(); });
  define(api.MemoryInfoGetId, [](const OrtMemoryInfo& memory, int& out) { out = memory.id; });
  define(api.MemoryInfoGetMemType, [](const OrtMemoryInfo& memory, OrtMemType& out) { out = memory.memory_type; });
  define(api.MemoryInfoGetType,
         [](const OrtMemoryInfo& memory, OrtAllocatorType& out) { out = memory.allocator_type; });
  api.MemoryInfoGetDeviceType = [](const OrtMemoryInfo* memory, OrtMemoryInfoDeviceType* out) {
    *out = memory->device_type;
  };
  api.MemoryInfoGetDeviceMemType = [](const OrtMemoryInfo*) noexcept { return OrtDeviceMemoryType_DEFAULT; };
  api.MemoryInfoGetVendorId = [](const OrtMemoryInfo* memory) noexcept { return memory->vendor; };
}

void define_allocators(OrtApi& api) {
  define(api.GetAllocatorWithDefaultOptions, [](OrtAllocator*& out) { out = &default_allocator(); });
  define(api.CreateAllocator, [](const OrtSession* /*session*/, const OrtMemoryInfo& memory, OrtAllocator*& out) {
    require_host(memory);
    out = new HostAllocator(memory);
  });
  api.ReleaseAllocator = [](OrtAllocator* allocator) {
    if (allocator != &default_allocator()) delete static_cast<HostAllocator*>(allocator);
  };
  define(api.AllocatorAlloc, [](OrtAllocator& allocator, size_t size, void*& out) {
    Handover handover(allocator);
    out = handover.array<std::byte>(size);
    handover.keep();
  });
  define(api.AllocatorFree, [](OrtAllocator& allocator, void* block) { allocator.Free(&allocator, block); });
  define(api.AllocatorGetInfo,
         [](const OrtAllocator& allocator, const OrtMemoryInfo*& out) { out = allocator.Info(&allocator); });
}

/// Sessions in ONNX Runtime can share arenas and packed weights, to save memory.
void define_sharing(OrtApi& api) {
  define(api.CreateArenaCfg, [](size_t, int, int, int, OrtArenaCfg*& out) { out = new OrtArenaCfg; });
  define(api.CreateArenaCfgV2,
         [](const char* const*, const size_t*, size_t, OrtArenaCfg*& out) { out = new OrtArenaCfg; });
  define_release(api.ReleaseArenaCfg);
  define_hint(api.CreateAndRegisterAllocator);
  define_hint(api.CreateAndRegisterAllocatorV2);
  define_hint(api.RegisterAllocator);
  define_hint(api.UnregisterAllocator);
  define(api.CreatePrepackedWeightsContainer,
         [](OrtPrepackedWeightsContainer*& out) { out = new OrtPrepackedWeightsContainer; });
  define_release(api.ReleasePrepackedWeightsContainer);
}

}  // namespace

OrtAllocator& default_allocator() {
  // It is never destroyed, because the destructors of a program's own static objects may still use it.
  static auto* const allocator = new HostAllocator({});
  return *allocator;
}

const OrtMemoryInfo& host_memory() { return static_cast<HostAllocator&>(default_allocator()).memory; }

void require_host(const OrtMemoryInfo& memory) {
  if (memory.device_type == OrtMemoryInfoDeviceType_CPU) return;
  throw Error(ErrorCode::Unsupported,
              "values must be in the CPU's memory, not in '" + memory.name + "'; Jumar copies them to the device");
}

bool is_builtin(const OrtAllocator& allocator) { return allocator.Alloc == allocate; }

Handover::~Handover() {
  for (void* block : blocks_) allocator_.Free(&allocator_, block);
}

void* Handover::bytes(size_t count) {
  if (count == 0) return nullptr;
  void* block = allocator_.Alloc(&allocator_, count);
  if (!block) throw Error(ErrorCode::ResourceExhausted, "the allocator has no " + std::to_string(count) + " bytes");
  return blocks_.emplace_back(block);
}

char* Handover::text(std::string_view text) {
  char* copy = array<char>(text.size() + 1);
  *std::ranges::copy(text, copy).out = '\0';
  return copy;
}

char* copy_text(OrtAllocator& allocator, std::string_view text) {
  Handover handover(allocator);
  char* copy = handover.text(text);
  handover.keep();
  return copy;
}

void define_memory(OrtApi& api) {
  define_memory_info(api);
  define_allocators(api);
  define_sharing(api);
}

}  // namespace jumar::c_api
