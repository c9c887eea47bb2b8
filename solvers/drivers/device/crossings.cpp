#include "solvers/drivers/device/crossings.hpp"

#include "solvers/drivers/device/kernels/inspection.hpp"

namespace costate::detail {

/// One of the numbers that ReportRows gives for each row of a lane.
struct GpuCrossings::Rows {
  double& operator[](int row) const { return first[owner.places_[row] * owner.width_]; }
  Rows next(int by) const { return {owner, first + by}; }

  const GpuCrossings& owner;
  double* first;
};

/// The member that `cut_at_crossing` works on. It has no width, since a kernel will move its state.
struct GpuCrossings::Step {
  using T = double;

  struct Terms {
    Rows operator[](int term) const { return first.next(term); }
    Rows first;
  };

  const double t, t_next;
  double& t_end;
  bool& arriving;
  const LaneControl& control;
  Rows y, y_next;
  Terms terms;
  int term_count;
  StepFacts model{};
};

GpuCrossings::GpuCrossings(GpuSpace& space, HostEvents& events)
    : space_(space),
      events_(events),
      count_(events.guarded_rows().size()),
      width_(2 + space.method.terms),
      which_(space.keep(events.guarded_rows())),
      places_(space.system.rows),
      report_(space.device, Device::cpu(), Memory::mapped, space.capacity * count_ * width_ + width_,
              Precision::f64) {
  for (std::size_t i = 0; i < count_; ++i) places_[events.guarded_rows()[i]] = static_cast<int>(i);
  space.want<on_gpu::ReportRows>();
}

void GpuCrossings::fetch(const on_gpu::Arrays& arrays) {
  space_.launch(on_gpu::ReportRows{arrays, which_, static_cast<unsigned>(count_),
                                   static_cast<double*>(report_.entrance())});
  space_.wait();
  report_.deliver(arrays.lanes * count_ * width_);
}

GpuCrossings::Rows GpuCrossings::rows_of(const GpuLane& lane) {
  return {*this, static_cast<double*>(report_.exit()) + lane.index * count_ * width_};
}

bool GpuCrossings::ends_beyond_crossing(const GpuLane& lane) {
  return detail::ends_beyond_crossing(lane, events_, [&] {
    for (const int row : events_.guarded_rows()) events_.previous[row] = rows_of(lane).next(1)[row];
    return events_.previous;
  });
}

void GpuCrossings::cut(GpuLane& lane, const Timeline& line) {
  const Rows y = rows_of(lane);
  Step step{lane.t, lane.t_next, lane.t_end,  lane.arriving,      lane.control,
            y,      y.next(1),   {y.next(2)}, space_.method.terms};
  cut_at_crossing(step, events_, lane.near, line, lane.next_output);
}

}  // namespace costate::detail
