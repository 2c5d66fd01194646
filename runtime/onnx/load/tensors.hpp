#pragma once

#include <onnx/onnx_pb.h>

#include <jumar/model.hpp>

#include "messages/values/constant.hpp"
#include "runtime/onnx/load/data_file.hpp"

namespace jumar::frontend {

/// Where a model's external data may lie.
struct DataSources {
  std::map<std::string, std::span<const std::byte>> memory;  // by location
  std::map<std::string, ConstantPtr> constants;              // by location, and taken as they are
  std::shared_ptr<const DataFile> model_file;                // null for a model from memory
  std::string folder;                                        // empty if no file may be read
};

/// Where a weight from a file is to be once it is loaded. One that cannot be read again is always in memory.
enum class Residence : uint8_t {
  Memory,
  File,  // It is hashed at once, and read when something needs it.
};

/// Turns one model's TensorProtos into constants.
class TensorReader {
 public:
  explicit TensorReader(DataSources sources) : sources_(std::move(sources)) {}

  ConstantPtr read(const onnx::TensorProto& proto, Residence residence = Residence::Memory);
  ConstantPtr read(const onnx::SparseTensorProto& proto);
  /// Forgets the sources, which end with the load. From here on, external data must have been read before, and several
  /// threads may read at once.
  void seal();

 private:
  struct Range {
    std::string location;
    int64_t offset = 0;
    int64_t length = -1;  // if not stated
  };

  static Range range_of(const onnx::TensorProto& proto);
  ConstantPtr read_external(const Range& range, DType dtype, const Dims& shape, Residence residence);
  std::shared_ptr<const DataFile> open(const std::string& location);

  DataSources sources_;
  std::map<std::string, std::shared_ptr<const DataFile>> kept_files_;
  std::map<std::tuple<std::string, int64_t, DType, Dims>, ConstantPtr> external_;
  int64_t sparse_bytes_ = 0;
  bool sealed_ = false;
};

}  // namespace jumar::frontend
