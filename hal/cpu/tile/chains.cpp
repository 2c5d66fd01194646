#include "hal/cpu/tile/chains.hpp"

#include <algorithm>

namespace jumar::hal::cpu {
namespace {

constexpr int64_t kShortestRow = 48;  // below this, a link's dispatch costs more than a step's stores

bool folds_across(Verb verb) { return verb == Verb::SumAcross || verb == Verb::MaxAcross; }

bool commutes(Verb verb) { return verb == Verb::Add || verb == Verb::Mul || verb == Verb::Min || verb == Verb::Max; }

class ChainFormer {
 public:
  ChainFormer(const std::vector<Draft>& drafts, const ChainRules& rules)
      : drafts_(drafts), rules_(rules), last_reader_(rules.slots, -1), local_(rules.slots) {
    for (int i = 0; i < drafts.size(); ++i) {
      drafts[i].for_each_read([&](const Plane& plane) { last_reader_[plane.slot] = i; });
    }
  }

  std::vector<Draft> run() {
    std::vector<Draft> result;
    for (int first = 0; first < drafts_.size();) {
      const int end = end_of_run(first);
      result.push_back(end - first > 1 ? chain(first, end) : drafts_[first]);
      first = std::max(end, first + 1);
    }
    return result;
  }

 private:
  bool can_link(const Draft& draft) const {
    const Extent tile = rules_.tiling.tile;
    const bool flat = draft.form.rows && is_flat(draft, rules_.tiling);
    return draft.verb != Verb::None && draft.form.columns && tile.columns * (flat ? tile.rows : 1) >= kShortestRow;
  }

  /// A fold's result is not ready until the chain ends, so a fold is a chain's last step.
  int end_of_run(int first) const {
    int end = first;
    while (end < drafts_.size() && can_link(drafts_[end]) && drafts_[end].form == drafts_[first].form) {
      const bool is_fold = drafts_[end].verb >= Verb::SumAcross;
      ++end;
      if (is_fold) break;
    }
    return end;
  }

  Link link_to(Verb verb, const Plane& plane) const {
    if (local_[plane.slot]) return {Link::code_of(verb), {plane.slot}, kAccumulatorPitch};
    return {Link::code_of(verb), plane, plane.row};
  }

  Link reading(Verb verb, int position, const Plane& plane) const {
    Link link = link_to(verb, plane);
    link.code = Link::code_of(verb, position, plane.column == 0 ? 1 : 0);
    return link;
  }

  /// Which of `draft`'s operands is the slot `held` in the accumulator, or -1.
  static int position_of(int held, const Draft& draft) {
    if (draft.verb == Verb::LoadByte || draft.verb == Verb::LoadHalf) return -1;
    for (int i = 0; i < draft.operands; ++i) {
      if (draft.step.in[i].slot == held) return i;
    }
    return -1;
  }

  static bool squares(const Draft& draft) {
    return draft.verb == Verb::Mul && draft.step.in[0].slot == draft.step.in[1].slot;
  }

  /// Whether the next step is the only one to need this result, and takes it from the accumulator.
  bool passes_on(int index, int end) const {
    const int slot = drafts_[index].step.out.slot;
    if (!local_[slot] || index + 1 == end || last_reader_[slot] != index + 1) return false;
    const Draft& next = drafts_[index + 1];
    const auto uses = std::ranges::count(std::span(next.step.in).first(next.operands), slot, &Plane::slot);
    return position_of(slot, next) >= 0 && (uses == 1 || squares(next));
  }

  void add_links(const Draft& draft, int held, std::vector<Link>& links) const {
    const auto& in = draft.step.in;
    const Verb verb = draft.verb;
    if (verb == Verb::LoadByte || verb == Verb::LoadHalf) return links.push_back(link_to(verb, in[0]));
    int position = position_of(held, draft);
    if (position < 0) {
      links.push_back(reading(Verb::Load, 0, in[0]));
      position = 0;
    }
    if (verb == Verb::Load) return;
    if (verb == Verb::Select) {
      const Link second = reading(verb, position, in[position == 2 ? 1 : 2]);
      Link& link = links.emplace_back(reading(verb, position, in[position == 0 ? 1 : 0]));
      const bool second_is_splat = second.code != Link::code_of(verb, position);
      if (second_is_splat) link.code += 2;  // the second bit of the mask
      link.second = second.plane;
      link.second_pitch = second.pitch;
    } else if (squares(draft)) {
      links.push_back({Link::code_of(Verb::Square)});
    } else if (draft.operands == 2) {
      links.push_back(reading(verb, commutes(verb) ? 0 : position, in[1 - position]));
    } else {
      links.push_back(link_to(verb, Draft::writes(verb) ? draft.step.out : Plane{}));
    }
  }

  /// If the links end by quantising to bytes, one link takes the place of all but the store. Its divisions overlap with
  /// its other arithmetic, and its literal bounds need none of the usual care for NaN and overflow.
  void merge_quantization(std::vector<Link>& links) const {
    auto next = links.rbegin();
    const auto take = [&](Verb verb, int splats) -> const Link* {
      if (next == links.rend() || next->code != Link::code_of(verb, 0, splats)) return nullptr;
      return &*next++;
    };
    const Link* store = take(Verb::StoreByte, 0);
    if (!store || !take(Verb::ToInteger, 0)) return;
    const Link* upper = take(Verb::Min, 1);
    const Link* lower = take(Verb::Max, 1);
    const Link* offset = take(Verb::Add, 1);
    if (!upper || !lower || !take(Verb::Round, 0)) return;
    const Link* scale = take(Verb::Div, 1);
    const std::optional<float> low = rules_.literal_in(lower->plane.slot);
    const std::optional<float> high = rules_.literal_in(upper->plane.slot);
    const bool fits_bytes = low && high && *low >= INT8_MIN && *low <= *high && *high <= UINT8_MAX;
    if (!scale || !fits_bytes) return;

    Link merged = *scale;
    merged.code = Link::code_of(Verb::Quantize, 0, offset ? 3 : 1);
    merged.low = *low;
    merged.high = *high;
    if (offset) {
      merged.second = offset->plane;
      merged.second_pitch = offset->pitch;
    }
    const Link last = *store;
    links.erase(next.base(), links.end());
    links.insert(links.end(), {merged, last});
  }

  Draft chain(int first, int end) {
    Draft result{{.run = rules_.routine}, drafts_[first].form};
    int held = -1;
    for (int i = first; i < end; ++i) {
      const Draft& draft = drafts_[i];
      const Plane& out = draft.step.out;
      local_[out.slot] = draft.verb < Verb::SumAcross && rules_.is_temporary(out.slot) && last_reader_[out.slot] < end;
      add_links(draft, held, result.links);
      merge_quantization(result.links);
      result.folds |= draft.folds;
      if (folds_across(draft.verb)) {
        result.step.fold = draft.verb;
        result.step.out = out;
      }
      if (Draft::writes(draft.verb)) {
        held = draft.step.in[0].slot;
        continue;
      }
      held = out.slot;
      if (!passes_on(i, end)) result.links.push_back(link_to(Verb::Store, out));
    }
    return result;
  }

  const std::vector<Draft>& drafts_;
  const ChainRules& rules_;
  std::vector<int> last_reader_;
  /// Whether a slot lives within one chain, and so needs room for only one accumulator.
  std::vector<bool> local_;
};

}  // namespace

bool is_flat(const Plane& plane, const Tiling& tiling) {
  return tiling.whole_rows && plane.row == plane.column * tiling.tile.columns;
}

bool is_flat(const Draft& draft, const Tiling& tiling) {
  bool flat = !draft.folds;
  auto check = [&](const Plane& plane) { flat &= is_flat(plane, tiling); };
  draft.for_each_read(check);
  draft.for_each_write(check);
  return flat;
}

void form_chains(std::vector<Draft>& drafts, const ChainRules& rules) {
  if (drafts.size() > 1) drafts = ChainFormer(drafts, rules).run();
}

}  // namespace jumar::hal::cpu
