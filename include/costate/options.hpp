// How a model is solved and differentiated: the method, the tolerances, the sensitivity mode and the
// hardware. Options is a plain struct, and every field has a default.
#pragma once

#include <costate/device.hpp>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace costate {

/// Those of SUNDIALS and Odeint take members one at a time, and have no discrete adjoint. New methods are
/// added at the end.
enum class Method {
  automatic,              ///< tsit5, or dop853 where that suits; and esdirk for stiffness or constraints.
  tsit5,                  ///< Tsitouras 5(4).
  dopri5,                 ///< Dormand-Prince 5(4).
  dop853,                 ///< Dormand-Prince 8(5, 3), for tolerances below about 1e-8.
  rk4,                    ///< The classical method. It needs a `fixed_step`.
  esdirk,                 ///< An L-stable implicit Runge-Kutta method, for stiff models.
  bdf,                    ///< CVODES, for large stiff models.
  adams,                  ///< CVODES, for smooth models with a costly right-hand side.
  odeint_dopri5,          ///< Boost.Odeint's Dormand-Prince 5(4).
  odeint_bulirsch_stoer,  ///< Boost.Odeint's extrapolation method, with dense output.
  odeint_cash_karp,       ///< Boost.Odeint's Cash-Karp 5(4).
  idas,                   ///< SUNDIALS' BDF for models with constraints.
  rosenbrock,             ///< Rodas5P, for stiff ensembles on a GPU. A job that it cannot do takes esdirk.
};

/// How a pullback or an objective gets its gradient. All give the same one, within tolerance.
enum class Sensitivity {
  automatic,      ///< The one that should be fastest. Choices::reason says why.
  forward,        ///< A tangent for each parameter. For few parameters.
  interpolating,  ///< The costate equation, solved backward along the stored solution. For few observations.
  discrete,       ///< Back through the solver's own steps. For networks and many observations.
};

/// How an implicit method solves with I - gamma J, where J is the Jacobian of the right-hand side.
enum class LinearSolver {
  automatic,  ///< Chosen from the size and the sparsity of J.
  dense,      ///< LU with partial pivoting.
  sparse,     ///< Sparse LU. J takes an evaluation for each colour of its pattern.
  gmres,      ///< Products with J only.
  bicgstab,   ///< BiCGStab with an incomplete LU, for states on a GPU. On the host it means `automatic`.
};

/// What a preconditioner is asked for: to replace x by roughly (I - gamma J)^-1 x, with J at (t, y).
struct Preconditioning {
  double t, gamma;
  std::span<const double> y;
  std::span<double> x;
  bool transposed;  ///< Adjoints need the transpose of J.
  bool changed;     ///< t, y or gamma differ from those of the last call.
};

std::string_view name(Method method);
std::string_view name(Sensitivity sensitivity);
std::string_view name(LinearSolver solver);
/// These read what `name` gives.
Method parse_method(std::string_view text);
Sensitivity parse_sensitivity(std::string_view text);

/// One number for all states, or one for each entry of the state vector. With none, costate chooses.
struct PerState {
  PerState() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  PerState(double all) : values{all} {}
  PerState(std::initializer_list<double> each) : values(each) {}
  PerState(std::vector<double> each) : values(std::move(each)) {}
  // NOLINTEND(google-explicit-constructor)

  std::vector<double> values;
};

/// Runs a batch as an ensemble. On a GPU each member's whole solve, and its gradient, is one thread of a
/// generated kernel. Networks and transfers are inlined wherever the model placed them. A model that is too
/// large for a thread is solved on the host instead, and Choices::note says so. On the CPU all cores share
/// the members.
struct Ensemble {
  /// GPUs that share the members, or the CPU alone. With none, the batch is no ensemble.
  std::vector<Device> devices{};
  /// Of the results, and on a GPU of all arithmetic but that of time.
  Precision precision = Precision::f64;
  /// Bytes to use on each GPU; a larger ensemble runs in chunks. Zero means what the GPU has.
  std::size_t max_bytes = 0;
  /// On the CPU. Zero means one for each core.
  int threads = 0;
  /// The steps that a member's tape holds on a GPU. Others are recomputed from checkpoints.
  int tape_steps = 256;
};

struct Options {
  Method method = Method::automatic;
  Sensitivity sensitivity = Sensitivity::automatic;

  /// A step is accepted if every state's error is within atol + rtol |y|.
  double rtol = 1e-6;
  /// Unless it is given, it follows the size of each state, in whatever unit that is.
  PerState atol{};
  /// If positive, steps of this size with no error control. The last before a stop may be shorter.
  double fixed_step = 0;
  /// The size of the first trial step. Zero chooses one.
  double first_step = 0;
  /// The longest step, for a pulse that an external call hides. Zero means no limit.
  double max_step = 0;
  /// The most trial steps of one member. Zero ends only a solve that is getting nowhere.
  std::size_t max_steps = 0;
  /// The same in the interpolating adjoint's backward solve. Zero means `max_steps`.
  std::size_t max_backward_steps = 0;

  /// Times at which an external call has a kink or a jump. No step crosses one.
  std::vector<double> breakpoints{};
  /// Keeps the whole solution, for Solution::at.
  bool dense_output = false;
  /// Computes each result a second time and more tightly, for Result::error_estimate.
  bool check = false;

  LinearSolver linear_solver = LinearSolver::automatic;
  /// For GMRES, which it makes the automatic choice.
  std::function<void(const Preconditioning&)> preconditioner{};

  /// Also differentiates by the initial states and the two ends of the span.
  bool by_initial = false;
  /// Steps that suit the state need not suit its derivative, so the discrete adjoint's solve carries one
  /// random tangent under error control. Without it the solve is cheaper, and the gradient's error unchecked.
  bool probe = true;
  /// Draws Model::noise, the probe, and the directions in which the interpolating adjoint checks its
  /// gradient.
  std::uint64_t seed = 1;
  /// Leaves failed members out of a loss or a gradient, instead of failing as a whole.
  bool skip_failed = false;
  /// Leaves out the terms at times after an event has stopped a member, instead of failing it.
  bool skip_beyond_stop = false;
  /// Bytes on the host for what an adjoint keeps of the solve. Beyond them it keeps checkpoints, and takes
  /// steps again.
  std::size_t tape_bytes = std::size_t{4} << 30;
  /// Bytes on each device for activations that the discrete adjoint keeps. It recomputes the others.
  std::size_t activation_bytes = std::size_t{1} << 30;

  /// Lets a prepared model compile its equations for the CPU. That takes some hundredths of a second for a
  /// small model, and is cached on disk.
  bool compile = true;
  /// Lets a network's GPU kernel stay running between the stages of one call, which saves a launch for each.
  /// It occupies the whole GPU meanwhile, so other work there waits. Unless it is set, that is done where
  /// there should be none: the program has not used that GPU itself, and the model makes no external call.
  std::optional<bool> resident{};
  /// Threads that share the members of a batch that is no ensemble. External calls then come from all of
  /// them. A Solver uses them only where it runs compiled.
  int threads = 1;
  Ensemble ensemble{};

  /// Where the states, the stages, the tape and the loss lie. Automatic takes the GPU that the model uses, if
  /// the batch is large enough to gain there. Naming a GPU also leaves Solution::buffer on it.
  Device states = Device::automatic();
  /// Bytes for all that on the GPU. Beyond them a batch is solved in chunks, and an adjoint keeps
  /// checkpoints. Zero means half of the GPU's memory.
  std::size_t gpu_bytes = 0;
};

}  // namespace costate
