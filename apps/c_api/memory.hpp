#pragma once

#include <memory>
#include <vector>

#include "table.hpp"

struct OrtMemoryInfo {
  std::string name = "Cpu";
  OrtAllocatorType allocator_type = OrtDeviceAllocator;
  int id = 0;
  OrtMemType memory_type = OrtMemTypeDefault;
  OrtMemoryInfoDeviceType device_type = OrtMemoryInfoDeviceType_CPU;
  uint32_t vendor = 0;

  bool operator==(const OrtMemoryInfo&) const = default;
};

namespace jumar::c_api {

const OrtMemoryInfo& host_memory();
/// Throws for a device's memory. Jumar copies values to the device itself.
void require_host(const OrtMemoryInfo& memory);

/// Whether `allocator` is one of this library's, and not the caller's own.
bool is_builtin(const OrtAllocator& allocator);

/// Allocates what a call hands to its caller. It frees everything again unless the call reaches keep().
class Handover {
 public:
  explicit Handover(OrtAllocator& allocator) : allocator_(allocator) {}
  Handover(const Handover&) = delete;
  ~Handover();

  /// Gives null for no elements.
  template <class T>
  T* array(size_t count) {
    return static_cast<T*>(bytes(count * sizeof(T)));
  }
  char* text(std::string_view text);
  void keep() { blocks_.clear(); }

 private:
  void* bytes(size_t count);

  OrtAllocator& allocator_;
  std::vector<void*> blocks_;
};

/// A copy that the caller frees with `allocator`.
char* copy_text(OrtAllocator& allocator, std::string_view text);
OrtAllocator& default_allocator();

}  // namespace jumar::c_api
