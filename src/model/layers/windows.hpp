// A window that slides over the channels of a line or an image, as constant sparse maps. With these a
// convolution is one matrix product, and the graph needs no operation of its own for it or for pooling.
#pragma once

#include <costate/expr.hpp>
#include <costate/layers.hpp>
#include <string_view>

namespace costate::detail {

/// Each function takes a matrix with one input in each row.
class Windows {
 public:
  /// Throws, starting with `where`, unless `input` has channels and the window fits it.
  Windows(std::string_view where, const std::vector<int>& input, int size, int stride, int padding = 0,
          Border border = Border::zeros);

  /// The cells of a window.
  int taps() const { return taps_; }
  /// The extents of a result with this many channels.
  std::vector<int> output(int channels) const;

  /// `weight` has a row for each channel of the result, and `bias` is a column or zero.
  Expr convolve(const Expr& x, const Expr& weight, const Expr& bias) const;
  Expr largest(const Expr& x) const;
  Expr mean(const Expr& x) const;

 private:
  /// The entry of the matrix under a tap, or -1 in a border of zeros.
  int source(int row, int channel, int position, int tap) const;

  int channels_, size_, stride_, padding_;
  Border border_;
  std::vector<int> from_, to_;  // The extents without the channels.
  int cells_ = 1, positions_ = 1, taps_ = 1;
};

/// The product of the extents. Throws unless they are positive and an array can hold so many.
int entries_of(std::string_view where, const std::vector<int>& extents);

}  // namespace costate::detail
