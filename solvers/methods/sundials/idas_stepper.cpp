// The BDF method of IDAS, for the residual I y' - f, where I has a zero in the row of each constraint. The
// system gives it a consistent state and slope at each restart.
#include <idas/idas.h>

#include "solvers/methods/sundials/multistep_stepper.hpp"

namespace costate::detail {
namespace {

using sundials::check;
using sundials::entries;

class IdasStepper final : public MultistepStepper {
 public:
  explicit IdasStepper(const Stepping& stepping) : MultistepStepper(stepping) {
    if (!memory_) throw std::bad_alloc();
    check(IDAInit(memory(), residual, 0, state_.get(), state_.get()), "IDAInit");
    IDASetUserData(memory(), this);
    IDAWFtolerances(memory(), weights);
#if SUNDIALS_VERSION_MAJOR < 7
    IDASetErrFile(memory(), nullptr);
#endif
    // It is the least step that ends a run of rejections.
    IDASetMaxErrTestFails(memory(), 200);
    IDASetMaxConvFails(memory(), 200);
    // IDAS only ever doubles a step. Constraints need that caution, and other models grow as under CVODES.
    if (stepping.algebraic_rows.empty()) {
      IDASetEtaFixedStepBounds(memory(), 1, 1.5);
      IDASetEtaMax(memory(), 10);
    }
    make_linear_solver();
    matrix_->ops->zero = [](SUNMatrix) { return 0; };
    check(IDASetLinearSolver(memory(), solver_.get(), matrix_.get()), "IDASetLinearSolver");
    check(IDASetJacFn(memory(), set_up), "IDASetJacFn");
    // Tangents lag a round or two behind the states.
    check(IDASetMaxNonlinIters(memory(), 6), "IDASetMaxNonlinIters");
  }

 private:
  struct FreeMemory {
    void operator()(void* memory) const { IDAFree(&memory); }
  };

  static IdasStepper& of(void* data) { return *static_cast<IdasStepper*>(data); }
  void* memory() const { return memory_.get(); }

  /// IDAS would try the least step again and again, as often as it may reject any.
  bool is_stuck() {
    double step = 0;
    IDAGetCurrentStep(memory(), &step);
    return step <= least_step_ && ++calls_at_least_step_ > 20;
  }

  static int residual(double tau, N_Vector y, N_Vector slope, N_Vector result, void* data) {
    IdasStepper& self = of(data);
    return self.relay_.guard([&] {
      if (self.is_stuck()) return -1;
      const std::span<double> out = entries(result), rates = entries(slope);
      ++self.control().outcome.stats.rhs_evals;
      self.problem_->evaluate_residual(self.at(self.time_at(tau), entries(y).data(), out.data()));
      self.spoilt_ = !self.is_finite(out.data());
      for (std::size_t i = 0; i < out.size(); ++i)
        out[i] = (self.lanes_->is_algebraic[i] != 0 ? 0 : rates[i]) - self.unit_ * out[i];
      return self.spoilt_ ? recoverable : 0;
    });
  }

  /// Called before each step, once its size is settled.
  static int weights(N_Vector y, N_Vector out, void* data) {
    const IdasStepper& self = of(data);
    self.write_weights(y, out);
    // The stop time has bounded this step. Left in place, it would cut the next one too.
    IDASetStopTime(self.memory(), never);
    return 0;
  }

  /// Its matrix is `rate` times ours.
  static int set_up(double tau, double rate, N_Vector y, N_Vector /*slope*/, N_Vector /*residual*/,
                    SUNMatrix /*shell*/, void* data, N_Vector, N_Vector, N_Vector) {
    IdasStepper& self = of(data);
    return self.relay_.guard([&] {
      self.problem_->linearise(self.at(self.time_at(tau), entries(y).data(), nullptr));
      self.factor(1 / rate, 1 / rate);
      return 0;
    });
  }

  void begin(double first_step) override {
    std::ranges::transform(lanes_->slope, entries(derivative_.get()).begin(),
                           [&](double rate) { return unit_ * rate; });
    check(IDAReInit(memory(), 0, state_.get(), derivative_.get()), "IDAReInit");
    IDASetInitStep(memory(), first_step);
  }

  Progress take_step(double stop, double least_step) override {
    IDASetStopTime(memory(), stop);
    least_step_ = least_step / 4;  // Its error test is stricter than that of CVODES where a rate jumps.
    IDASetMinStep(memory(), least_step_);
    calls_at_least_step_ = 0;
    Progress made;
    const int flag = IDASolve(memory(), never, &made.tau, state_.get(), derivative_.get(), IDA_ONE_STEP);
    relay_.rethrow();
    long inaccurate = 0, unsolved = 0;
    IDAGetNumErrTestFails(memory(), &inaccurate);
    IDAGetNumStepSolveFails(memory(), &unsolved);
    made.rejected = inaccurate + unsolved;
    IDAGetCurrentStep(memory(), &made.next);
    IDAGetLastStep(memory(), &made.last);
    IDAGetLastOrder(memory(), &made.order);
    if (flag < 0) made.status = status_of(flag);
    return made;
  }

  void find_derivative(double tau, int order, N_Vector out) override {
    check(IDAGetDky(memory(), tau, order, out), "IDAGetDky");
  }

  Status status_of(int flag) const {
    if (spoilt_) return Status::not_finite;
    if (flag == IDA_CONV_FAIL || flag == IDA_LSOLVE_FAIL) return Status::no_convergence;
    if (flag != IDA_ERR_FAIL && flag != IDA_TOO_MUCH_ACC && flag != IDA_RES_FAIL) check(flag, "IDASolve");
    return Status::step_too_small;
  }

  double least_step_ = 0;
  int calls_at_least_step_ = 0;
  std::unique_ptr<void, FreeMemory> memory_{IDACreate(context_.get())};
};

}  // namespace

std::unique_ptr<Stepper> idas_stepper(const Stepping& stepping) {
  return std::make_unique<IdasStepper>(stepping);
}

}  // namespace costate::detail
