#pragma once

#include "runtime/ir/builder.hpp"

namespace jumar {

/// Builds one Loop primitive. Its body's inputs are ready once it is constructed.
class LoopBuilder {
 public:
  LoopBuilder(Builder& outer, std::vector<Var> carried, std::vector<Var> scanned, const std::vector<Var>& captured);

  Builder& body() { return body_; }
  Var trip() const { return trip_; }
  const std::vector<Var>& carried() const { return carried_; }
  const std::vector<Var>& rows() const { return rows_; }
  /// Constants stay constants in the body, so that they are packed once.
  const std::vector<Var>& captured() const { return captured_; }

  /// Whether the body hands on values of the types and shapes that it took.
  bool is_stable(std::span<const Var> next);

  /// `results` are the next carried values, then rows to stack, of which there are `count` each.
  /// Returns the last carried values, then the stacked ones.
  std::vector<Var> finish(Var trips, Var start, Var goes_on, std::vector<Var> results, const Size& count, bool reverse);

 private:
  Builder& outer_;
  Builder body_;
  std::vector<Var> operands_;
  Var trip_;
  std::vector<Var> carried_;
  std::vector<Var> rows_;
  std::vector<Var> captured_;
};

}  // namespace jumar
