#pragma once

#include "runtime/ir/builder.hpp"

// Exporters index with ranges, as in mask[batch_range, key_range]. Such a Gather names each row of the batch by its
// number, which hides that the rows are independent. Each rule gives null where it does not apply.

namespace jumar::rules {

/// Where `y` gathers every row of its data in order, this gives the data, reshaped.
Var drop_ordered_gather(Var y);

/// Where each row of `y` is gathered from its own copy of one table, this gathers from the table itself.
Var gather_from_shared_table(Var y);

}  // namespace jumar::rules
