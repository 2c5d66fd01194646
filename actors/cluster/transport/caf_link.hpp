#pragma once

#include "actors/cluster/transport/link.hpp"
#include "hal/executor/executor.hpp"

namespace jumar::actors {

/// TCP under mutual TLS, on a CAF broker. Destroy it before `executor`, and from none of its short jobs.
std::shared_ptr<Link> make_caf_link(hal::Executor& executor, const std::string& credentials_folder);

}  // namespace jumar::actors
