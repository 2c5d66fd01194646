#include "call.hpp"

#include <algorithm>

#include "bindings/graphs.hpp"

namespace jumar::c_api {

void Call::add_input(std::string name, const OrtValue& value) {
  if (!value.has_value()) return;  // an optional input that is left out is empty
  Value input = value.to_jumar();
  if (input.kind == ValueKind::Tensor) {
    input_bytes_.emplace_back(input.tensor.data(), input.tensor.byte_size());
  }
  inputs_.add(std::move(name), std::move(input));
}

bool Call::overlaps_an_input(const Tensor& tensor) const {
  const std::less<> before;
  return std::ranges::any_of(input_bytes_, [&](std::span<const std::byte> input) {
    return before(input.data(), tensor.data() + tensor.byte_size()) &&
           before(tensor.data(), input.data() + input.size());
  });
}

void Call::add_output(std::string_view name, const OrtValue* target) {
  Wanted wanted{bindings::output_index(session_.output_names, name), std::nullopt, false};
  if (target != nullptr && target->content.kind == ValueKind::Tensor) {
    wanted.target = *target;
    buffers_.resize(session_.output_names.size());
    Tensor& buffer = buffers_[wanted.output];
    // ONNX Runtime lets an output overwrite an input. Jumar's kernels do not, so such an output is copied afterwards.
    wanted.is_written_in_place =
        buffer.dtype() == DType::Undefined && !target->strings && !overlaps_an_input(target->tensor());
    if (wanted.is_written_in_place) buffer = target->tensor();
  }
  wanted_.push_back(std::move(wanted));
}

std::vector<OrtValue> Call::run(const OrtRunOptions* options) {
  require(!wanted_.empty(), "at least one output must be requested");
  RunOptions run_options{.into = std::move(buffers_)};
  if (options) {
    options->terminate->check();
    run_options.interrupted = [options] { return options->terminate->is_set(); };
  }
  try {
    return results(session_.graph.run(std::move(inputs_), std::move(run_options)));
  } catch (const Error&) {
    if (options) options->terminate->check();
    throw;
  }
}

Request Call::submit(Callback callback) {
  require(!wanted_.empty(), "at least one output must be requested");
  return session_.graph.submit(std::move(inputs_), std::move(callback), {.into = std::move(buffers_)});
}

/// The caller may write to an output and may free an input, so an output that is also a weight or an input is copied.
Value Call::owned(const Value& value) const {
  if (value.kind != ValueKind::Tensor) return clone(value);
  const bool is_sole_owner = value.tensor.storage().use_count() == 1 && !overlaps_an_input(value.tensor);
  return is_sole_owner ? value : clone(value);
}

std::vector<OrtValue> Call::results(const Outputs& outputs) const {
  // An output may be a view of an input that another output overwrites, so all are secured before any is copied.
  std::vector<Value> secured;
  for (const Wanted& wanted : wanted_) {
    secured.push_back(wanted.is_written_in_place ? Value() : owned(outputs.at(wanted.output)));
  }
  std::vector<OrtValue> results;
  for (size_t i = 0; i < wanted_.size(); ++i) {
    const Wanted& wanted = wanted_[i];
    if (!wanted.target) {
      results.emplace_back(std::move(secured[i]));
      continue;
    }
    if (!wanted.is_written_in_place) copy_into(secured[i].tensor, *wanted.target);
    results.push_back(*wanted.target);
  }
  return results;
}

}  // namespace jumar::c_api
