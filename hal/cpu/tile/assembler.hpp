#pragma once

#include <initializer_list>
#include <optional>

#include "hal/cpu/tile/chains.hpp"
#include "hal/cpu/tile/code.hpp"
#include "hal/cpu/tile/routines.hpp"

namespace jumar::hal::cpu {

/// A value's place, with a stride of 0 in each direction that it does not vary along.
struct Tile {
  Plane plane;
  int width = 0;  // bytes per element

  Form form() const { return {plane.row != 0, plane.column != 0}; }
  /// The stride along the vectors of a step of `form`.
  int64_t stride_in(Form form) const {
    if (form.columns) return plane.column;
    return form.rows ? plane.row : width;
  }
  bool dense() const { return stride_in(form()) == width; }
};

/// Collects steps that use any number of virtual registers, and then gives each register its place in a frame.
class Assembler {
 public:
  /// A list of steps: Code::prologue, or one of the three of a Pass.
  enum class Section : uint8_t { Prologue, Before, During, Merge };

  /// `code` has its cursors already.
  Assembler(Code code, const Tiling& tiling);

  const VectorRoutines& routines() const { return routines_; }
  /// Where the next steps go.
  void enter(int pass, Section section) {
    section_ = section == Section::Prologue ? 0 : pass * kSectionsPerPass + static_cast<int>(section);
  }

  Tile literal(int width, uint64_t bits);
  Tile fresh(int width, Form form);
  /// `total`'s register in the partner's frame.
  Tile partner(const Tile& total);

  /// Appends a step that covers `form`. The caller may fill in the result until the next one.
  Step& emit(Routine routine, Form form, const Tile& out, std::initializer_list<Tile> in, Verb verb = Verb::None);
  /// A step whose result varies as its operands do.
  Tile apply(Routine routine, int width, std::initializer_list<Tile> in, Verb verb = Verb::None);
  /// Reduces dense `x` along the directions of `reduced`, all of which it varies along.
  Tile fold(ReduceOp op, DType lane, const Tile& x, Form reduced);
  void copy(const Tile& from, const Tile& to);
  /// `x`, dense and varying along at least `form`.
  Tile expanded(const Tile& x, Form form = {});
  /// Writes `value` to memory. Where possible, the step that computes it writes there directly.
  void store(const Tile& value, const Tile& memory);
  bool in_memory(const Tile& tile) const;

  Code finish(int passes) &&;

 private:
  static constexpr int kSectionsPerPass = 3;

  struct Virtual {
    Register place;
    int64_t bytes = 0;
    int section = -1;     // the first section that uses it
    bool lasts = false;   // whether other sections use it too
    bool pinned = false;  // whether it must stay in the frame
    int partner_of = -1;
    std::optional<Plane> redirected;  // the output in which it lives instead
    const Step* last_use = nullptr;
  };

  Virtual* virtual_of(int slot);
  Virtual* temporary(int slot);
  /// The value of a slot that is read as F32, if it is a literal.
  std::optional<float> literal_in(int slot);
  int add_register(const Virtual& entry);
  std::vector<Step>& steps_of(size_t section);
  void keep_powers_in_output(const std::vector<Draft>& section);
  void choose_span(Draft& draft) const;
  void allocate(std::vector<Draft>& section);

  const VectorRoutines& routines_;
  Tiling tiling_;
  Code code_;
  std::vector<Virtual> virtuals_;
  std::vector<std::vector<Draft>> sections_;
  int section_ = 0;
};

}  // namespace jumar::hal::cpu
