// The BDF and Adams methods of CVODES.
#include <cvodes/cvodes.h>
#include <sunnonlinsol/sunnonlinsol_fixedpoint.h>

#include "solvers/methods/sundials/multistep_stepper.hpp"

namespace costate::detail {
namespace {

using sundials::check;
using sundials::entries;

class CvodesStepper final : public MultistepStepper {
 public:
  explicit CvodesStepper(const Stepping& stepping) : MultistepStepper(stepping) {
    if (!memory_) throw std::bad_alloc();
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

  void use_fixed_point() {
    iteration_ = sundials::own(SUNNonlinSol_FixedPoint(state_.get(), 0, context_.get()));
    check(CVodeSetNonlinearSolver(memory(), iteration_.get()), "CVodeSetNonlinearSolver");
  }

  void use_newton() {
    make_linear_solver();
    check(CVodeSetLinearSolver(memory(), solver_.get(), matrix_.get()), "CVodeSetLinearSolver");
    check(CVodeSetLinSysFn(memory(), set_up), "CVodeSetLinSysFn");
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
    self.write_weights(y, out);
    // The stop time has bounded this step. Left in place, it would cut the next one too.
    CVodeSetStopTime(self.memory(), never);
    return 0;
  }

  static int set_up(double tau, N_Vector y, N_Vector /*dydt*/, SUNMatrix /*shell*/, sunbooleantype may_keep,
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
      self.factor(gamma, 1);
      return 0;
    });
  }

  void begin(double first_step) override {
    predicted_tau_ = 0;
    knows_rate_ = true;
    check(CVodeReInit(memory(), 0, state_.get()), "CVodeReInit");
    CVodeSetInitStep(memory(), first_step);
  }

  Progress take_step(double stop, double least_step) override {
    CVodeSetStopTime(memory(), stop);
    CVodeSetMinStep(memory(), least_step);
    Progress made;
    const int flag = CVode(memory(), never, state_.get(), &made.tau, CV_ONE_STEP);
    relay_.rethrow();
    long inaccurate = 0, unsolved = 0;
    CVodeGetNumErrTestFails(memory(), &inaccurate);
    CVodeGetNumStepSolveFails(memory(), &unsolved);
    made.rejected = inaccurate + unsolved;
    CVodeGetCurrentStep(memory(), &made.next);
    CVodeGetLastStep(memory(), &made.last);
    CVodeGetLastOrder(memory(), &made.order);
    if (flag < 0) made.status = status_of(flag);
    return made;
  }

  void find_derivative(double tau, int order, N_Vector out) override {
    check(CVodeGetDky(memory(), tau, order, out), "CVodeGetDky");
  }

  /// Where the rate jumps, as a derivative's does at a kink, Adams' steps shrink until they are so much
  /// shorter than their history that the error estimate ignores the jump. That would leave half the digits.
  /// What shows it is a correction far larger than a smooth solution ever needs.
  bool has_met_jump() override {
    if (is_bdf()) return false;
    const std::span<double> corrected = entries(state_.get());
    for (int i = 0; i < std::ssize(corrected); ++i) predicted_[i] -= corrected[i];
    return time() != origin_ && norm(predicted_) > 100;
  }

  Status status_of(int flag) const {
    if (spoilt_) return Status::not_finite;
    // The fixed-point iteration converges for any step that is short enough.
    if (flag == CV_CONV_FAILURE) return is_bdf() ? Status::no_convergence : Status::step_too_small;
    if (flag != CV_ERR_FAILURE && flag != CV_TOO_MUCH_ACC) check(flag, "CVode");
    return Status::step_too_small;
  }

  sundials::Handle<SUNNonlinearSolver> iteration_;
  std::unique_ptr<void, FreeMemory> memory_{CVodeCreate(is_bdf() ? CV_BDF : CV_ADAMS, context_.get())};
  std::vector<double> predicted_ =
      std::vector<double>(rows_);  ///< The first state that a trial of Adams evaluated.
  double predicted_tau_ = 0;
  double jacobian_reach_ = 0;  ///< The step times gamma, when the Jacobian was taken.
  bool knows_rate_ = false;    ///< CVODES has yet to ask for the rate at the origin.
};

}  // namespace

std::unique_ptr<Stepper> cvodes_stepper(const Stepping& stepping) {
  return std::make_unique<CvodesStepper>(stepping);
}

}  // namespace costate::detail
