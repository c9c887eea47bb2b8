// The event logic of event_driver.hpp is a template over an environment, which supplies the equations and the
// memory. This is that environment for solves on the host. It serves one job at a time.
#pragma once

#include "solvers/events/event_driver.hpp"
#include "solvers/events/event_schedule.hpp"
#include "solvers/methods/stepper.hpp"
#include "src/backend/program.hpp"
#include "src/system/system.hpp"

namespace costate::detail {

struct PreparedModel;

class HostEvents {
 public:
  using T = double;

  /// What lasts from step to step, for all jobs.
  struct Memory {
    std::vector<History> histories;
    std::vector<Watch<double>> watches;
    std::vector<const double*> due;  ///< The next entry of each job's event schedule.
  };

  explicit HostEvents(PreparedModel& prepared);

  void reset(const EventSchedule& schedule, std::size_t first_member, std::span<const int> members,
             std::size_t jobs);
  /// The time of the job's next timed jump, or NaN.
  double next_due(int job) const { return memory.due[job][cue_time]; }
  /// That or the next breakpoint after t, whichever is first; at most the end.
  double next_stop(int job, double t, const Timeline& line) const;
  /// Turns to a job. Its tolerances are read only at an instant.
  void attend(int job, int direction, Rows<const double> context, Rows<const double> atol);
  void attend(const Lanes& lanes, int lane, int direction) {
    const std::size_t stride = lanes.count;
    attend(lanes.jobs[lane], direction, {lanes.context.data() + lane, stride},
           {lanes.atol.data() + lane, stride});
  }
  const std::vector<int>& guarded_rows() const { return guarded_rows_; }

  // The environment.
  void each_guarded_row(const auto& visit) const { std::ranges::for_each(guarded_rows_, visit); }
  const double* due() const { return equations_.any() ? memory.due[job_] : never_due.data(); }
  void pass_due() { memory.due[job_] += cue_size; }
  int direction(int guard) const { return equations_.directions[guard]; }
  void rhs(double t, const double* y, double* out) { rhs_.run(1, {&t, y, context_.data()}, {out}); }
  void values(double t, const double* y, double* out) { guards_.run(1, {&t, y, context_.data()}, {out}); }
  void slopes(double t, const double* y, const double* rates, double* out) {
    slopes_.run(1, {&t, y, context_.data(), rates}, {out});
  }
  void noises(double t, const double* y, double* out);
  bool act(double t, const double* cue, double* y);
  void jumped(double /*t*/, const double* /*cue*/, const double* /*y*/) { on_jump(previous_, inputs_); }

  const int guards, switches, first_stop, rows, live, cue_size;
  const bool timed, curved;
  bool differentiates = false, is_explicit = false;
  int forward = 1;
  Watch<double>* watch = nullptr;
  History* history = nullptr;
  Rows<double> samples;
  double *rate, *defect, *before, *after, *previous, *inputs;

  Memory memory;
  /// Gets the state before a jump, and EventEquations::jump_inputs.
  std::function<void(std::span<const double> y, std::span<const double> inputs)> on_jump;

  bool lacks_steady_state = false;  ///< That is why the latest `act` has failed.

 private:
  static constexpr std::array<double, cue_data> never_due{0, NAN};

  const EventEquations& equations_;
  const Stepping& stepping_;
  Program rhs_, guards_, slopes_, noises_, act_;
  int job_ = 0;
  std::vector<int> guarded_rows_;  // Those that the guards read.
  Rows<const double> atol_column_;
  std::vector<double> context_, previous_, inputs_, scratch_;
};

}  // namespace costate::detail
