#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "messages/values/fail.hpp"
#include "runtime/ir/loop_builder.hpp"
#include "runtime/ir/ops.hpp"
#include "runtime/slice/appends.hpp"
#include "runtime/slice/reads.hpp"
#include "runtime/slice/tracer.hpp"

// If is inlined once its condition is known. Loop and Scan become one Loop primitive where their shapes are stable.
// Otherwise each slice inlines one trip, or two short ones, and leaves the remaining trips to a further region. After a
// few trips that region has the same key each time, so its plans are reused.

namespace jumar {

using frontend::kAbsent;
using frontend::SourceGraph;
using frontend::SourceOperator;

/// A Loop or a Scan, in one form. Only a Scan has `scanned`, along axis 0 and in the order of its trips.
struct Tracer::Iteration {
  Var trips;
  Var condition;
  Ids carried;
  Ids scanned;
};

namespace {

constexpr int64_t kMaxScanBatch = 4096;
/// The inputs of an iterate node before the carried ones.
constexpr int kIterateHeader = 4;
/// Starting a slice takes longer than a trip that computes at most this many values, so such trips go in pairs.
constexpr int kValuesOfShortTrip = 24;

const Tracer::GraphPtr& body_of(const SourceOperator& op, std::string_view name = "body") {
  const auto found = op.bodies.find(name);
  if (found == op.bodies.end()) fail(ErrorCode::InvalidModel, "the attribute '{}' is missing", name);
  return found->second;
}

Tracer::Ids captures_of(const frontend::SourceNode& node, std::string_view name = "body") {
  const auto found = node.captures.find(name);
  return found == node.captures.end() ? Tracer::Ids() : found->second;
}

template <class T>
T attribute(const SourceOperator& op, std::string_view name, T fallback = {}) {
  const auto found = op.attributes.find(name);
  if (found == op.attributes.end()) return fallback;
  if (!std::holds_alternative<T>(found->second))
    fail(ErrorCode::InvalidModel, "the attribute '{}' has the wrong type", name);
  return std::get<T>(found->second);
}

/// One entry of a list attribute that defaults to zeros.
int64_t entry(const SourceOperator& op, std::string_view name, size_t index) {
  if (!op.attributes.contains(name)) return 0;
  const auto list = attribute<Dims>(op, name);
  if (index >= list.size()) fail(ErrorCode::InvalidModel, "the attribute '{}' is too short", name);
  return list[index];
}

void check_attributes(const SourceOperator& op, std::initializer_list<std::string_view> known) {
  for (const auto& [name, value] : op.attributes) {
    if (std::ranges::count(known, name) == 0) fail(ErrorCode::Unsupported, "the attribute '{}' is not known", name);
  }
}

void check_arity(const SourceGraph& body, size_t inputs, size_t least_outputs) {
  if (body.inputs.size() != inputs || body.outputs.size() < least_outputs) {
    fail(ErrorCode::InvalidModel, "its body should have {} inputs and at least {} outputs, but has {} and {}", inputs,
         least_outputs, body.inputs.size(), body.outputs.size());
  }
}

/// A Loop's trip number or condition, in the rank that its body declares: exporters use both 0 and 1.
Var as_declared(Var scalar, const SourceGraph& body, size_t input) {
  const auto& shape = body.values[body.inputs[input]].type.shape;
  return ops::reshape(scalar, shape && shape->size() == 1 ? Shape{1} : Shape{});
}

/// What a body's output stacks to when no trip ran.
Var no_rows(Builder& builder, const frontend::SourceType& row, int64_t axis) {
  Dims shape;
  for (const auto& dim : row.shape.value_or(std::vector<frontend::SourceDim>()))
    shape.push_back(std::max<int64_t>(dim.size, 0));
  shape.insert(shape.begin() + (row.shape ? ops::normalize_axis(axis, static_cast<int>(shape.size()) + 1) : 0), 0);
  return builder.constant(Tensor::zeros(row.dtype == DType::Undefined ? DType::F32 : row.dtype, shape));
}

Var scanned_in_order(Var x, int64_t axis, bool reverse) {
  x = ops::move_axis(x, axis, 0);
  return reverse ? ops::flip(x, 0) : x;
}

size_t scan_input_count(const SourceOperator& op, size_t inputs) {
  const auto count = attribute<int64_t>(op, "num_scan_inputs");
  if (count < 1 || count > inputs) fail(ErrorCode::InvalidModel, "num_scan_inputs is {}, of {} inputs", count, inputs);
  return count;
}

/// Whether another trip can follow, in the same slice, the one that gave `results` and whose values come after `start`.
/// A host call rules that out, because it may draw random numbers or run a user's code.
bool is_short_trip(Var start, std::span<const Var> results) {
  ValueId last = start.id;
  for (const Var result : results) {
    if (!result) return false;
    last = std::max(last, result.id);
  }
  if (last - start.id > kValuesOfShortTrip) return false;
  for (Var value = start; value.id <= last; ++value.id) {
    if (value.made_by<HostCall>() || value.made_by<Loop>()) return false;
  }
  return true;
}

}  // namespace

bool Tracer::is_true(Var condition) {
  if (condition.dtype() != DType::Bool) fail(ErrorCode::InvalidModel, "the condition is not bool");
  const std::vector<Size> elements = contents_.sizes(condition);
  if (elements.size() != 1) fail(ErrorCode::InvalidModel, "the condition has {} elements", elements.size());
  return !builder_.symbols().equal(elements[0], 0);
}

Tracer::Ids Tracer::lower_if(const Node& node) {
  check_attributes(*node.op, {});
  if (node.inputs.size() != 1) fail(ErrorCode::InvalidModel, "it takes one input");
  const std::string_view branch = is_true(vars(node.inputs)[0]) ? "then_branch" : "else_branch";
  return inline_graph(body_of(*node.op, branch), {}, captures_of(node, branch));
}

Tracer::Ids Tracer::lower_loop(const Node& node) {
  check_attributes(*node.op, {});
  Ids ids = node.inputs;
  ids.resize(std::max<size_t>(ids.size(), 2), kAbsent);
  const std::vector<Var> inputs = vars(ids);
  check_arity(*body_of(*node.op), inputs.size(), inputs.size() - 1);
  const Iteration iteration{inputs[0] ? inputs[0] : ops::size_scalar(builder_, std::numeric_limits<int64_t>::max()),
                            inputs[1] ? inputs[1] : ops::scalar(builder_, DType::Bool, 1),
                            {ids.begin() + 2, ids.end()}};
  if (iteration.trips.dtype() != DType::I64 || iteration.condition.dtype() != DType::Bool) {
    fail(ErrorCode::InvalidModel, "the trip count must be int64, and the condition bool");
  }
  const auto outputs = loop_in_place(node, iteration);
  return outputs ? *outputs : begin_iterating(node, iteration);
}

Tracer::Ids Tracer::lower_scan(const Node& node) {
  const SourceOperator& op = *node.op;
  check_attributes(op, {"num_scan_inputs", "scan_input_axes", "scan_input_directions", "scan_output_axes",
                        "scan_output_directions"});
  const std::vector<Var> inputs = vars(node.inputs);
  const size_t states = inputs.size() - scan_input_count(op, inputs.size());
  check_arity(*body_of(op), inputs.size(), states);
  Iteration iteration{{}, ops::scalar(builder_, DType::Bool, 1), {node.inputs.begin(), node.inputs.begin() + states}};
  Size length;
  for (size_t i = 0; states + i < inputs.size(); ++i) {
    const Var rows = scanned_in_order(inputs[states + i], entry(op, "scan_input_axes", i),
                                      entry(op, "scan_input_directions", i) != 0);
    iteration.scanned.push_back(add_like(rows, node.inputs[states + i]));
    if (i == 0) length = rows.dim(0);
    if (!builder_.symbols().equal(rows.dim(0), length)) {
      fail(ErrorCode::InvalidModel, "the scanned inputs differ in length");
    }
  }
  iteration.trips = ops::size_scalar(builder_, length);
  auto outputs = loop_in_place(node, iteration);
  if (!outputs) return begin_iterating(node, iteration);
  for (size_t i = 0; states + i < outputs->size(); ++i) {
    Var& stacked = values_[(*outputs)[states + i]].var;
    if (entry(op, "scan_output_directions", i) != 0) stacked = ops::flip(stacked, 0);
    stacked = ops::move_axis(stacked, 0, entry(op, "scan_output_axes", i));
  }
  return *outputs;
}

/// Before opset 9, Scan has a batch axis, and may have a length for each of its rows.
Tracer::Ids Tracer::lower_batched_scan(const Node& node) {
  const SourceOperator& op = *node.op;
  check_attributes(op, {"num_scan_inputs", "directions"});
  const std::vector<Var> inputs = vars(node.inputs);
  const size_t states = inputs.size() - 1 - scan_input_count(op, std::max<size_t>(inputs.size(), 1) - 1);
  check_arity(*body_of(op), inputs.size() - 1, states);
  Symbols& symbols = builder_.symbols();
  const int64_t batch = symbols.pin(inputs.back().dim(0));
  const Size longest = inputs.back().dim(1);
  if (batch < 1 || batch > kMaxScanBatch)
    fail(ErrorCode::LimitExceeded, "its batch must be from 1 to {}", kMaxScanBatch);
  const Shape lengths = inputs[0] ? contents_.sizes(inputs[0]) : Shape(batch, longest);
  if (lengths.size() != batch) fail(ErrorCode::InvalidModel, "sequence_lens does not fit the batch");

  std::vector<std::vector<Var>> parts(body_of(op)->outputs.size());
  Ids last_row;
  for (int64_t row = 0; row < batch; ++row) {
    Iteration iteration{ops::size_scalar(builder_, lengths[row]), ops::scalar(builder_, DType::Bool, 1)};
    for (size_t i = 0; i + 1 < inputs.size(); ++i) {
      const Var value = ops::gather(inputs[i + 1], ops::size_scalar(builder_, row));
      if (i < states) {
        iteration.carried.push_back(add_like(value, node.inputs[i + 1]));
        continue;
      }
      if (symbols.less(lengths[row], 0) || symbols.less(value.dim(0), lengths[row])) {
        fail(ErrorCode::InvalidModel, "the length of row {} is out of range", row);
      }
      const Var rows =
          scanned_in_order(ops::slice(value, 0, 0, lengths[row]), 0, entry(op, "directions", i - states) != 0);
      iteration.scanned.push_back(add_like(rows, node.inputs[i + 1]));
    }
    const auto outputs = loop_in_place(node, iteration);
    if (!outputs) fail(ErrorCode::Unsupported, "before opset 9, shapes in its body may not depend on data");
    last_row = *outputs;
    for (size_t i = 0; i < parts.size(); ++i) {
      const Var output = values_[last_row[i]].var;
      Shape after(output.rank());
      if (i >= states) after[0] = longest - lengths[row];
      parts[i].push_back(
          ops::unsqueeze(ops::pad(output, Shape(output.rank()), after, ops::scalar_like(output, 0)), {0}));
    }
  }
  Ids outputs;
  for (size_t i = 0; i < parts.size(); ++i) outputs.push_back(add_like(ops::concat(parts[i], 0), last_row[i]));
  return outputs;
}

std::optional<Tracer::Ids> Tracer::loop_in_place(const Node& node, const Iteration& iteration) {
  const SourceGraph& body = *body_of(*node.op);
  // A state has one type in all trips, so a 16-bit one is carried in F32.
  Ids state_ids;
  for (const int id : iteration.carried) state_ids.push_back(widen(id));
  const Ids capture_ids = captures_of(node);
  const std::vector<Var> states = vars(state_ids);
  const std::vector<Var> scanned = vars(iteration.scanned);
  const std::vector<Var> captured = vars(capture_ids);
  auto is_boxed = [](Var x) { return x.type().boxed(); };
  if (std::ranges::any_of(states, is_boxed) || std::ranges::any_of(scanned, is_boxed) ||
      std::ranges::any_of(captured, [](Var x) { return x && !x.constant() && x.type().boxed(); })) {
    return {};
  }
  const bool is_scan = !iteration.scanned.empty();
  const auto appends = appended_axes(body, is_scan ? 0 : 2, is_scan ? 0 : 1, iteration.carried.size());
  std::vector<Var> carried;
  for (size_t i = 0; i < appends.size(); ++i) {
    if (!appends[i]) carried.push_back(states[i]);
  }
  LoopBuilder loop(builder_, carried, scanned, captured);
  Tracer inner(loop.body(), true, halves_);
  inner.function_depth_ = function_depth_;
  for (size_t i = 0; i < captured.size(); ++i) {
    if (captured[i] && !captured[i].constant()) inner.contents_.add_capture(loop.captured()[i], captured[i], contents_);
  }
  const Var always = ops::scalar(loop.body(), DType::Bool, 1);
  std::vector<Var> inputs = loop.carried();
  inputs.insert(inputs.end(), loop.rows().begin(), loop.rows().end());

  const auto add_to_body = [&](const std::vector<Var>& inner_vars, const Ids& outer_ids) {
    Ids ids = inner.add_all(inner_vars);
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] != kAbsent) inner.values_[ids[i]].widened_from = values_[outer_ids[i]].widened_from;
    }
    return ids;
  };
  const size_t first_state = is_scan ? 0 : 1;  // of the body's outputs
  Ids result_ids;
  try {
    for (size_t i = 0; i < appends.size(); ++i) {
      if (appends[i]) inputs.insert(inputs.begin() + i, emptied(loop.body(), states[i], *appends[i]));
    }
    Ids outer_ids = state_ids;
    outer_ids.insert(outer_ids.end(), iteration.scanned.begin(), iteration.scanned.end());
    Ids input_ids = add_to_body(inputs, outer_ids);
    if (!is_scan) {
      const Ids header = inner.add_all({as_declared(loop.trip(), body, 0), as_declared(always, body, 1)});
      input_ids.insert(input_ids.begin(), header.begin(), header.end());
    }
    result_ids = inner.inline_graph(body_of(*node.op), input_ids, add_to_body(loop.captured(), capture_ids));
    for (size_t i = 0; i < states.size(); ++i) result_ids[first_state + i] = inner.widen(result_ids[first_state + i]);
  } catch (const NeedsData&) {
    return {};
  } catch (const Error&) {
    return {};  // An error counts only if a trip runs. The trip-by-trip path then reports it.
  }
  std::vector<Var> results = inner.vars(result_ids);
  if (std::ranges::any_of(results, is_boxed)) return {};
  const Var goes_on = is_scan ? always : results[0];
  if (!is_scan) results.erase(results.begin());
  if (goes_on.dtype() != DType::Bool) fail(ErrorCode::InvalidModel, "its body's condition is not bool");
  // The appended pieces become further stacked outputs, so they move to the end of the results.
  for (size_t i = appends.size(); i-- > 0;) {
    if (!appends[i]) continue;
    if (!continues(states[i], results[i], *appends[i])) return {};
    std::rotate(results.begin() + i, results.begin() + i + 1, results.end());
  }
  if (!loop.is_stable(results)) return {};

  Size count;
  if (results.size() > carried.size()) {
    if (ops::uniform_value(goes_on) != 1) return {};
    if (is_true(iteration.condition)) count = max(contents_.sizes(ops::reshape(iteration.trips, {}))[0], 0);
  }
  results = loop.finish(iteration.trips, iteration.condition, goes_on, std::move(results), count, false);
  for (size_t i = 0; i < appends.size(); ++i) {
    if (!appends[i]) continue;
    results.back() = with_pieces(states[i], results.back(), *appends[i]);
    std::rotate(results.begin() + i, results.end() - 1, results.end());
  }
  Ids outputs = add_all(results);
  for (size_t i = 0; i < outputs.size(); ++i) {
    values_[outputs[i]].widened_from = inner.values_[result_ids[first_state + i]].widened_from;
  }
  return outputs;
}

// An iterate node stands for the remaining trips of a loop. Its inputs are, in order:
//   1. the trip count, the condition, the trip's number, and how many trips remain. That is counted up to 2 at most.
//      Before the first trip it is a Bool, which says whether there is any trip;
//   2. the carried values, then the scanned values;
//   3. for each stacked output, the sequence of its earlier rows and then its newest row. The first trip has none.
// The trip's number is data and not a size, so that trips share a binding unless their shapes differ.

Tracer::Ids Tracer::begin_iterating(const Node& node, const Iteration& iteration) {
  if (in_body_) throw NeedsData();
  auto op = std::make_shared<SourceOperator>(*node.op);
  op->op_type = kIterate;
  op->attributes["carried"] = static_cast<int64_t>(iteration.carried.size());
  op->attributes["scanned"] = static_cast<int64_t>(iteration.scanned.size());
  const Var trips = ops::reshape(iteration.trips, {});
  const Var zero = ops::size_scalar(builder_, 0);
  Ids inputs = add_all({trips, iteration.condition, zero, ops::binary(BinaryOp::Less, zero, trips)});
  inputs.insert(inputs.end(), iteration.carried.begin(), iteration.carried.end());
  inputs.insert(inputs.end(), iteration.scanned.begin(), iteration.scanned.end());
  Node first{op, inputs, node.outputs, node.captures};
  // Each trip hands its sequences to the next. A shared form makes that take constant time.
  for_each_read(first, [&](int& id) {
    const Var x = values_[id].var;
    if (x.type().kind != ValueKind::Sequence) return;
    id = add({ops::host_call(builder_, "ShareSequence", {}, {x}, {x.type()})[0], values_[id].name});
  });
  return iterate(first);
}

Tracer::Ids Tracer::iterate(const Node& node) {
  const SourceOperator& op = *node.op;
  const SourceGraph& body = *body_of(op);
  const auto carried = attribute<int64_t>(op, "carried");
  const auto scanned = attribute<int64_t>(op, "scanned");
  const size_t first_carried = scanned > 0 ? 0 : 1;  // of the body's outputs
  const size_t stacked = body.outputs.size() - first_carried - carried;
  const size_t first_scanned = kIterateHeader + carried;
  const size_t first_rows = first_scanned + scanned;
  const std::vector<Var> inputs = vars(node.inputs);
  const bool has_rows = inputs.size() > first_rows;

  const Size remaining = is_true(inputs[1]) ? contents_.sizes(inputs[3])[0] : 0;
  const bool goes_on = !builder_.symbols().equal(remaining, 0);

  // Rows have one type in all trips, so 16-bit ones are stacked in F32.
  Ids rows(stacked, kAbsent);
  std::vector<Var> sequences(stacked);
  for (size_t i = 0; has_rows && i < stacked; ++i) {
    const Var earlier = inputs[first_rows + 2 * i];
    rows[i] = widen(node.inputs[first_rows + 2 * i + 1]);
    const Var row = values_[rows[i]].var;
    const Type type{row.dtype(), {}, ValueKind::Sequence};
    sequences[i] =
        ops::host_call(builder_, "AppendRow", {}, earlier ? std::vector{row, earlier} : std::vector{row}, {type})[0];
  }

  Ids state(node.inputs.begin() + kIterateHeader, node.inputs.begin() + first_scanned);
  if (!goes_on) {
    for (size_t i = 0; i < stacked; ++i) {
      const int64_t axis = entry(op, "scan_output_axes", i);
      const Attributes order = {{"axis", axis}, {"reverse", entry(op, "scan_output_directions", i)}};
      if (has_rows) {
        const Type joined{.dtype = sequences[i].dtype(), .sized = false};
        state.push_back(add_like(ops::host_call(builder_, "JoinRows", order, {sequences[i]}, {joined})[0], rows[i]));
      } else {
        state.push_back(add({no_rows(builder_, body.values[body.outputs[first_carried + carried + i]].type, axis)}));
      }
    }
    return state;
  }

  const Var number = inputs[2];
  const int next_number = add({number + 1.0, "trip"});
  const int trips_remain = add({ops::binary(BinaryOp::Min, inputs[0] - values_[next_number].var, 2.0), "trips_remain"});
  for (int64_t i = 0; i < scanned; ++i) {
    state.push_back(add_like(ops::gather(inputs[first_scanned + i], number), node.inputs[first_scanned + i]));
  }
  if (scanned == 0) {
    const Ids header =
        add_all({as_declared(number, body, 0), as_declared(ops::scalar(builder_, DType::Bool, 1), body, 1)});
    state.insert(state.begin(), header.begin(), header.end());
  }
  const size_t deferred = deferred_.size();
  const Ids results = inline_graph(body_of(op), state, captures_of(node));

  // What changes from trip to trip must not reach the next region as a constant or as a fixed size.
  auto varying = [&](int id) {
    if (id == kAbsent) fail(ErrorCode::InvalidModel, "its body omits an output");
    if (!values_[id].var) return id;
    Traced copy = values_[id];
    copy.varies = true;
    return add(std::move(copy));
  };
  Node rest{
      node.op,
      {node.inputs[0], scanned > 0 ? node.inputs[1] : varying(results[0]), varying(next_number), varying(trips_remain)},
      node.outputs,
      node.captures};
  for (int64_t i = 0; i < carried; ++i) rest.inputs.push_back(varying(results[first_carried + i]));
  rest.inputs.insert(rest.inputs.end(), node.inputs.begin() + first_scanned, node.inputs.begin() + first_rows);
  for (size_t i = 0; i < stacked; ++i) {
    rest.inputs.push_back(has_rows ? add({sequences[i], "rows"}) : kAbsent);
    rest.inputs.push_back(varying(results[first_carried + carried + i]));
  }
  const bool always_goes_on =
      scanned > 0 || (values_[results[0]].var && ops::uniform_value(values_[results[0]].var) == 1);
  if (always_goes_on && deferred_.size() == deferred && is_short_trip(values_[trips_remain].var, vars(results)) &&
      !obstacle(rest.inputs) && builder_.symbols().less(1, remaining)) {
    // With a count of 1, the second trip does not come here again, so trips are inlined in pairs.
    rest.inputs[3] = add({ops::size_scalar(builder_, 1)});
    return iterate(rest);
  }
  return defer(std::move(rest),
               fmt::format("the shapes in the loop '{}' depend on data or change from trip to trip", op.name));
}

}  // namespace jumar
