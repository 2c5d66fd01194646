#pragma once

#include "hal/ascend/model/chip.hpp"
#include "hal/ascend/runtime/context.hpp"

// What CANN says about the cards of this machine.

namespace jumar::hal::ascend {

/// Throws Unavailable if there is none.
uint32_t count_cards(const Cann& cann);
/// The name of their chip.
std::string soc_of(const Cann& cann);
/// The nearest built-in chip, with the card's own cores, cache, memory and limits.
Chip describe_card(Context& context, int card);

}  // namespace jumar::hal::ascend
