#include "actors/graph/batcher.hpp"

#include <cmath>

#include "actors/graph/copies.hpp"
#include "hal/device/timeline.hpp"

namespace jumar::actors {
namespace {

/// How far down the queue to look for members, as a multiple of `max_batch`.
constexpr size_t kLookAheadFactor = 4;
/// A member may pass older requests if, by the cost model, merging saves at least this share of its time.
constexpr double kSavingWorthPassing = 0.1;
constexpr size_t kMaxRememberedSavings = 256;
/// Matmuls skip padding, but vector work does not. So a batch is at most this many times as large as its members.
constexpr int64_t kMaxPaddingFactor = 3;
/// With this many, reading the weights is a small part of a batch's time. More would only make its members wait.
constexpr int64_t kEnoughTokens = 128;

int64_t rows_of(const Step& step) { return step.inputs[0].tensor.shape()[0]; }
int64_t length_of(const Step& step) { return step.inputs[0].tensor.shape()[1]; }

/// The symbol that the inputs have along `axis`.
int symbol_of(const Step& step, int axis) {
  return step.variant->compiled->signature.inputs[0].type.shape[axis].as_symbol().value();
}

bool is_all_ones(const Tensor& mask) {
  for (int64_t index = 0; index < mask.size(); ++index) {
    if (mask.number_at(index) != 1) return false;
  }
  return true;
}

/// Chooses the members of a padded batch from `candidates`, which begin with its first. The oldest are taken first.
std::vector<Step*> fit_to_padded_batch(std::vector<Step*> candidates, size_t limit) {
  const auto turn = [](const Step* step) {
    return std::pair(-int64_t{step->request->urgency.priority}, step->request->urgency.since);
  };
  std::ranges::stable_sort(std::span(candidates).subspan(1), {}, turn);
  std::vector<Step*> members;
  int64_t rows = 0;
  int64_t length = 0;
  int64_t tokens = 0;
  for (Step* step : candidates) {
    const int64_t own_tokens = rows_of(*step) * length_of(*step);
    const int64_t padded_tokens = (rows + rows_of(*step)) * std::max(length, length_of(*step));
    if (padded_tokens > kMaxPaddingFactor * (tokens + own_tokens)) continue;
    members.push_back(step);
    rows += rows_of(*step);
    length = std::max(length, length_of(*step));
    tokens += own_tokens;
    if (members.size() == limit || tokens >= kEnoughTokens) break;
  }
  return members;
}

bool is_plain(const Boundary& boundary) {
  return std::ranges::all_of(boundary.inputs, &Placement::is_plain) &&
         std::ranges::all_of(boundary.outputs, &Placement::is_plain);
}

bool may_merge(const Step& step) {
  const GraphRequest& request = *step.request;
  if (!step.variant->compiled->independent_rows) return false;
  if (request.goal != fb::Goal::Run || request.runs_alone || request.keep_trail) return false;
  // A variable that the plan extends in place would have to be copied whole into each batch.
  const Boundary& planned = step.variant->compiled->boundary;
  const auto grows = [](const Placement& output) { return output.grows_from >= 0; };
  return is_plain(step.boundary) && is_plain(planned) && std::ranges::none_of(planned.outputs, grows) &&
         rows_of(step) > 0;
}

/// The types and shapes of the merged inputs, without data. Throws if one would be too large.
Values merged_shapes(const Values& inputs, int64_t rows) {
  Values merged;
  for (const Value& input : inputs) {
    Dims shape = input.tensor.shape();
    shape[0] = rows;
    merged.emplace_back(Tensor(input.tensor.dtype(), std::move(shape), nullptr));
  }
  return merged;
}

/// Copies `part` to `next`, with zeros after each row up to `row_bytes`. Returns the end of what it wrote.
std::byte* copy_rows(const Tensor& part, size_t row_bytes, std::byte* next) {
  const int64_t rows = part.shape()[0];
  const size_t own_bytes = part.byte_size() / rows;
  JUMAR_ASSERT(own_bytes <= row_bytes);
  if (own_bytes == row_bytes) return std::copy_n(part.data(), part.byte_size(), next);
  for (int64_t row = 0; row < rows; ++row) {
    next = std::copy_n(part.data() + row * own_bytes, own_bytes, next);
    next = std::fill_n(next, row_bytes - own_bytes, std::byte{0});
  }
  return next;
}

Values concatenate(const std::vector<Values>& members, const Values& shapes) {
  Values merged;
  for (size_t input = 0; input < shapes.size(); ++input) {
    const Tensor whole(shapes[input].tensor.dtype(), shapes[input].tensor.shape());
    std::byte* next = whole.data();
    const size_t row_bytes = whole.byte_size() / whole.shape()[0];
    for (const Values& member : members) next = copy_rows(member[input].tensor, row_bytes, next);
    merged.emplace_back(whole);
  }
  return merged;
}

/// The proof that padding changes nothing assumes that no padded token overflows. One that does gives NaNs.
void check_no_nan(const Values& outputs) {
  for (const Value& output : outputs) {
    const Tensor& tensor = output.tensor;
    for (int64_t index = 0; is_float(tensor.dtype()) && index < tensor.size(); ++index) {
      if (std::isnan(tensor.number_at(index))) fail(ErrorCode::Internal, "a padded batch gave a NaN");
    }
  }
}

/// Each member gets a copy, so that no caller can reach another's rows.
Values split(const Values& outputs, const std::vector<GraphRequest::Member>& members) {
  int64_t total_rows = 0;
  for (const GraphRequest::Member& member : members) total_rows += member.rows;
  Values parts;
  int64_t first_row = 0;
  for (const GraphRequest::Member& member : members) {
    for (const Value& output : outputs) {
      const Tensor& whole = output.tensor;
      Dims shape = whole.shape();
      shape[0] = shape[0] / total_rows * member.rows;  // an input row may give several output rows
      const size_t row_bytes = whole.byte_size() / total_rows;
      const std::span<const std::byte> bytes(whole.data() + first_row * row_bytes, member.rows * row_bytes);
      parts.emplace_back(Tensor::copy_of(whole.dtype(), std::move(shape), bytes));
    }
    first_row += member.rows;
  }
  return parts;
}

}  // namespace

/// Merging saves what does not grow with the rows, such as reading the weights. Beside long rows, that is little.
bool Batcher::saves_much(const Step& step) {
  const hal::Profile& profile = *graph_.devices[step.device].slot->target().profile;
  if (!profile.is_host()) return true;
  const std::pair<uint64_t, int> key{step.variant->id, std::bit_width(bytes_of(step.inputs))};
  if (const auto known = saves_much_.find(key); known != saves_much_.end()) return known->second;

  const CompiledSlice& slice = *step.variant->compiled;
  bool result = false;
  try {
    std::vector<int64_t> doubled;
    if (slice.signature.match(merged_shapes(step.inputs, 2 * rows_of(step)), doubled)) {
      const double alone = hal::model_timeline(profile, slice.plan, step.symbols).total_us;
      const double with_another = hal::model_timeline(profile, slice.plan, doubled).total_us;
      result = 2 * alone - with_another >= kSavingWorthPassing * alone;
    }
  } catch (const Error&) {
    result = false;  // two are too large
  }
  if (saves_much_.size() == kMaxRememberedSavings) saves_much_.clear();
  return saves_much_[key] = result;
}

bool Batcher::may_pad(const Step& step) {
  const std::optional<int> index = step.variant->compiled->length_mask;
  if (!index) return false;
  const Tensor& mask = step.inputs[*index].tensor;
  return mask.size() > 0 && mask.byte_size() <= kMaxBytesCopiedInHandler && saves_much(step) && is_all_ones(mask);
}

/// Members have the same plan as `first`, and the same sizes except for their number of rows. If all of them may be
/// padded, their lengths may differ too.
std::vector<Step*> Batcher::choose_members(Step& first) {
  const size_t limit = graph_.options().max_batch;
  const int rows_symbol = symbol_of(first, 0);
  const bool pads = may_pad(first);
  std::vector<Step*> members{&first};
  std::vector<int64_t> symbols = first.symbols;
  size_t looked_at = 0;
  hal::Duration oldest_left_behind = hal::Duration::max();
  const auto fits = [&](const Step& step) {
    if (step.variant != first.variant || !may_merge(step)) return false;
    symbols[rows_symbol] = rows_of(step);
    if (pads) symbols[symbol_of(first, 1)] = length_of(step);
    return step.symbols == symbols && (!pads || may_pad(step));
  };
  CreditScheduler::credits_of(first).waiting.find([&](Step* step) {
    if (step == &first) return false;
    if (fits(*step)) {
      members.push_back(step);
    } else {
      oldest_left_behind = std::min(oldest_left_behind, step->request->urgency.since);
    }
    ++looked_at;
    return (members.size() == limit && !pads) || looked_at == kLookAheadFactor * limit;
  });
  if (pads) return fit_to_padded_batch(std::move(members), limit);

  // A member that passes older requests makes each of them wait longer, which must be worth it.
  const auto passes = [&](const Step* step) {
    return step != &first && step->request->urgency.since > oldest_left_behind;
  };
  if (std::ranges::any_of(members, passes) && !saves_much(first)) std::erase_if(members, passes);
  return members;
}

bool Batcher::try_to_merge(Step& first) {
  if (graph_.options().max_batch == 1 || !may_merge(first)) return false;
  const std::vector<Step*> members = choose_members(first);
  if (members.size() < 2) return false;

  int64_t rows = 0;
  for (const Step* member : members) rows += rows_of(*member);
  const bool lengths_may_differ = first.variant->compiled->length_mask.has_value();
  const auto length = [&](const Step* step) { return lengths_may_differ ? length_of(*step) : 0; };
  const auto [shortest, longest] = std::ranges::minmax(members, {}, length);
  Values shapes;
  std::vector<int64_t> symbols;
  CopyCost cost{};
  try {
    shapes = merged_shapes(longest->inputs, rows);
    cost = cost_of_copying(shapes);
  } catch (const Error&) {
    return false;  // together they are too large
  }
  if (!first.variant->compiled->signature.match(shapes, symbols)) return false;

  GraphRequest& batch = requests_.add(graph_.next_id());
  batch.urgency = first.request->urgency;
  batch.urgency.size_class = Urgency::size_class_of(bytes_of(shapes));
  batch.device = first.device;
  batch.operands.root = first.request->operands.root;
  batch.results.outputs.resize(first.outputs.size());
  batch.runs_alone = true;
  batch.phase = GraphRequest::Phase::MergingInputs;
  if (length(shortest) != length(longest)) padded_batches_.insert(batch.id);

  Values no_inputs_yet;
  Step& step = steps_.add_first(batch, no_inputs_yet);
  step.device = first.device;
  ++graph_.devices[step.device].steps;
  step.variant = first.variant;
  step.symbols = std::move(symbols);
  steps_.credits().take(step, Credit::Regular);
  steps_.transition(step, StepState::Merging);

  std::vector<Values> inputs;
  for (Step* member : members) {
    batch.members.push_back({member->request->id, rows_of(*member)});
    inputs.push_back(member->inputs);
    ++member->request->copies;  // the batch reads its inputs
    steps_.transition(*member, StepState::Merged);
  }
  start_copy(graph_, batch, 0, cost,
             [inputs = std::move(inputs), shapes](hal::Traffic& /*traffic*/) { return concatenate(inputs, shapes); });
  return true;
}

void Batcher::inputs_merged(GraphRequest& batch, Values inputs) {
  batch.phase = GraphRequest::Phase::InSteps;
  for (const GraphRequest::Member& member : batch.members) {
    GraphRequest& request = *requests_.find(member.request);
    --request.copies;
    requests_.note_if_idle(request);
  }
  if (batch.error) return;
  Step& step = *batch.steps.front();
  step.inputs = std::move(inputs);
  steps_.transition(step, StepState::Granted);
}

Step* Batcher::step_of(const GraphRequest::Member& member) {
  const GraphRequest* request = requests_.find(member.request);
  return request == nullptr || request->steps.empty() ? nullptr : request->steps.front();
}

void Batcher::finish(GraphRequest& batch) {
  if (!batch.error && batch.phase == GraphRequest::Phase::InSteps) {
    batch.phase = GraphRequest::Phase::SplittingOutputs;
    const CopyCost cost = cost_of_copying(batch.results.outputs);
    auto hand_out = [outputs = std::move(batch.results.outputs), members = batch.members,
                     is_padded = padded_batches_.contains(batch.id)](hal::Traffic& /*traffic*/) {
      if (is_padded) check_no_nan(outputs);
      return split(outputs, members);
    };
    start_copy(graph_, batch, 0, cost, std::move(hand_out));
    return;
  }
  // Members are left only after an error. Each runs again alone, so that only a bad one fails.
  for (const GraphRequest::Member& member : batch.members) {
    if (Step* step = step_of(member)) {
      step->request->runs_alone = true;
      steps_.transition(*step, StepState::Unrouted);
    }
  }
  padded_batches_.erase(batch.id);
  requests_.remove(batch);
}

void Batcher::outputs_split(GraphRequest& batch, Values outputs) {
  if (batch.error) return;
  const size_t outputs_each = outputs.size() / batch.members.size();
  for (size_t index = 0; index < batch.members.size(); ++index) {
    Step* step = step_of(batch.members[index]);
    if (step == nullptr) continue;
    std::ranges::move(std::span(outputs).subspan(index * outputs_each, outputs_each),
                      step->request->results.outputs.begin());
    ++graph_.counters.batched;
    requests_.end_step(*step);
  }
}

}  // namespace jumar::actors
