// Describes windows that slide over a line, an image or a volume, and a convolution by them, in the same way
// for every device. It holds sizes alone, so it takes the same memory however large the image is.
#pragma once

#include <array>
#include <cstddef>

namespace costate::detail {

/// A window has `size` taps along this axis, `dilation` cells apart. It moves by `stride` cells from one
/// position to the next, over `extent` cells with `padding` more at each end.
struct Axis {
  int extent = 1, size = 1, stride = 1, dilation = 1, padding = 0;

  /// The cells from the first tap to the last.
  int span() const { return (size - 1) * dilation + 1; }
  int positions() const { return (extent + 2 * padding - span()) / stride + 1; }
  bool operator==(const Axis&) const = default;
};

/// Cells, positions and taps are each numbered with the last axis running fastest.
struct Windows {
  std::array<Axis, 3> axes{};  ///< A line or an image leaves the first ones as they are.
  bool periodic = false;       ///< Otherwise the padding is zeros.

  int cells() const { return axes[0].extent * axes[1].extent * axes[2].extent; }
  int positions() const { return axes[0].positions() * axes[1].positions() * axes[2].positions(); }
  int taps() const { return axes[0].size * axes[1].size * axes[2].size; }

  /// The cell of an axis that is `padded` cells from the start of its padding, or -1 among zeros.
  int cell_along(const Axis& axis, int padded) const {
    const int at = padded - axis.padding;
    if (at >= 0 && at < axis.extent) return at;
    return periodic ? (at % axis.extent + axis.extent) % axis.extent : -1;
  }

  /// The cell under a tap, or -1 among zeros.
  int cell(int position, int tap) const {
    int result = 0, step = 1;
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
      const int at =
          cell_along(*axis, position % axis->positions() * axis->stride + tap % axis->size * axis->dilation);
      if (at < 0) return -1;
      result += at * step;
      step *= axis->extent;
      position /= axis->positions();
      tap /= axis->size;
    }
    return result;
  }

  bool operator==(const Windows&) const = default;
};

/// A convolution relates three arrays, which lie as in PyTorch:
///
///   images    [count][inputs][cells]
///   kernel    [outputs][inputs / groups][taps]
///   results   [count][outputs][positions]
///
/// It gives the results from the other two. Its derivatives give the cotangent of the images or of the kernel
/// from the other two, with a cotangent for the results. So all three are one operation.
struct Convolution {
  enum Array : unsigned char { images, kernel, results };

  Windows windows{};
  int count = 1, inputs = 1, outputs = 1;
  int groups = 1;  ///< The channels form this many groups, and an output reads the inputs of its own.
  Array gives = results;

  /// Its operands are the two arrays that it does not give, in the order above.
  Array operand(int index) const { return static_cast<Array>(index < gives ? index : index + 1); }
  /// The terms in each entry of the results.
  int depth() const { return inputs / groups * windows.taps(); }
  /// The entries that a copy of every window would have.
  std::size_t window_entries() const {
    return static_cast<std::size_t>(count) * inputs * windows.taps() * windows.positions();
  }
  bool operator==(const Convolution&) const = default;
};

}  // namespace costate::detail
