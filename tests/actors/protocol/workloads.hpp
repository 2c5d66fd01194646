#pragma once

#include <functional>
#include <string>
#include <vector>

#include "actors/core/message.hpp"

// Seeded runs of the real actors that between them send every kind of local message.

namespace jumar::testing {

/// Sees each message on its way, and may change it.
using MessageEditor = std::function<void(actors::Message&)>;

/// Returns all that a user could observe of the run: results, errors, their order, counters and log lines. The messages
/// themselves are no part of that. A run with a changed message may never end, so nothing is cleaned up: call it in a
/// process of its own.
using Workload = std::string (*)(const MessageEditor& edit, const std::string& cache_folder);

const std::vector<Workload>& workloads();

}  // namespace jumar::testing
