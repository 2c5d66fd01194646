#include "runtime/plan/tasks.hpp"

#include <algorithm>
#include <array>

#include "messages/plan/archive.hpp"
#include "messages/values/fail.hpp"
#include "runtime/plan/memory/alias.hpp"

namespace jumar {
namespace {

using Home = PlanBuffer::Home;

/// Each reader of a concatenation waits for all its writers, so one with more than this stays a kernel.
constexpr int64_t kMaxWriters = 256;

/// Where a value lies on one side, and the tasks that put it there.
struct Location {
  Operand at;
  Ids writers;
};

class TaskMaker {
 public:
  TaskMaker(const PartitionedGraph& input, const Engines& engines, const NodeRules& rules, const Boundary& boundary)
      : input_(input),
        graph_(input.graph),
        engines_(engines),
        rules_(rules),
        boundary_(boundary),
        values_(graph_.values.size()),
        nodes_(graph_.nodes.size()) {}

  TaskGraph make() && {
    result_.tasks.reserve(graph_.nodes.size() + graph_.inputs.size() + graph_.outputs.size());
    plan().commands.reserve(result_.tasks.capacity());
    plan().buffers.reserve(graph_.values.size() + graph_.inputs.size() + graph_.outputs.size());
    for (int index = 0; index < std::ssize(graph_.inputs); ++index) {
      const ValueId input = graph_.inputs[index];
      plan().inputs.push_back(graph_.type(input));
      const Side side = boundary_.input(index).side;
      location(input, side) = Location{{add_buffer(Home::Input, index, side, graph_.type(input))}};
    }
    find_aliases();
    const std::vector<std::pair<ValueId, Operand>> copied_outputs = direct_outputs();
    direct_concat_parts();
    for (int node = 0; node < std::ssize(graph_.nodes); ++node) {
      if (nodes_[node].kind == Kind::Kernel) add_kernel(node);
      if (nodes_[node].kind == Kind::WrittenInParts) join_parts(node);
    }
    for (const auto& [value, to] : copied_outputs) add_copy(value, to);
    add_control_edges();
    return std::move(result_);
  }

 private:
  enum class Kind : uint8_t {
    Kernel,
    Alias,           // a view of its input's bytes, with no task
    WrittenInParts,  // a Concat whose parts are written or copied straight to their places
  };

  struct NodeState {
    Kind kind = Kind::Kernel;
    std::vector<Size> offsets;  // of the parts of a Concat, in bytes
    std::vector<bool> direct;   // whether each part's producer writes it there
    bool appends = false;       // whether the first part is there already
  };

  struct ValueState {
    ValueId base = -1;  // the value in whose bytes it lies, at `offset`; itself unless it is an alias
    Size offset;
    bool whole = true;  // whether it is all of `base`
    int64_t writers = 1;
    std::optional<Operand> target;  // where its producer must write it
    std::array<std::optional<Location>, 2> locations;
  };

  Plan& plan() { return result_.plan; }
  std::optional<Location>& location(ValueId value, Side side) {
    return values_[value].locations[static_cast<int>(side)];
  }
  Side side_of(int node) const { return engines_.memory_side(input_.partitions[input_.partition_of[node]].engine); }

  int add_buffer(Home home, int index, Side side, const Type& type) {
    plan().buffers.push_back({home, index, side, type.boxed(), type.boxed() ? Size() : type.bytes()});
    return static_cast<int>(plan().buffers.size()) - 1;
  }

  Operand add_working_buffer(ValueId value, Side side) {
    const Type& type = graph_.type(value);
    if (type.boxed()) return {add_buffer(Home::Box, boxes_++, side, type)};
    return {add_buffer(Home::Arena, 0, side, type)};
  }

  /// Whether `value`'s producer can be told where on `side` to write it.
  bool can_direct(ValueId value, Side side) const {
    const ValueState& state = values_[value];
    const int producer = graph_.values[state.base].producer;
    return state.whole && producer >= 0 && side_of(producer) == side && !values_[state.base].target;
  }

  /// Finds the nodes that need no kernel: contiguous views, and concatenations whose parts can be written in place.
  void find_aliases() {
    for (ValueId value = 0; value < std::ssize(values_); ++value) values_[value].base = value;
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const Node& node = graph_.nodes[index];
      if (const auto offset = alias_offset(graph_, node, engines_.has_device())) {
        nodes_[index].kind = Kind::Alias;
        const ValueState& source = values_[node.inputs[0]];
        values_[node.outputs[0]] = {source.base, source.offset + *offset, source.whole && node.as<Reshape>()};
        // A slice of a Concat that is written in parts would wait for parts that it does not read.
        const int producer = graph_.values[source.base].producer;
        if (producer >= 0 && node.as<View>()) nodes_[producer] = {};
      } else if (auto offsets = concat_offsets(graph_, node, engines_.has_device())) {
        int64_t writers = 0;
        int64_t direct = 0;
        for (const ValueId part : node.inputs) {
          writers += values_[values_[part].base].writers;
          if (can_direct(part, side_of(index))) ++direct;
        }
        // The other parts are copied one by one, which is slower than one kernel if they are most of them.
        if (writers > kMaxWriters || direct * 2 < std::ssize(node.inputs)) continue;
        nodes_[index] = {Kind::WrittenInParts, std::move(*offsets)};
        values_[node.outputs[0]].writers = writers;
      }
    }
  }

  /// Lets producers write straight to the graph's outputs. Returns the outputs that still need a copy.
  std::vector<std::pair<ValueId, Operand>> direct_outputs() {
    std::vector<std::pair<ValueId, Operand>> copied;
    for (int index = 0; index < std::ssize(graph_.outputs); ++index) {
      const ValueId output = graph_.outputs[index];
      plan().outputs.push_back(graph_.type(output));
      const Placement placement = boundary_.output(index);
      const Operand to{add_buffer(Home::Output, index, placement.side, graph_.type(output))};
      const bool direct = can_direct(output, placement.side);
      if (direct) {
        values_[values_[output].base].target = to;
      } else {
        copied.emplace_back(output, to);
      }
      if (placement.grows_from >= 0 && direct) keep_first_part(output, placement.grows_from, to.buffer);
    }
    return copied;
  }

  /// If `output` is still a concatenation that starts with the first bytes of the graph's input number `input`, leaves
  /// those unwritten. Its `buffer` has them from the start.
  void keep_first_part(ValueId output, int input, int buffer) {
    const int producer = graph_.values[values_[output].base].producer;
    const Node& node = graph_.nodes[producer];
    auto offsets = concat_offsets(graph_, node, engines_.has_device());
    if (!offsets) return;
    const ValueState& first = values_[node.inputs[0]];
    if (first.base != graph_.inputs[input] || first.offset != 0) return;
    nodes_[producer] = {Kind::WrittenInParts, std::move(*offsets), {}, true};
    plan().buffers[buffer].kept = graph_.type(node.inputs[0]).bytes();
  }

  /// Lets producers write straight into concatenations. It goes backwards, so that a concatenation has its own place
  /// before its parts get theirs.
  void direct_concat_parts() {
    for (int index = static_cast<int>(graph_.nodes.size()) - 1; index >= 0; --index) {
      NodeState& state = nodes_[index];
      if (state.kind != Kind::WrittenInParts) continue;
      const Node& node = graph_.nodes[index];
      const Operand whole = target_of(node.outputs[0], side_of(index));
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        state.direct.push_back(can_direct(node.inputs[i], side_of(index)));
        if (!state.direct.back()) continue;
        values_[values_[node.inputs[i]].base].target = {whole.buffer, whole.offset + state.offsets[i]};
      }
    }
  }

  /// Where the producer of `value` writes it.
  Operand target_of(ValueId value, Side side) {
    std::optional<Operand>& target = values_[value].target;
    if (!target) target = add_working_buffer(value, side);
    return *target;
  }

  Operand constant_on(ValueId value, Side side) {
    ConstantPtr constant = graph_.values[value].constant;
    const Type& type = graph_.type(value);
    // A boxed operand carries its shape with it.
    if (type.boxed() && type.sized && constant->shape() != evaluate(type.shape)) {
      constant = Constant::of(constant->tensor().reshaped(evaluate(type.shape)));
    }
    auto [buffer, is_new] = constant_buffers_[static_cast<int>(side)].try_emplace(constant->key());
    if (is_new) {
      buffer->second = add_buffer(Home::Constant, static_cast<int>(plan().constants.size()), side, type);
      plan().constants.push_back(std::move(constant));
    }
    return {buffer->second};
  }

  /// Where `value` is on `side`, if it can be read there without a copy.
  std::optional<Location> find(ValueId value, Side side) {
    if (location(value, side)) return location(value, side);
    const ValueId base = values_[value].base;
    if (graph_.values[base].constant && !location(base, side)) location(base, side) = {constant_on(base, side)};
    std::optional<Location> found = location(base, side);
    if (found) found->at.offset += values_[value].offset;
    return found;
  }

  /// Where `value` is on `side`. It adds a copy from the other side if need be.
  Location fetch(ValueId value, Side side) {
    if (!find(value, side)) {
      const ValueId copied = values_[value].whole ? values_[value].base : value;
      const Operand to = add_working_buffer(copied, side);
      location(copied, side) = {to, {add_copy(copied, to)}};
    }
    return *find(value, side);
  }

  int add_task(Command command, Task task) {
    task.command = static_cast<int>(plan().commands.size());
    plan().commands.push_back(std::move(command));
    sort_unique(task.reads);
    task.after = task.reads;
    result_.tasks.push_back(std::move(task));
    return static_cast<int>(result_.tasks.size()) - 1;
  }

  int add_copy(ValueId value, const Operand& to, std::vector<int> origins = {}) {
    const Side side = plan().buffers[to.buffer].side;
    std::optional<Location> from = find(value, side);
    const bool crosses = !from;
    if (crosses) from = find(value, side == Side::Host ? Side::Device : Side::Host);
    JUMAR_ASSERT(from);
    const Type& type = graph_.type(value);
    const NodeOptions& options = rules_.of(origins);
    return add_task({.kind = Command::Kind::Copy,
                     .side = crosses ? Side::Device : side,
                     .inputs = {from->at},
                     .outputs = {to},
                     .bytes = type.boxed() ? Size() : type.bytes(),
                     .origins = std::move(origins)},
                    {.engine = engines_.local(), .options = &options, .reads = std::move(from->writers)});
  }

  void join_parts(int index) {
    const Node& node = graph_.nodes[index];
    const Side side = side_of(index);
    Location whole{target_of(node.outputs[0], side)};
    for (size_t i = nodes_[index].appends ? 1 : 0; i < node.inputs.size(); ++i) {
      if (nodes_[index].direct[i]) {
        const Location part = fetch(node.inputs[i], side);
        whole.writers.insert(whole.writers.end(), part.writers.begin(), part.writers.end());
      } else {
        const Operand to{whole.at.buffer, whole.at.offset + nodes_[index].offsets[i]};
        whole.writers.push_back(add_copy(node.inputs[i], to, node.origins));
      }
    }
    location(node.outputs[0], side) = std::move(whole);
  }

  void add_kernel(int index) {
    const Node& node = graph_.nodes[index];
    const Side side = side_of(index);
    const int partition = input_.partition_of[index];
    Command command{.side = side, .origins = node.origins};
    Task task{.engine = input_.partitions[partition].engine,
              .partition = partition,
              .options = input_.partitions[partition].options,
              .label = input_.partitions[partition].label,
              .all_reduce = node.as<Collective>() && node.as<Collective>()->kind == Collective::Kind::AllReduce};
    Kernel kernel = kernel_of(graph_, node);
    const auto [known, is_new] = kernels_.try_emplace(digest_of(kernel), plan().kernels.size());
    if (is_new) plan().kernels.push_back(std::move(kernel));
    command.kernel = known->second;
    command.inputs.reserve(node.inputs.size());
    for (const ValueId input : node.inputs) {
      const Location from = fetch(input, side);
      command.inputs.push_back(from.at);
      task.reads.insert(task.reads.end(), from.writers.begin(), from.writers.end());
    }
    for (const ValueId output : node.outputs) command.outputs.push_back(target_of(output, side));
    const int id = add_task(std::move(command), std::move(task));
    for (const ValueId output : node.outputs) location(output, side) = {target_of(output, side), {id}};
  }

  void add_control_edges() {
    std::vector<std::span<const int>> origins;
    for (const Command& command : plan().commands) origins.emplace_back(command.origins);
    for (const auto& [first, second] : rules_.control_edges(origins)) {
      JUMAR_ASSERT(first < second);
      result_.tasks[second].wait_for(first);
    }
  }

  const PartitionedGraph& input_;
  const Graph& graph_;
  const Engines& engines_;
  const NodeRules& rules_;
  const Boundary& boundary_;
  std::vector<ValueState> values_;
  std::vector<NodeState> nodes_;
  std::unordered_map<Digest, int, DigestHash> kernels_;
  std::array<std::unordered_map<Digest, int, DigestHash>, 2> constant_buffers_;
  int boxes_ = 0;
  TaskGraph result_;
};

}  // namespace

void Task::wait_for(int task) {
  const auto place = std::lower_bound(after.begin(), after.end(), task);
  if (place == after.end() || *place != task) after.insert(place, task);
}

TaskGraph make_tasks(const PartitionedGraph& graph, const Engines& engines, const NodeRules& rules,
                     const Boundary& boundary) {
  return TaskMaker(graph, engines, rules, boundary).make();
}

Adjacency successors_of(std::span<const Task> tasks) {
  return {tasks.size(), [&](auto add) {
            for (int task = 0; task < std::ssize(tasks); ++task) {
              for (const int before : tasks[task].after) add(before, task);
            }
          }};
}

void reorder(std::vector<Task>& tasks, std::span<const int> order) {
  std::vector<int> position(tasks.size());
  std::vector<Task> ordered;
  ordered.reserve(tasks.size());
  for (const int task : order) {
    position[task] = static_cast<int>(ordered.size());
    ordered.push_back(std::move(tasks[task]));
    for (Ids* edges : {&ordered.back().reads, &ordered.back().after}) {
      for (int& before : *edges) before = position[before];
      std::sort(edges->begin(), edges->end());
    }
  }
  tasks = std::move(ordered);
}

}  // namespace jumar
