#pragma once

#include "solvers/methods/stepper.hpp"

namespace costate::detail {

/// Takes all lanes through the stages of a tableau together, so the right-hand side sees one matrix.
class RungeKuttaStepper : public Stepper {
 public:
  RungeKuttaStepper(const Stepping& stepping, const Tableau& method);
  RungeKuttaStepper(const RungeKuttaStepper&) = delete;
  RungeKuttaStepper& operator=(const RungeKuttaStepper&) = delete;

  const Tableau* tableau() const final { return &method_; }
  void attempt(Problem& problem, Lanes& lanes) final;

 protected:
  /// Fills the stages after the first, and the step's result.
  virtual void take_stages();
  /// Why the lane's step has no finite error.
  virtual Status fault(int /*lane*/) const { return Status::not_finite; }

  Rows<double> stages() { return {k_.data(), skewed(h_.size())}; }
  /// Sets the times of a stage, and the part of its state that the earlier stages give.
  void begin_stage(int stage, double* state);
  Stage at(int stage, const double* state, double* slope) const;
  /// The worst of each lane's entries in rows `first` to `last`, in `out`.
  void worst_of(const double* matrix, int first, int last, double* out) const;

  const Stepping& stepping_;
  const Tableau& method_;
  const int rows_, state_rows_;
  Problem* problem_ = nullptr;
  Lanes* lanes_ = nullptr;
  std::vector<double> stage_t_, error_, probe_error_;  // One for each lane.
  std::vector<double> h_, work_, spare_;               // Matrices.

 private:
  Rows<double> terms() { return {terms_.data(), skewed(h_.size())}; }

  void resize();
  void restart();
  void choose_first_steps();
  void plan_steps();
  void find_times(int stage, double* times) const;
  /// Does what needs nothing of the stage under way, while a GPU works on that.
  void work_ahead();
  void ask_for_interpolants();
  void measure_errors();
  void build_interpolant();
  void look_for_features();
  void judge(int lane);

  const float stiffness_limit_;
  const std::function<void()> meanwhile_ = [this] { work_ahead(); };
  int under_way_ = 0;
  int prepared_ = 0;  // The stage whose times are in next_stage_t_, and whose earlier terms are in spare_.
  bool asked_ = false;
  std::vector<char> wants_;
  std::vector<double> k_, terms_, next_stage_t_, shares_;
  std::vector<double> earliest_,
      latest_;  // Each lane's StepControl::interior, where a loop can vectorise over it.
};

std::unique_ptr<Stepper> implicit_stepper(const Stepping& stepping, const Tableau& method);

}  // namespace costate::detail
