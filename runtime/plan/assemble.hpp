#pragma once

#include "runtime/plan/streams/streams.hpp"

namespace jumar {

/// For each loop's body, the engine of each of its commands.
using BodyEngines = std::map<std::shared_ptr<const Plan>, std::vector<int>>;

/// Makes the plan from tasks whose streams, events and memory are settled. Their edges and engines go to the report.
Plan assemble(TaskGraph graph, const Synchronisation& synchronisation, const BodyEngines& bodies,
              const Planning& planning);

/// Gives `plan` only the origins that its commands name, so that a loop's body does not carry its whole slice's.
void adopt_used_origins(Plan& plan, const std::vector<Origin>& origins);

}  // namespace jumar
