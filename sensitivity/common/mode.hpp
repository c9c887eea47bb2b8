// The interface of the three sensitivity modes: forward sensitivities, the interpolating adjoint and the
// discrete adjoint. Each pulls the cotangents of a run's outputs back to its parameters and initial states.
#pragma once

#include "solvers/drivers/prepared_model.hpp"

namespace costate::detail {

class Mode {
 public:
  virtual ~Mode() = default;

  /// Solves the prepared model's run, and keeps what `backward` needs.
  virtual void forward() = 0;

  /// `cotangents` is laid out like Run::outputs. Leaves out members that have failed.
  /// Adds to the workspace's gradient, adds the cotangent of the
  /// initial states to `costate`, and notes in `outcomes` its work and the members that it fails on.
  virtual void backward(const double* cotangents, std::vector<Outcome>& outcomes, double* costate) = 0;

  /// Whether `backward` goes on through System::initial, so that `costate` is the cotangent of Run::given.
  virtual bool includes_initial() const { return false; }
  virtual bool has_probe() const { return false; }
};

std::unique_ptr<Mode> forward_mode(PreparedModel& prepared);
std::unique_ptr<Mode> interpolating_adjoint(PreparedModel& prepared);
std::unique_ptr<Mode> discrete_adjoint(PreparedModel& prepared);

/// Adds the outcome of a derivative pass to a member's.
inline void merge(Outcome& member, const Outcome& part, Pass pass) {
  member.derivative_stats += part.stats;
  if (part.ok() || !member.ok()) return;
  member.status = part.status;
  member.pass = pass;
  member.time = part.time;
  member.step = part.step;
}

}  // namespace costate::detail
