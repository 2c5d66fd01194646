#pragma once

#include "runtime/plan/report.hpp"
#include "runtime/plan/target.hpp"
#include "runtime/slice/slice.hpp"

// The compiler. Its steps are separate so that actors can pass messages between them; any thread may take the next.

namespace jumar {

/// A plain aggregate, which messages/plan/reflect.hpp can store.
struct CompiledSlice {
  Signature signature;
  Plan plan;
  Routing routing;
  PlanReport report;
  bool independent_rows = false;   // runtime/batch/rows.hpp; worked out only for graphs that merge requests
  std::optional<int> length_mask;  // runtime/batch/lengths.hpp; set where requests of different lengths may be merged
  Boundary boundary;
};

/// A slice in simplified primitives, at the precision that it will run in.
struct PreparedSlice {
  Symbols symbols;
  TracedSlice traced;
  Boundary boundary;
};

/// Throws ErrorCode::InvalidArgument for a wrong value, or for a node or engine that does not exist.
/// Call it once, when a graph is added.
void check_options(const CompileOptions& options, const frontend::SourceGraph& model, const Target& target);

/// Of all that a plan depends on besides its region, its inputs and the build: options, profile, extensions, threads.
Digest digest_of(const CompileOptions& options, const Target& target);

/// Step 1: traces and simplifies.
PreparedSlice prepare_slice(const Region& region, std::span<const Value> inputs, const CompileOptions& options,
                            const Target& target, ConstantStore& constants);

/// Step 2: each distinct question that placement will ask. The host profile has none, unless engines are registered.
std::vector<SupportQuestion> support_questions(PreparedSlice& slice, const Target& target, ConstantStore& constants);

/// The reason to refuse, or empty. It may be slow; questions may be answered at once on several threads.
std::string answer_question(const SupportQuestion& question, const Target& target);

/// Step 3: places, partitions, optimises and plans. It asks the questions that `answers` lacks itself.
CompiledSlice finish_slice(PreparedSlice slice, SupportAnswers answers, const CompileOptions& options,
                           const Target& target, ConstantStore& constants);

/// A host plan for one bound kernel of any primitive, composites included. It serves DeviceOptions::expand.
Plan expand_for_host(const Kernel& kernel);

}  // namespace jumar
