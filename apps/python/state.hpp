#pragma once

#include "session.hpp"

namespace jumar::python {

/// A jumar::State that is dropped with its Python object. Use and destroy it with the GIL held.
class OwnedState {
 public:
  /// `owner` must outlive this object.
  OwnedState(const OwnedSession& owner, State state) : owner_(owner), state_(state) {}
  OwnedState(const OwnedState&) = delete;
  ~OwnedState();

  /// Throws unless the state belongs to `session`, in this process.
  State in(const OwnedSession& session) const;
  void close();

 private:
  const OwnedSession& owner_;
  State state_;
  bool closed_ = false;
};

/// Adds states and variables to the class of sessions.
void define_states(nb::module_& module, nb::class_<OwnedSession>& session);

}  // namespace jumar::python
