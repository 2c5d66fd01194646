#pragma once

#include <span>
#include <string>

#include "messages/plan/plan.hpp"

namespace jumar::hal {

/// Such as "node 'conv1' (Conv)", or "a copy" where a command works for no node.
std::string describe_nodes(const Plan& plan, const Command& command);
/// Such as "float32[1,3,8,8], float32[4,3,3,3]", or a copy's bytes.
std::string describe_operands(const Plan& plan, const Command& command, std::span<const int64_t> symbols);
/// The command's nodes, operands and stream.
std::string describe(const Plan& plan, const Command& command, std::span<const int64_t> symbols);
/// As describe(), with the latest earlier task whose result it reads, if there is one.
std::string describe_with_source(const Plan& plan, const Command& command, std::span<const int64_t> symbols);

}  // namespace jumar::hal
