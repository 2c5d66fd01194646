#include "runtime/slice/cut.hpp"

#include <algorithm>
#include <boost/pending/disjoint_sets.hpp>
#include <deque>

#include "messages/values/fail.hpp"
#include "runtime/ir/ops.hpp"
#include "runtime/slice/reads.hpp"
#include "runtime/slice/region.hpp"

namespace jumar {
namespace {

using frontend::kAbsent;
using frontend::SourceNode;

constexpr size_t kMaxSizeNameLength = 64;

ConstantPtr constant_of(Var x) {
  const ConstantPtr& source = x.constant();
  const Dims shape = evaluate(x.shape());
  if (source->shape() == shape) return source;
  return Constant::derived(
      combine(source->key(), digest_bytes(std::as_bytes(std::span(shape)))), x.dtype(), shape,
      [source] { return source->take(); }, nullptr, source->half_type());
}

/// What the next region may assume: fixed sizes stay fixed, and equal sizes share a name.
frontend::SourceType declared_type(Var x) {
  const Type& type = x.type();
  frontend::SourceType declared{type.kind, type.dtype};
  if (type.kind != ValueKind::Tensor || !type.sized) return declared;
  declared.shape.emplace();
  for (const Size& size : type.shape) {
    if (size.is_constant()) {
      declared.shape->push_back({size.value()});
    } else {
      declared.shape->push_back({-1, size.to_string(x.builder->symbols().names()).substr(0, kMaxSizeNameLength)});
    }
  }
  return declared;
}

/// Kernels may keep a sequence in a form of their own (hal/cpu/host/shared_list.hpp), which must not leave the model.
Var for_the_caller(Var x) {
  if (x.type().kind != ValueKind::Sequence && x.type().kind != ValueKind::Optional) return x;
  const auto* call = x.made_by<HostCall>();
  if (call && (call->name == "SequenceConstruct" || call->name == "SplitToSequence" || call->name == "ZipMap"))
    return x;
  x.builder->set_origins(x.producer() ? x.producer()->origins : std::vector<int>());
  return ops::host_call(*x.builder, "ListSequence", {}, {x}, {x.type()})[0];
}

/// One connected group of deferred nodes. Its values are numbered afresh, so that equal groups get equal keys.
struct Group {
  frontend::SourceGraph graph;
  std::unordered_map<int, int> local;
  Continuation continuation;
};

class Cutter {
 public:
  Cutter(const Tracer& tracer, int inputs) : values_(tracer.values()), inputs_(inputs) {
    for (const Tracer::Traced& value : values_) {
      if (value.slot >= 0) slots_.emplace(value.var.id, value.slot);
    }
  }

  int add_output(Var x) {
    cut_.outputs.push_back(x);
    const int slot = inputs_ + static_cast<int>(cut_.outputs.size()) - 1;
    slots_.emplace(x.id, slot);
    return slot;
  }

  void add_node(Group& group, const Tracer::Deferred& deferred) {
    SourceNode node = deferred.node;
    for_each_read(node, [&](int& value) { value = localize(group, value); });
    for_each_write(node, [&](int& value) { value = localize(group, value); });
    group.graph.nodes.push_back(std::move(node));
    if (group.continuation.reason.empty()) group.continuation.reason = deferred.reason;
  }

  Cut& result() { return cut_; }

 private:
  int localize(Group& group, int id) {
    const auto [entry, is_new] = group.local.try_emplace(id, static_cast<int>(group.graph.values.size()));
    if (!is_new) return entry->second;
    const Tracer::Traced& value = values_[id];
    frontend::SourceValue& source = group.graph.values.emplace_back(frontend::SourceValue{value.name});
    if (!value.var) return entry->second;
    source.widened_from = value.widened_from;
    if (value.var.constant() && !value.varies) {
      source.constant = constant_of(value.var);
      return entry->second;
    }
    if (!value.varies) source.type = declared_type(value.var);
    if (value.varies && value.var.type().kind == ValueKind::Sequence)
      source.type = {ValueKind::Sequence, value.var.dtype()};
    group.graph.inputs.push_back(entry->second);
    const auto known = slots_.find(value.var.id);
    group.continuation.inputs.push_back(known != slots_.end() ? known->second : add_output(value.var));
    return entry->second;
  }

  const StableList<Tracer::Traced>& values_;
  int inputs_;
  std::unordered_map<ValueId, int> slots_;
  Cut cut_;
};

}  // namespace

Cut cut(const Tracer& tracer, const Tracer::Ids& outputs, int inputs) {
  const auto& values = tracer.values();
  const auto& deferred = tracer.deferred();
  Cutter cutter(tracer, inputs);
  std::vector<bool> needed(values.size());
  for (int output = 0; output < outputs.size(); ++output) {
    if (outputs[output] == kAbsent) fail(ErrorCode::InvalidModel, "nothing makes the graph's output {}", output);
    needed[outputs[output]] = true;
    if (const Var x = values[outputs[output]].var)
      cutter.result().routing.results.push_back({output, cutter.add_output(for_the_caller(x))});
  }

  // Two deferred nodes are in one group if they touch the same value and the slice does not make that value.
  boost::disjoint_sets_with_storage<> sets(values.size());
  std::vector<int> anchors(deferred.size(), kAbsent);
  for (size_t index = deferred.size(); index-- > 0;) {
    const SourceNode& node = deferred[index].node;
    const auto anchor =
        std::ranges::find_if(node.outputs, [&](int value) { return value != kAbsent && needed[value]; });
    if (anchor == node.outputs.end()) continue;
    anchors[index] = *anchor;
    auto join = [&](int value) {
      if (value == kAbsent || values[value].var) return;
      needed[value] = true;
      sets.union_set(*anchor, value);
    };
    std::ranges::for_each(node.outputs, join);
    for_each_read(node, join);
  }

  std::deque<Group> groups;
  std::unordered_map<size_t, Group*> group_of_set;
  for (size_t index = 0; index < deferred.size(); ++index) {
    if (anchors[index] == kAbsent) continue;
    Group*& group = group_of_set[sets.find_set(anchors[index])];
    if (!group) group = &groups.emplace_back();
    cutter.add_node(*group, deferred[index]);
  }
  for (int output = 0; output < outputs.size(); ++output) {
    if (values[outputs[output]].var) continue;
    Group& group = *group_of_set.at(sets.find_set(outputs[output]));
    group.graph.outputs.push_back(group.local.at(outputs[output]));
    group.continuation.outputs.push_back(output);
  }
  for (Group& group : groups) {
    group.continuation.region = region_of(std::make_shared<frontend::SourceGraph>(std::move(group.graph)));
    cutter.result().routing.next.push_back(std::move(group.continuation));
  }
  return std::move(cutter.result());
}

}  // namespace jumar
