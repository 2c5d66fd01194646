#pragma once

#include "actors/graph/request_state.hpp"

namespace jumar::actors {

/// A session's variables. Bytes that a value covers never change: a request writes new ones, or writes past its end.
class Variables {
 public:
  void set(const std::string& name, Value value) { values_[name] = std::move(value); }
  std::optional<Value> find(const std::string& name) const;

  /// Fills the gaps in the request's inputs. Throws for a variable that has no value, or one that does not fit.
  void read(RequestState& request) const;
  /// Of a request that succeeded. Leaves it the outputs that its caller sees.
  void write(RequestState& request);

 private:
  std::map<std::string, Value> values_;
};

}  // namespace jumar::actors
