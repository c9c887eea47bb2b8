#include "solvers/drivers/host/scales.hpp"
#include "solvers/drivers/prepared_model.hpp"

#include <utility>

namespace costate::detail {
namespace {

/// The largest magnitude among `count` rows of a column, from `first` on.
double largest(const double* column, std::size_t stride, std::size_t first, std::size_t count) {
  double result = 0;
  for (std::size_t row = first; row < first + count; ++row)
    result = std::max(result, std::abs(column[row * stride]));
  return result;
}

bool is_implicit(const Stepping& stepping, const StepControl& control) {
  return stepping.kind == Method::esdirk || stepping.is_multistep() || control.outcome.stiff;
}

}  // namespace

HostScales::HostScales(PreparedModel& prepared, int tangents)
    : system_(prepared.system),
      groups_(system_.scales.groups),
      tangents_(tangents),
      rtol_(system_.stepping.rtol),
      rounding_(*system_.graph, prepared.function(system_.scales.rounding), prepared.workspace),
      rates_(*system_.graph, prepared.function(system_.rhs), prepared.workspace) {}

void HostScales::plan(const double* initial, std::size_t jobs) {
  memory.scales.resize(jobs * groups_.size());
  memory.watches.resize(jobs);
  for (std::size_t job = 0; job < jobs; ++job) {
    double smallest = 0;
    for (const Group& group : groups_)
      smallest = least_positive(smallest, largest(initial + job, jobs, group.first, group.count));
    Scale<double>* scale = scales_of(job);
    for (const Group& group : groups_) scale++->plan(group.depth, group.in_loop, smallest);
  }
}

void HostScales::start(const double* initial, double* atol) {
  const std::size_t jobs = memory.watches.size();
  memory.watches.assign(jobs, {});
  memory.rejections.assign(jobs, 0);
  for (std::size_t job = 0; job < jobs; ++job) {
    Scale<double>* scale = scales_of(job);
    for (const Group& group : groups_) {
      scale->start(largest(initial + job, jobs, group.first, group.count));
      write_tolerance(group, *scale++, atol + job, jobs);
    }
  }
}

void HostScales::write_tolerance(const Group& group, const Scale<double>& scale, double* column,
                                 std::size_t stride) const {
  const double tolerance = scale.tolerance(rtol_);
  for (int row = group.first; row < group.first + group.count; ++row) column[row * stride] = tolerance;
  double* tangent = column + (system_.rows + group.first * tangents_) * stride;
  for (std::size_t i = 0; i < group.count * tangents_; ++i) tangent[i * stride] = tolerance;
}

void HostScales::follow(Lanes& lanes) {
  bool has_roundings = false;
  has_end_rates_ = false;
  for (int lane = 0; lane < lanes.count; ++lane) {
    const std::size_t job = lanes.jobs[lane], rejections = lanes.control[lane].outcome.stats.rejected_steps;
    if (lanes.accepted[lane] != 0) follow_step(lanes, lane);
    // CVODES tells of its rejections only with the step that it accepts.
    const std::size_t fresh = rejections - std::exchange(memory.rejections[job], rejections);
    if (memory.watches[job].is_due(fresh > 0) || fresh > 1 || system_.stepping.step > 0) {
      if (!std::exchange(has_roundings, true)) {
        roundings_.resize(static_cast<std::size_t>(system_.events.first_input_row) * lanes.count);
        rounding_.run(lanes.count, {lanes.t.data(), lanes.y.data(), lanes.context.data()},
                      {roundings_.data()});
      }
      allow_for_rounding(lanes, lane);
    }
    const Scale<double>* scale = scales_of(job);
    for (const Group& group : groups_) write_tolerance(group, *scale++, &lanes.atol[lane], lanes.count);
  }
}

void HostScales::follow_step(const Lanes& lanes, int lane) {
  const std::size_t stride = lanes.count;
  const double *y0 = &lanes.y[lane], *y1 = &lanes.y_next[lane];
  const StepTimes times{lanes.control[lane].origin, lanes.t[lane], lanes.t_end[lane]};
  Scale<double>* scale = scales_of(lanes.jobs[lane]);
  for (const Group& group : groups_) {
    const std::size_t first = group.first, count = group.count;
    const double tangent =
        scale->unborn() ? largest(y1, stride, system_.rows + first * tangents_, count * tangents_) : 0;
    const double growth = scale->is_sunk() && count == 1 ? growth_of(lanes, lane, first) : 0;
    scale++->follow({largest(y0, stride, first, count), largest(y1, stride, first, count),
                     count == 1 && changes_sign(y0[first * stride], y1[first * stride]), growth, tangent},
                    times, rtol_);
  }
}

double HostScales::growth_of(const Lanes& lanes, int lane, std::size_t row) {
  const Stepping& stepping = system_.stepping;
  if (!is_implicit(stepping, lanes.control[lane])) return 0;
  // CVODES leaves no slope with the lane.
  if (stepping.is_multistep() && !std::exchange(has_end_rates_, true)) {
    end_rates_.resize(system_.rows);
    rates_.run(1, {lanes.t_end.data(), lanes.y_next.data(), lanes.context.data()}, {end_rates_.data()});
  }
  const std::size_t i = row * lanes.count + lane;
  return (lanes.t_end[lane] - lanes.t[lane]) * (stepping.is_multistep() ? end_rates_[row] : lanes.slope[i]) /
         lanes.y_next[i];
}

void HostScales::allow_for_rounding(const Lanes& lanes, int lane) {
  Scale<double>* scale = scales_of(lanes.jobs[lane]);
  const double taken = std::abs(lanes.t_next[lane] - lanes.t[lane]), next = lanes.control[lane].size;
  const double h = next > 0 ? std::min(taken, next) : taken;
  const bool damps = is_implicit(system_.stepping, lanes.control[lane]) && system_.stepping.step == 0 &&
                     may_damp(h, lanes.t[lane]);
  bool matters = false;
  for (const Group& group : groups_) {
    matters |= scale++->allow_for_rounding(largest(&roundings_[lane], lanes.count, group.first, group.count),
                                           h, largest(&lanes.y[lane], lanes.count, group.first, group.count),
                                           rtol_, damps);
  }
  memory.watches[lanes.jobs[lane]].found(matters);
}

bool HostScales::revise(std::size_t job) {
  bool again = false;
  for (Scale<double>& scale : std::span(scales_of(job), groups_.size())) again |= scale.revise();
  return again;
}

void HostScales::write_peaks(double* peaks) const {
  const std::size_t jobs = memory.watches.size();
  const Scale<double>* scale = memory.scales.data();
  for (std::size_t job = 0; job < jobs; ++job) {
    for (const Group& group : groups_) {
      for (int row = group.first; row < group.first + group.count; ++row)
        peaks[row * jobs + job] = scale->unborn() ? scale->size() : scale->peak();
      ++scale;
    }
  }
}

}  // namespace costate::detail
