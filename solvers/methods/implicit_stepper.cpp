// An implicit stage solves k = f(base + h gamma k) by Newton's iteration,
//
//   k += M^-1 (f(base + h gamma k) - k),   M = I - h gamma J,
//
// with one J and one factorisation for each lane's step. The slope that is kept is k, not f: a stiff f would
// magnify what the iteration has left.
#include <algorithm>

#include "solvers/methods/runge_kutta_stepper.hpp"

namespace costate::detail {
namespace {

class ImplicitStepper final : public RungeKuttaStepper {
 public:
  using RungeKuttaStepper::RungeKuttaStepper;

 private:
  void take_stages() override {
    Lanes& lanes = *lanes_;
    iterations_.assign(lanes.count, {});
    of_states_.resize(lanes.count);
    base_.resize(h_.size());
    for (int lane = 0; lane < lanes.count; ++lane) stage_t_[lane] = lanes.control[lane].inside(lanes.t[lane]);
    problem_->linearise(at(0, lanes.y.data(), nullptr));
    for (int lane = 0; lane < lanes.count; ++lane) {
      problem_->factor(lane, h_[lane] * method_.diagonal);
      ++lanes.control[lane].outcome.stats.factorisations;
    }
    for (int s = 1; s <= method_.last; ++s) {
      double* k = stages()[s];
      begin_stage(s, base_.data());
      weigh<double>(method_.guess[s], s, lanes.entries(), stages(), k);
      for (Iteration& own : iterations_) own.open = own.fault == Status::ok;
      update_states(k);
      for (int round = 0; std::ranges::any_of(iterations_, &Iteration::open); ++round) iterate(k, round);
      problem_->solved(at(s, lanes.y_next.data(), k));
    }
    for (int lane = 0; lane < lanes.count; ++lane) {
      if (iterations_[lane].fault != Status::ok) lanes.y_next[lane] = NAN;
    }
  }

  Status fault(int lane) const override {
    return iterations_[lane].fault == Status::ok ? Status::not_finite : iterations_[lane].fault;
  }

  void update_states(const double* k) {
    double* y = lanes_->y_next.data();
    for (std::size_t i = 0; i < h_.size(); ++i) y[i] = base_[i] + method_.diagonal * h_[i] * k[i];
  }

  void iterate(double* k, int round) {
    Lanes& lanes = *lanes_;
    const int n = lanes.entries();
    const double* y = lanes.y_next.data();
    problem_->evaluate(at(Stage::trial, y, work_.data()));
    for (int i = 0; i < n; ++i) work_[i] -= k[i];
    for (int lane = 0; lane < lanes.count; ++lane) {
      if (iterations_[lane].open) problem_->solve(lane, &work_[lane], lanes.count);
      for (int i = lane; !iterations_[lane].open && i < n; i += lanes.count) work_[i] = 0;
    }
    for (int i = 0; i < n; ++i) k[i] += work_[i];
    update_states(k);
    for (int i = 0; i < n; ++i) {
      const double size = std::max(std::abs(y[i]), std::abs(lanes.y[i]));
      spare_[i] = std::abs(method_.diagonal * h_[i] * work_[i]) /
                  iteration_tolerance(lanes.atol[i] + stepping_.rtol * size, size);
    }
    worst_of(spare_.data(), 0, stepping_.model_rows, of_states_.data());
    worst_of(spare_.data(), stepping_.model_rows, state_rows_, error_.data());
    worst_of(spare_.data(), state_rows_, rows_, probe_error_.data());
    for (int lane = 0; lane < lanes.count; ++lane) {
      if (iterations_[lane].open) judge_iteration(lane, round);
    }
  }

  void judge_iteration(int lane, int round) {
    Iteration& own = iterations_[lane];
    Outcome& outcome = lanes_->control[lane].outcome;
    ++outcome.stats.rhs_evals;
    const double probe = probe_iteration_weight * probe_error_[lane];
    double change = worse(of_states_[lane], error_[lane]);
    if (!outcome.probe_dropped && std::isfinite(probe)) change = worse(change, probe);
    const Convergence::Verdict verdict = own.convergence.judge(
        static_cast<float>(change), static_cast<float>(of_states_[lane]), round, stepping_.step > 0);
    own.open = verdict == Convergence::goes_on;
    if (verdict == Convergence::diverged)
      own.fault = std::isfinite(change) ? Status::no_convergence : Status::not_finite;
  }

  struct Iteration {
    Convergence convergence;
    bool open = false;
    Status fault = Status::ok;
  };

  std::vector<Iteration> iterations_;
  std::vector<double> base_, of_states_;
};

}  // namespace

std::unique_ptr<Stepper> implicit_stepper(const Stepping& stepping, const Tableau& method) {
  return std::make_unique<ImplicitStepper>(stepping, method);
}

}  // namespace costate::detail
