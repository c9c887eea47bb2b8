#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "tests/support/agree.hpp"
#include "tests/support/targets.hpp"

namespace costate::test {

/// The choices that must not change an answer.
struct Setting {
  Method method;
  Sensitivity sensitivity;
  Target target;
  Backend backend;          ///< A kernel runs as an ensemble on the target.
  bool compiles = false;    ///< Options::compile, outside an ensemble.
  bool has_states = false;  ///< Options::states names the target.
};

/// Stands for all their combinations that exist: CVODES and Odeint have no discrete adjoint and no kernel.
/// On the CPU, a method of each kind also runs compiled. On a GPU, three also run with the states there.
struct Settings {
  std::vector<Method> methods{Method::tsit5,           Method::dopri5,
                              Method::dop853,          Method::rk4,
                              Method::esdirk,          Method::bdf,
                              Method::adams,           Method::idas,
                              Method::odeint_dopri5,   Method::odeint_bulirsch_stoer,
                              Method::odeint_cash_karp};
  std::vector<Sensitivity> sensitivities{Sensitivity::forward, Sensitivity::interpolating,
                                         Sensitivity::discrete};
  std::vector<Target> targets{Target::cpu, Target::simulated, Target::cuda};
  Backend backend = Backend::interpreter;

  /// Only the methods that choose their own steps.
  Settings adaptive() const;
  /// Only costate's own methods, which can take fixed steps.
  Settings tableaus() const;
  Settings only(Method method) const { return {{method}, sensitivities, targets, backend}; }
  Settings only(Sensitivity sensitivity) const { return {methods, {sensitivity}, targets, backend}; }
  Settings only(Target target) const { return {methods, sensitivities, {target}, backend}; }
  Settings without(Target target) const;
  testing::internal::ParamGenerator<Setting> all() const;
};

/// Ensembles in the modes that a kernel has. Each new model costs a compilation, hence one method by default.
Settings kernels(std::vector<Method> methods = {Method::tsit5});

/// Runs once for each Setting, with an empty model and options that give more than six digits.
class EachSetting : public OnTarget, public testing::WithParamInterface<Setting> {
 public:
  static std::string label(const testing::TestParamInfo<Setting>& info);

 protected:
  void SetUp() override;

  /// Gives a state its derivative, by way of the target's device.
  void rate(const Expr& state, const Expr& value);
  /// Declares and returns u with u' = -k u and u(0) = 2, where k = 0.5. So u(1) = 2a and u(2) = 2b.
  Expr decay();
  /// At the declared parameters.
  Evaluation evaluate(const Batch& batch, const Loss& loss) const;
  Evaluation evaluate(const Batch& batch, const Expr& observed) const {
    return evaluate(batch, Loss{observed});
  }
  /// The states from the solve that a pullback starts with, which is not the same in each mode.
  Solution record(const Batch& batch) const;
  /// Passes a result on, expecting that it came from the setting's back end and device.
  template <class Kind>
  Kind checked(Kind result) const {
    expect_setting(result);
    return result;
  }
  void expect_setting(const Result& result) const;
  /// The size of a long solve. Where each stage is a round trip to a GPU, more steps only repeat its kernels.
  template <class Size>
  Size sized(Size full, Size with_round_trips) const {
    return device().is_cpu() || GetParam().backend == Backend::kernel ? full : with_round_trips;
  }
  /// These take more steps, and their error is some ten tolerances where that of the others is below one.
  bool is_multistep() const {
    return options.method == Method::bdf || options.method == Method::adams || options.method == Method::idas;
  }

  const double a = std::exp(-0.5), b = std::exp(-1.0);
  Model model;
  Expr t = model.time(), k;
  Options options{.rtol = 1e-9, .atol = 1e-11, .by_initial = true, .compile = false};
};

}  // namespace costate::test
