#include "hal/cpu/tile/assembler.hpp"

#include <algorithm>
#include <utility>

#include "messages/fail.hpp"

namespace jumar::hal::cpu {
namespace {

constexpr int64_t kLineBytes = 64;

/// A plane as a step of `form` sees it.
Plane oriented(const Plane& plane, Form form) { return form.columns ? plane : Plane{plane.slot, 0, plane.row}; }

}  // namespace

Assembler::Assembler(Code code, const Tiling& tiling)
    : routines_(vector_routines()), tiling_(tiling), code_(std::move(code)) {}

Assembler::Virtual* Assembler::virtual_of(int slot) {
  return slot < code_.cursors.size() ? nullptr : &virtuals_[slot - code_.cursors.size()];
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
  const int64_t row_bytes = width * (form.columns ? tiling_.tile.columns : 1);
  const int64_t bytes = row_bytes * (form.rows ? tiling_.tile.rows : 1);
  const int slot = add_register({.bytes = (bytes + kLineBytes - 1) / kLineBytes * kLineBytes});
  return {{slot, form.rows ? row_bytes : 0, form.columns ? width : 0}, width};
}

Tile Assembler::partner(const Tile& total) {
  Tile result = total;
  result.plane.slot = add_register({.place = {Register::Home::Partner}, .partner_of = total.plane.slot});
  return result;
}

Step& Assembler::emit(Routine routine, Form form, const Tile& out, std::initializer_list<Tile> in) {
  JUMAR_ASSERT(routine != nullptr);
  if (sections_.size() <= section_) sections_.resize(section_ + 1);
  Pending& pending = sections_[section_].emplace_back(Pending{{.run = routine, .out = out.plane}, form});
  auto use = [&](const Plane& plane) {
    Virtual* used = virtual_of(plane.slot);
    if (!used) return;
    if (used->section < 0) used->section = section_;
    used->lasts |= used->section != section_;
  };
  use(out.plane);
  for (const Tile& operand : in) use(pending.step.in[pending.operands++] = operand.plane);
  return pending.step;
}

Tile Assembler::apply(Routine routine, int width, std::initializer_list<Tile> in) {
  Form form;
  for (const Tile& operand : in) form = form | operand.form();
  const Tile out = fresh(width, form);
  emit(routine, form, out, in);
  return out;
}

Tile Assembler::fold(ReduceOp op, DType lane, const Tile& x, Form reduced) {
  const Form form = x.form();
  if (reduced == Form{}) return x;
  Virtual* source = virtual_of(x.plane.slot);
  const Plane& place = source && source->redirected ? *source->redirected : x.plane;
  const bool at_once = reduced == form && (!form.rows || !form.columns || is_flat(place));
  const bool down = reduced.rows && !at_once;
  // A fold to one value needs its rows back to back, so they must not move to an output.
  if (source && at_once && form.rows && form.columns) source->pinned = true;
  const Tile out = fresh(x.width, at_once ? Form{} : Form{!down, down});
  emit(routines_.fold(op, lane, down), form, out, {x});
  sections_[section_].back().folds = !at_once;
  return down && reduced.columns ? fold(op, lane, out, {.columns = true}) : out;
}

void Assembler::copy(const Tile& from, const Tile& to) {
  const Form form = to.form();
  const Extent tile{form.rows && form.columns ? tiling_.tile.rows : 1, tiling_.tile.columns};
  const Routine routine = routines_.copy(to.width, oriented(from.plane, form), oriented(to.plane, form), tile);
  emit(routine ? routine : scalar_copy(to.width), form, to, {from});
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

bool Assembler::is_flat(const Plane& plane) const {
  return tiling_.whole_rows && plane.row == plane.column * tiling_.tile.columns;
}

void Assembler::choose_span(Pending& pending) const {
  Step& step = pending.step;
  const auto [rows, columns] = pending.form;
  if (rows && columns) {
    const bool flat = !pending.folds && is_flat(step.out) &&
                      std::ranges::all_of(step.in, [&](const Plane& plane) { return is_flat(plane); });
    step.span = flat ? Span::Flat : Span::Rows;
    return;
  }
  step.span = columns ? Span::OneRow : rows ? Span::OneColumn : Span::Point;
  step.out = oriented(step.out, pending.form);
  for (Plane& plane : step.in) plane = oriented(plane, pending.form);
}

/// Gives each short-lived register the bytes most recently freed, which are the likeliest to be in cache.
void Assembler::allocate(std::vector<Pending>& section) {
  auto temporary = [&](const Plane& plane) {
    Virtual* entry = virtual_of(plane.slot);
    return entry && entry->place.home == Register::Home::Frame && !entry->lasts ? entry : nullptr;
  };
  for (const Pending& pending : section) {
    for (int i = 0; i < pending.operands; ++i) {
      if (Virtual* read = temporary(pending.step.in[i])) read->last_use = &pending.step;
    }
  }
  std::vector<const Virtual*> freed;
  int64_t top = code_.lasting_bytes;
  for (const Pending& pending : section) {
    if (Virtual* written = temporary(pending.step.out)) {
      const auto reused =
          std::find_if(freed.rbegin(), freed.rend(), [&](auto* old) { return old->bytes == written->bytes; });
      if (reused == freed.rend()) {
        written->place.offset = std::exchange(top, top + written->bytes);
      } else {
        written->place.offset = (*reused)->place.offset;
        freed.erase(std::next(reused).base());
      }
    }
    for (int i = 0; i < pending.operands; ++i) {
      Virtual* read = temporary(pending.step.in[i]);
      if (!read || read->last_use != &pending.step) continue;
      read->last_use = nullptr;
      freed.push_back(read);
    }
  }
  code_.frame_bytes = std::max(code_.frame_bytes, top);
}

Code Assembler::finish(int passes) && {
  for (Virtual& entry : virtuals_) {
    if (entry.place.home != Register::Home::Frame || !entry.lasts || entry.redirected) continue;
    entry.place.offset = std::exchange(code_.lasting_bytes, code_.lasting_bytes + entry.bytes);
  }
  code_.passes.resize(passes);
  for (size_t index = 0; index < sections_.size(); ++index) {
    auto redirect = [&](Plane& plane) {
      if (const Virtual* entry = virtual_of(plane.slot); entry && entry->redirected) plane = *entry->redirected;
    };
    for (Pending& pending : sections_[index]) {
      redirect(pending.step.out);
      for (int i = 0; i < pending.operands; ++i) redirect(pending.step.in[i]);
      choose_span(pending);
    }
    allocate(sections_[index]);
    Pass& pass = code_.passes[index / 3];
    std::vector<Step>& steps = index % 3 == 0 ? pass.before : index % 3 == 1 ? pass.during : pass.merge;
    steps.reserve(sections_[index].size());
    for (const Pending& pending : sections_[index]) steps.push_back(pending.step);
  }
  code_.registers.reserve(virtuals_.size());
  for (Virtual& entry : virtuals_) {
    if (entry.partner_of >= 0) entry.place.offset = virtual_of(entry.partner_of)->place.offset;
    code_.registers.push_back(entry.place);
  }
  return std::move(code_);
}

}  // namespace jumar::hal::cpu
