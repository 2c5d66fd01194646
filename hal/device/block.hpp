#pragma once

#include <cstddef>
#include <memory>

namespace jumar::hal {

class BlockPool;

/// Memory on loan from a pool, which gets it back when the block is reset or destroyed.
class Block {
 public:
  Block() = default;
  Block(std::shared_ptr<BlockPool> pool, void* data, size_t bytes)
      : pool_(std::move(pool)), data_(data), bytes_(bytes) {}
  Block(Block&& other) noexcept = default;
  Block& operator=(Block&& other) noexcept;
  ~Block() { reset(); }

  void* data() const { return pool_ ? data_ : nullptr; }
  void reset();

 private:
  std::shared_ptr<BlockPool> pool_;
  void* data_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace jumar::hal
