// Variables, and states: each caller's own set of them.

#include "state.hpp"

#include <algorithm>

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>

#include "values.hpp"

namespace jumar::python {
namespace {

using namespace nb::literals;

/// The input that reads the variable. Its type is given to a value that comes as a list of plain numbers.
ValueInfo declaration_of(Session& session, const std::string& variable) {
  for (const std::string& id : session.graphs()) {
    const GraphHandle graph = session.graph(id);
    const Model model = graph.model();
    for (const VariableBinding& binding : graph.options().variables) {
      if (binding.name != variable) continue;
      const auto input = std::ranges::find(model.inputs(), binding.input, &ValueInfo::name);
      return input == model.inputs().end() ? ValueInfo() : *input;
    }
  }
  throw Error(ErrorCode::NotFound, "the option `variables` names no '" + variable + "'");
}

Value borrow_variable(const OwnedSession& owner, const std::string& name, nb::handle object, Loans& loans) {
  return loans.borrow(object, owner.without_gil([&] { return declaration_of(owner.session(), name); }));
}

void set_variable(const OwnedSession& owner, const std::string& name, nb::handle object, const OwnedState* state) {
  const State target = state ? state->in(owner) : State();
  Loans loans;
  const Value value = borrow_variable(owner, name, object, loans);
  owner.without_gil([&] { owner.session().set_variable(name, value, target); });
}

nb::object variable(const OwnedSession& owner, const std::string& name, const OwnedState* state) {
  const State source = state ? state->in(owner) : State();
  return Loans().to_python(owner.without_gil([&] { return owner.session().variable(name, source); }));
}

std::unique_ptr<OwnedState> create_state(const OwnedSession& owner, const std::map<std::string, nb::object>& objects) {
  Loans loans;
  std::map<std::string, Value> values;
  for (const auto& [name, object] : objects) values[name] = borrow_variable(owner, name, object, loans);
  return std::make_unique<OwnedState>(owner, owner.without_gil([&] { return owner.session().create_state(values); }));
}

std::unique_ptr<OwnedState> copy_state(const OwnedSession& owner, const OwnedState& state) {
  const State original = state.in(owner);
  return std::make_unique<OwnedState>(owner, owner.without_gil([&] { return owner.session().copy_state(original); }));
}

void reset_state(const OwnedSession& owner, const OwnedState& state) {
  const State target = state.in(owner);
  owner.without_gil([&] { owner.session().reset_state(target); });
}

}  // namespace

OwnedState::~OwnedState() { close(); }

State OwnedState::in(const OwnedSession& session) const {
  if (&session != &owner_) throw Error(ErrorCode::InvalidArgument, "the state belongs to another session or process");
  if (closed_) throw Error(ErrorCode::NotFound, "the state is closed");
  return state_;
}

void OwnedState::close() {
  if (closed_ || owner_.is_inherited()) return;
  closed_ = true;
  try {
    const GilReleased gil;
    owner_.session().drop_state(state_);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the session has ended, and its states with it
  }
}

void define_states(nb::module_& module, nb::class_<OwnedSession>& session) {
  nb::class_<OwnedState>(module, "State").def("close", &OwnedState::close);
  session.def("set_variable", set_variable, "name"_a, "value"_a.none(), "state"_a.none())
      .def("variable", variable, "name"_a, "state"_a.none())
      .def("create_state", create_state, "values"_a, nb::keep_alive<0, 1>())
      .def("copy_state", copy_state, "state"_a, nb::keep_alive<0, 1>())
      .def("reset_state", reset_state, "state"_a);
}

}  // namespace jumar::python
