// Computes a convolution on one CPU thread, with no copy of each window.
//
// One image at a time is staged: copied with its padding, in such an order that each tap finds the cells of
// consecutive positions next to each other. A line of the results is then a sum of shifted lines of the
// stage. The lanes of a cell lie together, so they only make the lines longer.
#pragma once

#include <costate/device.hpp>
#include <vector>

#include "src/base/isa.hpp"
#include "src/device/windows.hpp"

namespace costate::detail {

class HostConvolution {
 public:
  HostConvolution(const Convolution& convolution, Precision precision)
      : convolution_(convolution), precision_(precision) {}

  /// Images and results have `lanes` numbers for each entry, and the kernel has one. If it gives the kernel,
  /// it adds the sum over all lanes to `out`. It uses `room` as scratch, and enlarges that as needed.
  void run(int lanes, const void* first, const void* second, void* out, AlignedDoubles& room);

 private:
  using Index = std::ptrdiff_t;

  /// Consecutive numbers of a channel, and where they are in the stage.
  struct Stretch {
    Index staged, plain, count;
  };

  template <class T, int Bytes>
  struct Loops;

  void plan(int lanes);

  Convolution convolution_;
  Precision precision_;
  int lanes_ = 0;                // The rest is planned for this many.
  int vector_bytes_ = 0;         // Short lines take narrow vectors.
  Index staged_size_ = 0;        // Of one channel.
  std::vector<Stretch> copies_;  // Added up, these stage a channel.
  std::vector<Stretch> pieces_;  // A vector's worth each, these cover the array that is not staged.
  std::vector<Index> shifts_;    // In the stage, of each tap of each channel.
};

}  // namespace costate::detail
