#pragma once

#include "messages/base/digest.hpp"

namespace jumar::hal::cpu {

/// Of what stored plans and packed weights depend on here: this build, and the instruction sets in use.
Digest host_identity();

}  // namespace jumar::hal::cpu
