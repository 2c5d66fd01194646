#include "runtime/ir/loop_builder.hpp"

#include "messages/values/fail.hpp"
#include "runtime/ir/operands.hpp"

namespace jumar {

LoopBuilder::LoopBuilder(Builder& outer, std::vector<Var> carried, std::vector<Var> scanned,
                         const std::vector<Var>& captured)
    : outer_(outer), body_(outer.context(), outer.origin_table()), operands_(std::move(carried)) {
  body_.set_origins(outer.origins());
  trip_ = body_.input({DType::I64});
  for (const Var value : operands_) carried_.push_back(body_.input(value.type()));
  for (const Var value : scanned) {
    operands_.push_back(ops::with_size(value, 0, scanned[0].dim(0), "a scanned input"));
    rows_.push_back(body_.input({value.dtype(), {value.shape().begin() + 1, value.shape().end()}}));
  }
  for (const Var value : captured) {
    if (!value) {
      captured_.emplace_back();
    } else if (value.constant()) {
      captured_.push_back(ops::reshape(body_.constant(value.constant()), value.shape()));
    } else {
      captured_.push_back(body_.input(value.type()));
      operands_.push_back(value);
    }
  }
}

bool LoopBuilder::is_stable(std::span<const Var> next) {
  for (size_t i = 0; i < carried_.size(); ++i) {
    const Type& before = carried_[i].type();
    const Type& after = next[i].type();
    if (before.boxed() || after.boxed() || before.dtype != after.dtype || before.rank() != after.rank()) return false;
    for (int axis = 0; axis < before.rank(); ++axis) {
      // A loop that is not stable is run one trip at a time, which is right for any sizes. So only equality is guarded.
      if (body_.symbols().hint(before.shape[axis]) != body_.symbols().hint(after.shape[axis])) return false;
      body_.symbols().equal(before.shape[axis], after.shape[axis]);
    }
  }
  return true;
}

std::vector<Var> LoopBuilder::finish(Var trips, Var start, Var goes_on, std::vector<Var> results, const Size& count,
                                     bool reverse) {
  std::vector<Type> types;
  for (size_t i = 0; i < results.size(); ++i) {
    if (i < carried_.size()) results[i] = ops::reshape(results[i], carried_[i].shape());
    types.push_back(results[i].type());
    if (i >= carried_.size()) types.back().shape.insert(types.back().shape.begin(), count);
  }
  if (types.empty()) return {};
  results.insert(results.begin(), ops::reshape(goes_on, {}));
  operands_.insert(operands_.begin(), {ops::reshape(trips, {}), ops::reshape(start, {})});
  const Loop loop{static_cast<int>(carried_.size()), static_cast<int>(rows_.size()), reverse};
  return outer_.add(loop, operands_, std::move(types), std::make_shared<Graph>(body_.finish(results)));
}

std::vector<Var> ops::scan(const std::vector<Var>& carried, const std::vector<Var>& scanned,
                           const std::vector<Var>& captured, bool reverse, const ScanBody& body) {
  Builder& outer = *scanned.at(0).builder;
  LoopBuilder loop(outer, carried, scanned, captured);
  std::vector<Var> results = body(loop.carried(), loop.rows(), loop.captured());
  if (!loop.is_stable(results)) fail(ErrorCode::InvalidModel, "a recurrent state changes its type or shape");
  const Size& count = scanned[0].dim(0);
  return loop.finish(size_scalar(outer, count), scalar(outer, DType::Bool, 1), scalar(loop.body(), DType::Bool, 1),
                     std::move(results), count, reverse);
}

}  // namespace jumar
