// CVODES, one step at a time. It runs on a clock of its own,
//
//   t = origin + unit * tau,
//
// which starts at zero at each restart and runs forward, with a power of two near the first step as its unit.
// So the rounding of a large t does not add up, no stop is too close to start toward, and the powers of the
// step size in CVodeGetDky stay in range.
#include <cvodes/cvodes.h>
#include <sunnonlinsol/sunnonlinsol_fixedpoint.h>

#include "solvers/methods/foreign_stepper.hpp"
#include "solvers/methods/sundials/state_vector.hpp"

namespace costate::detail {
namespace {

using sundials::check;
using sundials::entries;
using sundials::Handle;
using sundials::own;

constexpr double never = 1e100;  // On CVODES' clock.
constexpr int recoverable = 1;   // From a callback, this asks for a shorter step.

class CvodesStepper final : public ForeignStepper {
 public:
  explicit CvodesStepper(const Stepping& stepping) : ForeignStepper(stepping) {
    if (!memory_) throw std::bad_alloc();
    N_VConst(0, state_.get());
    check(CVodeInit(memory(), rate, 0, state_.get()), "CVodeInit");
    CVodeSetUserData(memory(), this);
    CVodeWFtolerances(memory(), weights);
#if SUNDIALS_VERSION_MAJOR < 7
    CVodeSetErrFile(memory(), nullptr);
#endif
    CVodeSetMaxHnilWarns(memory(), -1);
    // An automatic tolerance learns the size of a state from the steps, so they must not outrun it.
    if (stepping.automatic_atol) CVodeSetEtaMaxFirstStep(memory(), 10);
    // It is the least step that ends a run of rejections.
    CVodeSetMaxErrTestFails(memory(), 200);
    CVodeSetMaxConvFails(memory(), 200);
    is_bdf() ? use_newton() : use_fixed_point();
  }

 private:
  struct FreeMemory {
    void operator()(void* memory) const { CVodeFree(&memory); }
  };

  static CvodesStepper& of(void* data) { return *static_cast<CvodesStepper*>(data); }
  void* memory() const { return memory_.get(); }
  bool is_bdf() const { return stepping_.kind == Method::bdf; }
  double time_at(double tau) const { return origin_ + unit_ * (tau + drift_); }
  double tau_at(double t) const { return (t - origin_) / unit_ - drift_; }
  /// The same less `tau_`, to all its digits.
  double ahead_of_step(double t) const { return ((t - origin_) / unit_ - tau_) - drift_; }

  void use_fixed_point() {
    iteration_ = own(SUNNonlinSol_FixedPoint(state_.get(), 0, context_.get()));
    check(CVodeSetNonlinearSolver(memory(), iteration_.get()), "CVodeSetNonlinearSolver");
  }

  /// The problem keeps the matrix. CVODES asks for factorisations only if it has one too, so it gets a shell.
  void use_newton() {
    matrix_ = own(SUNMatNewEmpty(context_.get()));
    matrix_->ops->getid = [](SUNMatrix) { return SUNMATRIX_CUSTOM; };
    solver_ = own(SUNLinSolNewEmpty(context_.get()));
    solver_->content = this;
    solver_->ops->gettype = [](SUNLinearSolver) { return SUNLINEARSOLVER_DIRECT; };
    solver_->ops->solve = solve;
    solver_->ops->free = [](SUNLinearSolver solver) {
      SUNLinSolFreeEmpty(solver);
      return 0;
    };
    check(CVodeSetLinearSolver(memory(), solver_.get(), matrix_.get()), "CVodeSetLinearSolver");
    check(CVodeSetLinSysFn(memory(), factor), "CVodeSetLinSysFn");
  }

  static int rate(double tau, N_Vector y, N_Vector dydt, void* data) {
    CvodesStepper& self = of(data);
    return self.relay_.guard([&] {
      double* out = entries(dydt).data();
      if (!self.is_bdf() && std::exchange(self.predicted_tau_, tau) != tau)
        std::ranges::copy(entries(y), self.predicted_.begin());
      if (std::exchange(self.knows_rate_, false)) {
        std::ranges::copy(self.lanes_->slope, out);
      } else {
        self.spoilt_ = !self.evaluate(self.time_at(tau), entries(y).data(), out);
      }
      for (double& entry : entries(dydt)) entry *= self.unit_;
      return self.spoilt_ ? recoverable : 0;
    });
  }

  /// Called before each step, once its size is settled.
  static int weights(N_Vector y, N_Vector out, void* data) {
    const CvodesStepper& self = of(data);
    const std::span<double> state = entries(y), weight = entries(out);
    for (int i = 0; i < std::ssize(state); ++i) weight[i] = 1 / self.tolerance(i, std::abs(state[i]));
    // The stop time has bounded this step. Left in place, it would cut the next one too.
    CVodeSetStopTime(self.memory(), never);
    return 0;
  }

  static int factor(double tau, N_Vector y, N_Vector /*dydt*/, SUNMatrix /*shell*/, sunbooleantype may_keep,
                    sunbooleantype* renewed, double gamma, void* data, N_Vector, N_Vector, N_Vector) {
    CvodesStepper& self = of(data);
    return self.relay_.guard([&] {
      // A Jacobian from far shorter steps may be much too large. It would damp each correction, and so feign
      // convergence.
      const double reach = std::abs(self.unit_ * gamma);
      *renewed = !may_keep || reach > 100 * self.jacobian_reach_;
      if (*renewed) {
        self.problem_->linearise(self.at(self.time_at(tau), entries(y).data(), nullptr));
        self.jacobian_reach_ = reach;
      }
      self.problem_->factor(0, self.unit_ * gamma, true);
      ++self.control().outcome.stats.factorisations;
      return 0;
    });
  }

  static int solve(SUNLinearSolver solver, SUNMatrix /*shell*/, N_Vector x, N_Vector b, double /*accuracy*/) {
    CvodesStepper& self = of(solver->content);
    const int flag = self.relay_.guard([&] {
      std::ranges::copy(entries(b), entries(x).begin());
      self.problem_->solve(0, entries(x).data(), 1);
      return self.is_finite(entries(x).data()) ? 0 : SUNLS_CONV_FAIL;
    });
    return flag < 0 ? SUNLS_ATIMES_FAIL_UNREC : flag;
  }

  void restart() override {
    LaneControl& own = control();
    const double ahead = own.stop - time();
    // The size of a step of high order is of no use for a start at order one.
    if (own.size == 0 || own.outcome.stats.steps > 0 ||
        refuses_first_step(std::min(own.size, std::abs(ahead))))
      choose_first_step(1);
    double first = std::max(own.size, least_step());
    if (const double longest = longest_step(); longest > 0) first = std::min(first, longest);
    first = std::min(first, std::abs(ahead));
    origin_ = time();
    unit_ = std::copysign(std::ldexp(1.0, std::ilogb(first)), ahead);
    tau_ = last_ = drift_ = predicted_tau_ = 0;
    rejected_ = 0;
    knows_rate_ = true;
    spoilt_ = false;
    std::ranges::copy(lanes_->y, entries(state_.get()).begin());
    check(CVodeReInit(memory(), 0, state_.get()), "CVodeReInit");
    CVodeSetInitStep(memory(), first == std::abs(ahead) ? aim_at(own.stop) : first / std::abs(unit_));
  }

  /// At order one CVODES compares only the rates at the two ends, which in a long step may agree by chance.
  bool refuses_first_step(double size) {
    const bool refuses = !(size * slope_change(0.382 * size) <= 1);
    control().outcome.stats.rejected_steps += refuses ? 1 : 0;
    return refuses;
  }

  double longest_step() const {
    double longest = std::fmin(stepping_.max_step, std::abs(control().horizon - time()));
    if (const double own = std::abs(problem_->longest_step(lanes_->jobs[0], time())); own > 0)
      longest = std::min(longest, own);
    return std::isfinite(longest) ? std::max(longest, least_step()) : 0;
  }

  /// CVODES ends a few roundings short of a stop time, and so is told one that is as much later.
  double aim_at(double t) const { return tau_at(t) * (1 + 16 * epsilon); }
  /// CVODES takes a stop time that is nearer than this for reached.
  double blur() const { return 128 * epsilon * (tau_ + last_); }
  /// The shortest step that both clocks can tell.
  double grain() const { return std::max(least_step() / std::abs(unit_), 4 * epsilon * tau_); }
  /// Steps have grown short on the way toward t = 0, where t has digits that CVODES' clock lacks.
  bool is_coarse() const { return last_ < 1e-6 * tau_ && 16 * std::abs(time()) < tau_ * std::abs(unit_); }
  /// The last polynomial holds this near to its end, and a step so short would spoil those after it.
  bool reaches(double t) const {
    return last_ > 0 && tau_at(t) - tau_ <= std::clamp(grain() / 2, 1e-6 * last_, last_);
  }

  void step() override {
    Lanes& lanes = *lanes_;
    const double stop = control().stop;
    if (!reaches(stop)) {
      starts_over_ = aim_at(stop) - tau_ <= blur() || is_coarse();
      if (starts_over_ || !advance(stop)) return;
      starts_over_ = !is_bdf() && has_met_jump();
      control().outcome.stats.rejected_steps += starts_over_ ? 1 : 0;
      if (starts_over_) return;
    }
    if (reaches(stop) || last_ >= grain() / 2) {
      lanes.t_next[0] = reaches(stop) ? stop : time_at(tau_);
      hand_over(needs_interpolant());
    } else {
      join_short_steps();
    }
    if (control().done) return;
    if (!is_finite(lanes.y_next.data())) return lanes.fail(0, Status::not_finite);
    lanes.accepted[0] = 1;
    ++control().outcome.stats.steps;
    // A stretch of one step leaves no history worth keeping, and may be far shorter than the next.
    starts_over_ = lanes.t_next[0] == stop && time() == origin_;
  }

  /// Where the rate jumps, as a derivative's does at a kink, Adams' steps shrink until they are so much
  /// shorter than their history that the error estimate ignores the jump. That would leave half the digits.
  /// What shows it is a correction far larger than a smooth solution ever needs.
  bool has_met_jump() {
    const std::span<double> corrected = entries(state_.get());
    for (int i = 0; i < std::ssize(corrected); ++i) predicted_[i] -= corrected[i];
    return time() != origin_ && norm(predicted_) > 100;
  }

  /// A start at order one and a large t may need steps that t cannot tell apart. They are handed over as one,
  /// provided that the cubic through its ends comes near its middle.
  void join_short_steps() {
    Lanes& lanes = *lanes_;
    const double t_next = lanes.t_next[0] = step_end(time(), least_step(), control().stop),
                 h = t_next - time();
    const double middle = (tau_at(time()) + tau_at(t_next)) / 2;
    std::size_t& steps = control().outcome.stats.steps;
    for (; tau_ < middle; ++steps) {
      if (!advance(t_next)) return;
    }
    const Rows<double> p = make_terms(4);
    check(CVodeGetDky(memory(), middle, 0, derivative_.get()), "CVodeGetDky");
    std::ranges::copy(entries(derivative_.get()), p[3]);
    for (; !reaches(t_next); ++steps) {
      if (!advance(t_next)) return;
    }
    hand_over(false);
    evaluate(time(), lanes.y.data(), p[1]);
    evaluate(t_next, lanes.y_next.data(), p[2]);
    for (int i = 0; i < rows_; ++i) {
      p[0][i] = lanes.y_next[i] - lanes.y[i];
      p[1][i] = h * p[1][i] - p[0][i];
      p[2][i] = p[0][i] - h * p[2][i] - p[1][i];
      const double miss = p[3][i] - lanes.y[i] - (p[0][i] / 2 + p[1][i] / 4 + p[2][i] / 8);
      p[3][i] = 16 * miss;
      // The miss includes the errors of all these steps, and the quartic is far better than the cubic.
      if (!(std::abs(miss) <= 100 * tolerance(i, std::max(std::abs(lanes.y[i]), std::abs(lanes.y_next[i])))))
        return lanes.fail(0, Status::step_too_small);
    }
  }

  /// One accepted step toward `limit`, after as many rejected ones as it takes. Or it fails the lane.
  bool advance(double limit) {
    const double longest = longest_step() / std::abs(unit_);
    double bound = aim_at(limit);
    if (longest > 0) bound = std::min(bound, tau_ + std::max(longest, 2 * blur()));
    CVodeSetStopTime(memory(), bound);
    CVodeSetMinStep(memory(), std::min({std::max(1e-4 * grain(), 4 * blur()), grain(), bound - tau_}));
    const double before = tau_;
    const int flag = CVode(memory(), never, state_.get(), &tau_, CV_ONE_STEP);
    relay_.rethrow();

    long inaccurate = 0, unsolved = 0;
    CVodeGetNumErrTestFails(memory(), &inaccurate);
    CVodeGetNumStepSolveFails(memory(), &unsolved);
    const long earlier = std::exchange(rejected_, inaccurate + unsolved);
    control().outcome.stats.rejected_steps += rejected_ - earlier;
    double next = 0;
    CVodeGetCurrentStep(memory(), &next);
    CVodeGetLastStep(memory(), &last_);
    control().size = next * std::abs(unit_);
    if (tau_ != before) drift_ += last_ - (tau_ - before);
    if (flag >= 0) return true;
    lanes_->fail(0, status_of(flag));
    control().outcome.step = control().size;
    return false;
  }

  Status status_of(int flag) const {
    if (spoilt_) return Status::not_finite;
    // The fixed-point iteration converges for any step that is short enough.
    if (flag == CV_CONV_FAILURE) return is_bdf() ? Status::no_convergence : Status::step_too_small;
    if (flag != CV_ERR_FAILURE && flag != CV_TOO_MUCH_ACC) check(flag, "CVode");
    return Status::step_too_small;
  }

  /// Gives the lane the state at t_next, which is a little off the end of CVODES' own step.
  void hand_over(bool interpolates) {
    const double from = ahead_of_step(time()), to = ahead_of_step(lanes_->t_next[0]);
    int order = 0;
    CVodeGetLastOrder(memory(), &order);
    const Rows<double> terms = interpolates ? make_terms(order) : Rows<double>{};
    AlignedDoubles& y_next = lanes_->y_next;
    std::ranges::copy(entries(state_.get()), y_next.begin());
    const double* derivative = entries(derivative_.get()).data();
    double factor = 1, power = 1;  // last^k / k!, and (to / last)^k
    for (int k = 1; k <= order; ++k) {
      factor *= last_ / k;
      power *= to / last_;
      const bool shifts = std::abs(power) > epsilon;
      if (!shifts && !interpolates) break;
      check(CVodeGetDky(memory(), tau_, k, derivative_.get()), "CVodeGetDky");
      for (int i = 0; shifts && i < std::ssize(y_next); ++i) y_next[i] += power * factor * derivative[i];
      for (int i = 0; interpolates && i < std::ssize(y_next); ++i) terms[k - 1][i] = factor * derivative[i];
    }
    if (interpolates) nest_terms(from / last_, to / last_);
  }

  Handle<SUNContext> context_ = sundials::make_context();
  Handle<N_Vector> state_ = sundials::make_state_vector(rows_, context_.get());
  Handle<N_Vector> derivative_ = own(N_VClone(state_.get()));
  Handle<SUNMatrix> matrix_;
  Handle<SUNLinearSolver> solver_;
  Handle<SUNNonlinearSolver> iteration_;
  std::unique_ptr<void, FreeMemory> memory_{CVodeCreate(is_bdf() ? CV_BDF : CV_ADAMS, context_.get())};
  sundials::Relay relay_;

  std::vector<double> predicted_ =
      std::vector<double>(rows_);  ///< The first state that a trial of Adams evaluated.
  double predicted_tau_ = 0;
  double jacobian_reach_ = 0;  ///< The step times gamma, when the Jacobian was taken.
  double origin_ = 0, unit_ = 1;
  double tau_ = 0, last_ = 0;  ///< Where CVODES is, and its step to there.
  /// What rounding has kept from `tau_` of the steps that the state has taken. An adjoint must see the same
  /// steps.
  double drift_ = 0;
  long rejected_ = 0;        ///< Since the restart.
  bool spoilt_ = false;      ///< The last rate was not finite.
  bool knows_rate_ = false;  ///< CVODES has yet to ask for the rate at the origin.
};

}  // namespace

std::unique_ptr<Stepper> cvodes_stepper(const Stepping& stepping) {
  return std::make_unique<CvodesStepper>(stepping);
}

}  // namespace costate::detail
