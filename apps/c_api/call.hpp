#pragma once

#include <optional>

#include "bindings/onnxruntime.hpp"
#include "bindings/stop_flag.hpp"
#include "session.hpp"
#include "values.hpp"

struct OrtRunOptions {
  std::shared_ptr<jumar::bindings::StopFlag> terminate = std::make_shared<jumar::bindings::StopFlag>();
  // These are only kept to be read back.
  std::string tag;
  int log_severity = -1;
  int log_verbosity = 0;
  jumar::bindings::ort::Entries config;
};

namespace jumar::c_api {

/// One run's inputs on their way in, and its outputs on their way out. Add the inputs first.
class Call {
 public:
  explicit Call(const OrtSession& session) : session_(session) {}

  void add_input(std::string name, const OrtValue& value);
  /// `target` is the caller's tensor for the output, or null.
  void add_output(std::string_view name, const OrtValue* target);

  /// One value for each add_output(). Where the caller gave a tensor, the value shares it. `options` may be null.
  std::vector<OrtValue> run(const OrtRunOptions* options);
  /// The same in two halves, for a run that does not block.
  Request submit(Callback callback);
  std::vector<OrtValue> results(const Outputs& outputs) const;

 private:
  struct Wanted {
    size_t output;
    std::optional<OrtValue> target;
    bool is_written_in_place;
  };

  bool overlaps_an_input(const Tensor& tensor) const;
  Value owned(const Value& value) const;

  const OrtSession& session_;
  Inputs inputs_;
  std::vector<std::span<const std::byte>> input_bytes_;
  std::vector<Tensor> buffers_;
  std::vector<Wanted> wanted_;
};

}  // namespace jumar::c_api
