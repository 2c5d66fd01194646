#pragma once

#include <jumar/options.hpp>

#include "messages/protocol_generated.h"

// Between a graph's options and the form in which Deploy carries them, which is in messages/schema/options.fbs.

namespace jumar::actors {

fb::StageOptionsFields encode_options(const GraphOptions& options);
GraphOptions decode_options(const fb::StageOptionsFields& fields);

}  // namespace jumar::actors
