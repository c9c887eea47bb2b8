// Which checkpoints an adjoint keeps, when it has room for only a few. Freestanding.
//
// A solve is cut into segments, each of which fills the tape. On the way forward, and again whenever segments
// are replayed, the start of each is offered as a checkpoint. When there is one too many, the one goes that
// leaves the smallest gap for its distance from here. So they lie closest where they are needed first, and
// going back through n segments replays about n log n of them.
#pragma once

#include "src/base/portable.hpp"

namespace costate::detail {

/// `segment_of(i)` is the segment at whose start checkpoint i lies. These increase, and the last of the
/// `count` is the newest, which stays. Gives the one to drop.
template <class SegmentOf>
COSTATE_PORTABLE int checkpoint_to_drop(int count, const SegmentOf& segment_of) {
  const auto at = [&](int i) { return i < 0 ? 0 : static_cast<double>(segment_of(i)); };
  int dropped = 0;
  double least = COSTATE_INFINITY;
  COSTATE_KEEP_ROLLED
  for (int i = 0; i + 1 < count; ++i) {
    const double loss = (at(i + 1) - at(i - 1)) / (at(count - 1) - at(i));
    if (loss < least) {
      least = loss;
      dropped = i;
    }
  }
  return dropped;
}

}  // namespace costate::detail
