// Takes one job at a time through an instant on the host: its outputs there, and the jumps of its state and
// its tangents.
#pragma once

#include "solvers/drivers/host/events.hpp"
#include "solvers/events/jump_log.hpp"
#include "solvers/output/trajectory.hpp"

namespace costate::detail {

class Instants {
 public:
  /// The state has `width` entries with its tangents, which need `jump`; see ForwardPass::Equations.
  Instants(PreparedModel& prepared, Signature jump, int width, int context_rows);
  Instants(const Instants&) = delete;
  Instants& operator=(const Instants&) = delete;

  /// The events must attend to the job, and `state` and `context` be its own. `take(after_jumps)` takes
  /// output `next` of the line from the state, and must advance `next`. True if the state has jumped.
  template <class Take>
  bool go_through(int job, const Arrival& arrival, LaneControl& control, const Timeline& line,
                  const int& next, const Take& take) {
    const Outcome& outcome = control.outcome;
    const auto take_outputs = [&](bool only_before) {
      while (next < line.count && (outcome.stopped || line.time(next) == arrival.t) &&
             (!only_before || line.precedes_events(next)))
        take(!only_before);
      return next < line.count;
    };
    const auto go_on = [&](Phase phase) {
      return go_through_instant(phase, arrival, control, events, state.data(), take_outputs);
    };
    job_ = job;
    t_ = arrival.t;
    events.is_explicit = is_explicit_ && !outcome.stiff;
    const std::size_t earlier_events = outcome.stats.events;
    for (Phase phase = Phase::arriving; phase != Phase::leaving;) phase = go_on(phase);

    // No step will look at a state that ends where it starts.
    const bool ends = t_ == control.end || outcome.stopped;
    if (!arrival.has_stepped && ends && outcome.ok() && !all_finite(state, events.rows))
      control.fail(Status::not_finite, t_, 0);
    if (outcome.ok()) go_on(Phase::leaving);
    return outcome.stats.events > earlier_events;
  }

  HostEvents events;
  std::vector<double> state, context;
  // These get the jumps, unless they are null.
  JumpLog* log = nullptr;
  Trajectory* trajectory = nullptr;

 private:
  void record_jump(std::span<const double> y, std::span<const double> inputs);

  const bool is_explicit_;
  Program jump_;
  int job_ = 0;
  double t_ = 0;
  std::vector<double> before_jump_, after_jump_;
};

}  // namespace costate::detail
