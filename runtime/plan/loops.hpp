#pragma once

#include "runtime/plan/place/place.hpp"

namespace jumar {

/// Readies each Loop for an NPU to be asked about it: it gets its trips, a body that is planned for the device, and
/// that body's constants as further inputs. Returns, by node, why the other loops cannot run there.
std::map<int, std::string> offer_loops_to_device(Graph& graph, const Planning& planning, const BodyPlanner& plan_body);

/// Gives each Loop that ended up on the host a body that is planned for it.
void plan_host_loops(PlacedGraph& placed, const Planning& planning, const BodyPlanner& plan_body);

}  // namespace jumar
