#pragma once

#include <map>
#include <unordered_map>

#include "actors/core/payloads.hpp"
#include "actors/graph/definition.hpp"

namespace jumar::actors {

/// A session's variables, in any number of states. State 0 is the default state, and always exists. Each call throws
/// NotFound for a state that does not.
///
/// The bytes that a value covers never change: a request writes new ones, or writes past their end. So states can share
/// values, and no call here copies a tensor.
class Variables {
 public:
  using NamedValues = std::map<std::string, Value>;

  void create_state(uint64_t state, NamedValues first_values);
  void copy_state(uint64_t state, uint64_t original);
  void reset_state(uint64_t state);
  void drop_state(uint64_t state);

  void set(uint64_t state, const std::string& name, Value value);
  std::optional<Value> find(uint64_t state, const std::string& name);

  /// Fills the gaps in a request's inputs. Throws for a variable that has no value, or a value that does not fit.
  void read(uint64_t state, const GraphDefinition& definition, RequestOperands& operands);
  /// Takes the new values from a request that succeeded, and leaves it the outputs that its caller sees.
  void write(uint64_t state, const GraphDefinition& definition, const Root& root, RequestResults& results);

 private:
  struct State {
    NamedValues values;
    NamedValues first_values;
  };

  State& state_with_id(uint64_t id);

  std::unordered_map<uint64_t, State> states_{{0, State()}};
};

}  // namespace jumar::actors
