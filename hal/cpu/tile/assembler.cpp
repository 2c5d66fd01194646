#include "hal/cpu/tile/assembler.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "hal/executor/cache_line.hpp"
#include "messages/values/fail.hpp"

namespace jumar::hal::cpu {
namespace {

/// A plane as a step of `form` sees it.
Plane oriented(const Plane& plane, Form form) { return form.columns ? plane : Plane{plane.slot, 0, plane.row}; }

}  // namespace

Assembler::Assembler(Code code, const Tiling& tiling)
    : routines_(vector_routines()), tiling_(tiling), code_(std::move(code)) {}

Assembler::Virtual* Assembler::virtual_of(int slot) {
  return slot < code_.cursors.size() ? nullptr : &virtuals_[slot - code_.cursors.size()];
}

Assembler::Virtual* Assembler::temporary(int slot) {
  Virtual* entry = virtual_of(slot);
  return entry && entry->place.home == Register::Home::Frame && !entry->lasts ? entry : nullptr;
}

std::optional<float> Assembler::literal_in(int slot) {
  const Virtual* entry = virtual_of(slot);
  if (!entry || entry->place.home != Register::Home::Pool) return std::nullopt;
  return std::bit_cast<float>(static_cast<uint32_t>(code_.literals[entry->place.offset / sizeof(uint64_t)]));
}

int Assembler::add_register(const Virtual& entry) {
  virtuals_.push_back(entry);
  return static_cast<int>(code_.cursors.size() + virtuals_.size()) - 1;
}

Tile Assembler::literal(int width, uint64_t bits) {
  const auto offset = static_cast<int64_t>(code_.literals.size() * sizeof(bits));
  code_.literals.push_back(bits);
  return {{add_register({.place = {Register::Home::Pool, offset}})}, width};
}

Tile Assembler::fresh(int width, Form form) {
  const int64_t row_bytes = width * (form.columns ? tiling_.pitch : 1);
  const int64_t bytes = row_bytes * (form.rows ? tiling_.tile.rows : 1);
  const int slot = add_register({.bytes = (bytes + kCacheLine - 1) / kCacheLine * kCacheLine});
  return {{slot, form.rows ? row_bytes : 0, form.columns ? width : 0}, width};
}

Tile Assembler::partner(const Tile& total) {
  Tile result = total;
  result.plane.slot = add_register({.place = {Register::Home::Partner}, .partner_of = total.plane.slot});
  return result;
}

Step& Assembler::emit(Routine routine, Form form, const Tile& out, std::initializer_list<Tile> in, Verb verb) {
  JUMAR_ASSERT(routine != nullptr);
  if (sections_.size() <= section_) sections_.resize(section_ + 1);
  Draft& draft = sections_[section_].emplace_back(Draft{{.run = routine, .out = out.plane}, form, verb});
  auto use = [&](const Plane& plane) {
    Virtual* used = virtual_of(plane.slot);
    if (!used) return;
    if (used->section < 0) used->section = section_;
    used->lasts |= used->section != section_;
  };
  use(out.plane);
  for (const Tile& operand : in) {
    draft.step.in[draft.operands++] = operand.plane;
    use(operand.plane);
  }
  return draft.step;
}

Tile Assembler::apply(Routine routine, int width, std::initializer_list<Tile> in, Verb verb) {
  Form form;
  for (const Tile& operand : in) form = form | operand.form();
  const Tile out = fresh(width, form);
  emit(routine, form, out, in, verb);
  return out;
}

Tile Assembler::fold(ReduceOp op, DType lane, const Tile& x, Form reduced) {
  const Form form = x.form();
  if (reduced == Form{}) return x;
  Virtual* source = virtual_of(x.plane.slot);
  const Plane& place = source && source->redirected ? *source->redirected : x.plane;
  const bool at_once = reduced == form && (!form.rows || !form.columns || is_flat(place, tiling_));
  const bool down = reduced.rows && !at_once;
  // A fold to one value needs its rows back to back, so they must not move to an output.
  if (source && at_once && form.rows && form.columns) source->pinned = true;
  const Tile out = fresh(x.width, at_once ? Form{} : Form{!down, down});
  Verb verb = Verb::None;
  if (lane == DType::F32 && op == ReduceOp::Sum) verb = down ? Verb::SumDown : Verb::SumAcross;
  if (lane == DType::F32 && op == ReduceOp::Max && !down) verb = Verb::MaxAcross;
  emit(routines_.fold(op, lane, down), form, out, {x}, verb);
  sections_[section_].back().folds = !at_once;
  return down && reduced.columns ? fold(op, lane, out, {.columns = true}) : out;
}

void Assembler::copy(const Tile& from, const Tile& to) {
  const Form form = to.form();
  const Extent tile{form.rows && form.columns ? tiling_.tile.rows : 1, tiling_.tile.columns};
  const Routine routine = routines_.copy(to.width, oriented(from.plane, form), oriented(to.plane, form), tile);
  const bool plain = to.width == 4 && to.plane.column == 4 && (from.plane.column == 4 || from.plane.column == 0);
  emit(routine ? routine : scalar_copy(to.width), form, to, {from}, plain ? Verb::Load : Verb::None);
}

Tile Assembler::expanded(const Tile& x, Form form) {
  form = form | x.form();
  if (x.form() == form && x.dense()) return x;
  const Tile out = fresh(x.width, form);
  copy(x, out);
  return out;
}

void Assembler::store(const Tile& value, const Tile& memory) {
  Virtual* source = virtual_of(value.plane.slot);
  const bool movable = source && source->place.home == Register::Home::Frame && source->section == section_ &&
                       !source->redirected && !source->pinned;
  if (movable && memory.dense() && memory.form() == value.form()) {
    source->redirected = memory.plane;
  } else {
    copy(value, memory);
  }
}

bool Assembler::in_memory(const Tile& tile) const {
  return tile.plane.slot < code_.cursors.size() || virtuals_[tile.plane.slot - code_.cursors.size()].redirected;
}

std::vector<Step>& Assembler::steps_of(size_t section) {
  if (section == 0) return code_.prologue;
  Pass& pass = code_.passes[(section - 1) / kSectionsPerPass];
  switch (static_cast<Section>((section - 1) % kSectionsPerPass + 1)) {
    case Section::Before: return pass.before;
    case Section::During: return pass.during;
    default: return pass.merge;
  }
}

void Assembler::choose_span(Draft& draft) const {
  Step& step = draft.step;
  const auto [rows, columns] = draft.form;
  if (rows && columns) {
    step.span = is_flat(draft, tiling_) ? Span::Flat : Span::Rows;
    return;
  }
  step.span = Span::Point;
  if (rows) step.span = Span::OneColumn;
  if (columns) step.span = Span::OneRow;
  step.out = oriented(step.out, draft.form);
  for (Plane& plane : step.in) plane = oriented(plane, draft.form);
}

/// Gives each short-lived register the bytes most recently freed, which are the likeliest to be in cache.
void Assembler::allocate(std::vector<Draft>& section) {
  for (const Draft& draft : section) {
    draft.for_each_read([&](const Plane& plane) {
      if (Virtual* read = temporary(plane.slot)) read->last_use = &draft.step;
    });
  }
  std::vector<const Virtual*> freed;
  int64_t top = code_.lasting_bytes;
  for (const Draft& draft : section) {
    draft.for_each_write([&](const Plane& plane) {
      Virtual* written = temporary(plane.slot);
      if (!written) return;
      if (!draft.links.empty() && plane.row == 0 && plane.column == 0) written->bytes = kAccumulatorBytes;
      const auto reused =
          std::find_if(freed.rbegin(), freed.rend(), [&](auto* old) { return old->bytes == written->bytes; });
      if (reused == freed.rend()) {
        written->place.offset = top;
        top += written->bytes;
      } else {
        written->place.offset = (*reused)->place.offset;
        freed.erase(std::next(reused).base());
      }
    });
    draft.for_each_read([&](const Plane& plane) {
      Virtual* read = temporary(plane.slot);
      if (!read || read->last_use != &draft.step) return;
      read->last_use = nullptr;
      freed.push_back(read);
    });
  }
  code_.frame_bytes = std::max(code_.frame_bytes, top);
}

/// A softmax keeps its powers until their sum is known, and then scales them into its output. If they are kept in that
/// output, the wait for its memory overlaps with computing them.
void Assembler::keep_powers_in_output(const std::vector<Draft>& section) {
  if (section.empty()) return;
  const Draft& scaling = section.back();
  const Virtual* result = virtual_of(scaling.step.out.slot);
  if (scaling.verb != Verb::Mul || !result || !result->redirected) return;
  const auto powers =
      std::ranges::find(section, scaling.step.in[0].slot, [](const Draft& draft) { return draft.step.out.slot; });
  if (powers == section.end() || powers->verb != Verb::Exp || powers->form != scaling.form) return;
  Virtual* kept = temporary(powers->step.out.slot);
  if (!kept || kept->redirected || kept->pinned) return;

  // The output may lie over an input, so no input may be read once the powers are written.
  bool folds = false;
  bool reads_input = false;
  for (const Draft& later : std::span(std::next(powers), section.end())) {
    folds |= later.verb == Verb::SumAcross;
    later.for_each_read([&](const Plane& plane) { reads_input |= !virtual_of(plane.slot); });
  }
  if (folds && !reads_input) kept->redirected = result->redirected;
}

Code Assembler::finish(int passes) && {
  for (Virtual& entry : virtuals_) {
    if (entry.place.home != Register::Home::Frame || !entry.lasts || entry.redirected) continue;
    entry.place.offset = code_.lasting_bytes;
    code_.lasting_bytes += entry.bytes;
  }
  code_.passes.resize(passes);
  for (size_t index = 0; index < sections_.size(); ++index) {
    keep_powers_in_output(sections_[index]);
    auto redirect = [&](Plane& plane) {
      if (const Virtual* entry = virtual_of(plane.slot); entry && entry->redirected) plane = *entry->redirected;
    };
    for (Draft& draft : sections_[index]) {
      redirect(draft.step.out);
      for (int i = 0; i < draft.operands; ++i) redirect(draft.step.in[i]);
    }
    if (const Routine chain = routines_.chain()) {
      form_chains(sections_[index],
                  {chain, tiling_, static_cast<int>(code_.cursors.size() + virtuals_.size()),
                   [&](int slot) { return temporary(slot) != nullptr; }, [&](int slot) { return literal_in(slot); }});
    }
    for (Draft& draft : sections_[index]) choose_span(draft);
    allocate(sections_[index]);
    std::vector<Step>& steps = steps_of(index);
    steps.reserve(sections_[index].size());
    for (Draft& draft : sections_[index]) {
      if (!draft.links.empty()) {
        draft.links.emplace_back();
        draft.step.links = code_.chains.emplace_back(std::move(draft.links)).data();
      }
      steps.push_back(draft.step);
    }
  }
  code_.registers.reserve(virtuals_.size());
  for (Virtual& entry : virtuals_) {
    if (entry.partner_of >= 0) entry.place.offset = virtual_of(entry.partner_of)->place.offset;
    code_.registers.push_back(entry.place);
  }
  return std::move(code_);
}

}  // namespace jumar::hal::cpu
