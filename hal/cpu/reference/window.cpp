#include "hal/cpu/reference/window.hpp"

#include "hal/cpu/range.hpp"

namespace jumar::hal::cpu {

Dims spatial_dims(const Dims& shape) { return {shape.begin() + 2, shape.end()}; }

WindowRuns::WindowRuns(const Dims& image, const Dims& positions, const Dims& kernel, const Window& window)
    : rows_(1), runs_(1) {
  for (size_t axis = 0; axis < image.size(); ++axis) {
    std::vector<Run> rows;
    for (const Run& row : rows_) {
      for (const Run& run : runs_) {
        for (int64_t i = 0; i < run.count; ++i) {
          rows.push_back({(row.tap + run.tap) * kernel[axis], (row.position + run.position + i) * positions[axis],
                          (row.element + run.element + i * step_) * image[axis]});
        }
      }
    }
    rows_ = std::move(rows);

    runs_.clear();
    step_ = window.strides[axis];
    const int64_t dilation = window.dilations[axis];
    const int64_t pad = window.pads_before[axis].value();
    const int64_t travel = std::max<int64_t>(positions[axis] - 1, 0) * step_;
    const auto [first_tap, end_tap] = places_inside(kernel[axis], dilation, travel - pad, image[axis] + travel);
    for (int64_t tap = first_tap; tap < end_tap; ++tap) {
      const int64_t start = tap * dilation - pad;
      const auto [first, end] = places_inside(positions[axis], step_, start, image[axis]);
      if (first < end) runs_.push_back({tap, first, start + first * step_, end - first});
    }
  }
}

}  // namespace jumar::hal::cpu
