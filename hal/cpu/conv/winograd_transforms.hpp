#pragma once

#include <optional>

#include "hal/cpu/matmul/product.hpp"

namespace jumar::hal::cpu {

constexpr int kMaxTileInputs = 36;

/// How a tile's values lie: `channels` in a row for each point.
struct PointLayout {
  int64_t point_stride;
  int64_t channels;  // a multiple of kPanelColumns
};

struct Destination {
  float* image;
  TailOperands tail;
  /// The most that rounding adds to a sum, over the magnitudes of the terms that the output transform adds up.
  float relative_noise;
  // These serve the sums that must be computed again directly.
  Panels weights;
  int64_t depth;
};

/// Finds a tile's inputs again, for the rare sum that must be computed directly.
class TileInputs {
 public:
  /// Gives a pointer for each input of the tile, as WinogradTransforms::input takes them.
  virtual void find(const float** pixels) const = 0;

 protected:
  ~TileInputs() = default;
};

/// The channels that one Sweep covers at most.
constexpr int64_t kSweepDepth = 64;

/// The products of a few tiles with a part of one panel, whose weights are transformed in registers on the way.
struct Sweep {
  const Word* first_tap;
  int64_t tap_stride;
  int64_t depth;
  int64_t tiles;
  const float* inputs;  // [tiles, points, kSweepDepth]
  float* sums;          // [tiles, points, kPanelColumns]
  bool accumulates;
  const Word* upcoming;  // the next sweep's first tap, to fetch meanwhile
};

/// Winograd's F(m, r): m outputs of r taps from m + r - 1 multiplications, along one axis or two. Tiles are row-major.
struct WinogradTransforms {
  struct Axis {
    int outputs = 1;
    int points = 1;
  };
  Axis tall;
  Axis wide;

  /// `pixels` has a pointer for each input of the tile.
  void (*input)(const float* const* pixels, int64_t first_channel, float* to, PointLayout layout);
  /// Transforms `layout.channels` packed words of each tap.
  void (*weights)(const Word* first_tap, int64_t tap_stride, float* to, PointLayout layout);
  /// `offsets` has the place in the image of each output pixel, or -1. Sums that the rounding errors of their tile
  /// may have spoilt are computed again directly.
  void (*output)(const float* from, PointLayout layout, const int64_t* offsets, int64_t column, const Destination& to,
                 const TileInputs& inputs);
  /// Null where the transform is too long for that to pay.
  void (*sweep)(const Sweep& sweep);
  int sweep_tiles;  // that share one transform

  int points() const { return tall.points * wide.points; }
};

/// For 3x3, 5x5, 1x3, 1x5 and 1x7 taps.
std::optional<WinogradTransforms> winograd_transforms(int64_t tall_taps, int64_t wide_taps);

}  // namespace jumar::hal::cpu
