#pragma once

#include <costate/device.hpp>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

namespace costate {

enum class Method {
  tsit5,   ///< Tsitouras 5(4): the first to try.
  dopri5,  ///< Dormand-Prince 5(4).
  dop853,  ///< Dormand-Prince 8(5, 3), for tolerances below about 1e-8.
  rk4,     ///< The classical method. It needs a fixed `step`.
};

/// How a pullback or an objective gets its gradient. All give the same one, within tolerance.
enum class Sensitivity {
  forward,        ///< A tangent for each parameter. For few parameters.
  interpolating,  ///< The costate equation, solved backward along the stored solution. For few observations.
  discrete,       ///< Back through the solver's own steps. For networks and many observations.
};

std::string_view name(Method method);
std::string_view name(Sensitivity sensitivity);
/// These read what `name` gives.
Method parse_method(std::string_view text);
Sensitivity parse_sensitivity(std::string_view text);

/// One number for all states, or one for each entry of the state vector.
struct PerState {
  // NOLINTBEGIN(google-explicit-constructor)
  PerState(double all) : values{all} {}
  PerState(std::initializer_list<double> each) : values(each) {}
  PerState(std::vector<double> each) : values(std::move(each)) {}
  // NOLINTEND(google-explicit-constructor)

  std::vector<double> values;
};

/// Runs a batch as an ensemble: each member's whole solve, and its gradient, in one thread of a generated
/// kernel. Networks and transfers are inlined wherever the model placed them. A model that is too large for a
/// thread is solved stage by stage instead, and Choices::note says so.
struct Ensemble {
  /// GPUs that share the members, or the CPU alone. With none, the batch is no ensemble.
  std::vector<Device> devices{};
  /// Of all the kernel's arithmetic, except that time is always double.
  Precision precision = Precision::f64;
  /// Bytes to use on each GPU; a larger ensemble runs in chunks. Zero means what the GPU has.
  std::size_t memory = 0;
  /// On the CPU. Zero means one for each core.
  int threads = 0;
  /// The steps that a member's tape holds for the discrete adjoint. Others are recomputed from checkpoints.
  int tape_steps = 256;
};

struct Options {
  Method method = Method::tsit5;
  Sensitivity sensitivity = Sensitivity::discrete;

  /// A step is accepted if every state's error is within atol + rtol |y|.
  double rtol = 1e-6;
  PerState atol = 1e-8;
  /// If positive, steps of this size with no error control. The last before a stop may be shorter.
  double step = 0;
  /// The size of the first trial step. Zero chooses one.
  double first_step = 0;
  /// The most trial steps of one member: in the solve, and in the interpolating adjoint's backward solve.
  std::size_t max_steps = 100000;
  std::size_t max_backward_steps = 100000;

  /// Times at which the right-hand side jumps or has a kink. No step crosses one.
  std::vector<double> breakpoints{};
  /// Keeps the whole solution, for Solution::at.
  bool dense = false;

  /// Also differentiates by the initial states and the two ends of the span.
  bool by_initial = false;
  /// Steps that suit the state need not suit its derivative, so the discrete adjoint's solve carries one
  /// random tangent under error control. Without it the solve is cheaper, and the gradient's error unchecked.
  bool probe = true;
  /// Draws the probe, and the directions in which the interpolating adjoint checks its gradient.
  std::uint64_t seed = 1;
  /// Leaves failed members out of a loss or a gradient, instead of failing as a whole.
  bool skip_failed = false;
  /// Bytes on each device for activations that the discrete adjoint keeps. It recomputes the others.
  std::size_t activation_memory = std::size_t{1} << 30;

  /// Lets a Solver or an Objective compile a small model that lies wholly on the CPU, if a C++ compiler is
  /// found. That takes a second or two the first time, and is cached on disk.
  bool compile = true;
  Ensemble ensemble{};
};

}  // namespace costate
