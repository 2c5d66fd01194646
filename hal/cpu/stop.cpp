#include "hal/cpu/stop.hpp"

#include "messages/values/fail.hpp"

namespace jumar::hal::cpu {

void throw_cancelled() { fail(ErrorCode::Cancelled, "the request was stopped"); }

}  // namespace jumar::hal::cpu
