#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "hal/cpu/tile/step.hpp"
#include "hal/cpu/tile/tiling.hpp"

// A step stores a whole tile before the next one starts. A chain takes a few vectors through many steps instead, in the
// CPU's registers, so that it stores less and its arithmetic overlaps with its traffic to memory.

namespace jumar::hal::cpu {

/// Which of a tile's two directions a value varies along.
struct Form {
  bool rows = false;
  bool columns = false;

  Form operator|(Form other) const { return {rows || other.rows, columns || other.columns}; }
  bool operator==(const Form&) const = default;
};

/// A step whose span and registers are not settled yet.
struct Draft {
  Step step;
  Form form;
  Verb verb = Verb::None;  // what it would be in a chain
  int operands = 0;
  bool folds = false;       // whether it reduces to a row or a column, and so cannot take the tile as one long row
  std::vector<Link> links;  // if it is a chain

  static bool writes(Verb verb) {
    return (verb >= Verb::Store && verb <= Verb::StoreHalf) || (verb >= Verb::SumAcross && verb <= Verb::SumDown);
  }

  template <class Visit>
  void for_each_read(const Visit& visit) const {
    for (int i = 0; i < operands; ++i) visit(step.in[i]);
    for (const Link& link : links) {
      if (!writes(link.verb())) visit(link.plane);
      visit(link.second);
    }
  }

  template <class Visit>
  void for_each_write(const Visit& visit) const {
    if (links.empty()) visit(step.out);
    for (const Link& link : links) {
      if (writes(link.verb())) visit(link.plane);
    }
  }
};

/// Whether a tile's rows lie back to back.
bool is_flat(const Plane& plane, const Tiling& tiling);
bool is_flat(const Draft& draft, const Tiling& tiling);

struct ChainRules {
  Routine routine;
  const Tiling& tiling;
  int slots;
  std::function<bool(int slot)> is_temporary;  // true if no other list of steps uses the slot
  std::function<std::optional<float>(int slot)> literal_in;
};

/// Replaces runs of neighbouring steps by chains.
void form_chains(std::vector<Draft>& drafts, const ChainRules& rules);

}  // namespace jumar::hal::cpu
