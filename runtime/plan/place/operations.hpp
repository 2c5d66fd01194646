#pragma once

#include <jumar/engine.hpp>

#include "messages/plan/host_function.hpp"
#include "runtime/ir/graph.hpp"

// Primitives as registered engines see them, and run them.

namespace jumar {

Operation operation_of(const Kernel& kernel, std::span<const int64_t> symbols);

/// Whether Operation::attributes says all there is to say about `op`, at every size.
bool has_fixed_attributes(const Op& op);

/// Makes each node of `graph` that needs a task a call of `engine`'s own kernel.
Graph call_engine_kernels(Graph graph, const Engine& engine);

/// The function that a stored plan knows by `identity`; null if it is none of these engines'.
std::shared_ptr<const HostFunction> find_engine_kernel(std::span<const Engine> engines, std::string_view identity);

}  // namespace jumar
