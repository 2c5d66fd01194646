#pragma once

#include <cstdint>
#include <type_traits>

namespace jumar::hal {

/// The threads that a kernel may spread over.
class Workers {
 public:
  virtual ~Workers() = default;

  /// How many threads take part in a parallel_for at most, the caller's among them.
  virtual int size() const = 0;

  /// Calls `body(chunk, worker)` for each chunk below `chunks`, and returns when all are done. `worker` is below
  /// size(), and no two chunks of this call run at once with the same one. The first exception is rethrown here. Chunks
  /// never wait for each other, since the caller may run them all. A call from inside a chunk runs inline.
  template <class Body>
  void parallel_for(int64_t chunks, Body&& body) {
    if (chunks == 1) return body(int64_t{0}, 0);
    using Pointer = std::remove_reference_t<Body>*;
    auto call = [](void* context, int64_t chunk, int worker) { (*static_cast<Pointer>(context))(chunk, worker); };
    if (chunks > 1) spread(chunks, call, const_cast<void*>(static_cast<const void*>(&body)));
  }

 protected:
  using ChunkFunction = void (*)(void* context, int64_t chunk, int worker);
  virtual void spread(int64_t chunks, ChunkFunction function, void* context) = 0;
};

/// Runs every chunk on the caller's thread.
class InlineWorkers final : public Workers {
 public:
  int size() const override { return 1; }

 private:
  void spread(int64_t chunks, ChunkFunction function, void* context) override {
    for (int64_t chunk = 0; chunk < chunks; ++chunk) function(context, chunk, 0);
  }
};

}  // namespace jumar::hal
