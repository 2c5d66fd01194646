#pragma once

#include <memory>

namespace jumar::hal {

/// Where the devices of one process meet for collectives.
class Fabric;

std::shared_ptr<Fabric> make_fabric();

}  // namespace jumar::hal
