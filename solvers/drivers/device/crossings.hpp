// Looks for the crossings of guards in the steps of lanes on a GPU. The host does that, with the rows that
// the guards read.
#pragma once

#include "solvers/drivers/device/lane.hpp"
#include "solvers/drivers/device/space.hpp"
#include "solvers/drivers/host/events.hpp"

namespace costate::detail {

class GpuCrossings {
 public:
  GpuCrossings(GpuSpace& space, HostEvents& events);

  /// Brings those rows of the current step to the host. The other calls need that.
  void fetch(const on_gpu::Arrays& arrays);
  // The events must attend to the lane.
  bool ends_beyond_crossing(const GpuLane& lane);
  /// Ends an accepted step at its first crossing, if it has one.
  void cut(GpuLane& lane, const Timeline& line);

 private:
  struct Rows;
  struct Step;

  Rows rows_of(const GpuLane& lane);

  GpuSpace& space_;
  HostEvents& events_;
  const std::size_t count_, width_;  // The rows, and the numbers for each.
  const int* which_;
  std::vector<int> places_;  // Of each row among those.
  Channel report_;
};

}  // namespace costate::detail
