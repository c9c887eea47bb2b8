#include "src/system/stepping.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "src/base/fail.hpp"
#include "src/model/declarations.hpp"
#include "src/system/conventions.hpp"

namespace costate {
namespace {

constexpr auto method_names = std::to_array<std::string_view>(
    {"auto", "tsit5", "dopri5", "dop853", "rk4", "esdirk", "bdf", "adams", "odeint_dopri5",
     "odeint_bulirsch_stoer", "odeint_cash_karp", "idas", "rosenbrock"});
constexpr std::array<std::string_view, 4> sensitivity_names{"auto", "forward", "interpolating", "discrete"};
constexpr std::array<std::string_view, 5> linear_solver_names{"auto", "dense", "sparse", "gmres", "bicgstab"};

template <class Enum, std::size_t Count>
Enum parse(std::string_view what, const std::array<std::string_view, Count>& names, std::string_view text) {
  const auto found = std::ranges::find(names, text);
  if (found == names.end())
    detail::fail("'{}' is not a {}; write one of {}", text, what, fmt::join(names, ", "));
  return static_cast<Enum>(found - names.begin());
}

void require_size(std::string_view what, double value) {
  if (!(value >= 0 && std::isfinite(value)))
    detail::fail("Options::{} is {}; it must be finite and not negative", what, value);
}

}  // namespace

std::string_view name(Method method) { return method_names.at(static_cast<std::size_t>(method)); }
std::string_view name(Sensitivity sensitivity) {
  return sensitivity_names.at(static_cast<std::size_t>(sensitivity));
}
std::string_view name(LinearSolver solver) {
  return linear_solver_names.at(static_cast<std::size_t>(solver));
}
Method parse_method(std::string_view text) { return parse<Method>("method", method_names, text); }
Sensitivity parse_sensitivity(std::string_view text) {
  return parse<Sensitivity>("sensitivity", sensitivity_names, text);
}

namespace detail {

Stepping::Stepping(const Options& options)
    : kind(options.method == Method::rosenbrock ? Method::esdirk : options.method),
      rtol(options.rtol),
      step(options.fixed_step),
      first_step(options.first_step),
      max_step(options.max_step > 0 ? options.max_step : HUGE_VAL),
      max_steps(options.max_steps > 0 ? options.max_steps : steps_between_reviews),
      extends(options.max_steps == 0),
      automatic_atol(options.atol.values.empty()),
      in_float(is_on_gpus(options.ensemble) && options.ensemble.precision == Precision::f32),
      breakpoints(options.breakpoints),
      atol(options.atol.values) {
  require_size("rtol", rtol);
  require_size("fixed_step", step);
  require_size("first_step", first_step);
  require_size("max_step", options.max_step);
  if (step > max_step) fail("Options::fixed_step is {}, which is more than max_step, {}", step, max_step);
  if (automatic_atol && rtol == 0 && step == 0) fail("Options::rtol is 0, so atol must be given");
  if (automatic_atol) atol = {rtol > 0 ? floor_share * rtol : 1e-8};
  for (double& tolerance : atol) {
    require_size("atol", tolerance);
    if (tolerance == 0 && rtol == 0) fail("Options::rtol and atol are both 0, which no step can meet");
    tolerance = std::max(tolerance, 1e-300);  // A state that stays at zero must not give 0 / 0.
  }
  least_atol = std::ranges::min(atol);
  if (!is_runge_kutta()) {
    if (step > 0)
      fail("{} chooses its own steps: leave Options::fixed_step at 0, or use tsit5 or esdirk", name(kind));
    if (options.sensitivity == Sensitivity::discrete)
      fail("{} has no discrete adjoint; use Sensitivity::interpolating, or {}", name(kind),
           is_implicit() ? "esdirk" : "tsit5");
  }
  require_finite("Options::breakpoints", breakpoints);
  std::ranges::sort(breakpoints);
}

std::string obstacle_to_ensemble(const Options& options) {
  if (options.sensitivity == Sensitivity::interpolating)
    return "an ensemble has no interpolating adjoint; use Sensitivity::discrete";
  if (const Stepping stepping(options); !stepping.is_runge_kutta())
    return fmt::format("{} does not run in an ensemble; use {}", name(options.method),
                       stepping.is_implicit() ? "esdirk" : "tsit5");
  if (options.preconditioner ||
      (options.linear_solver != LinearSolver::automatic && options.linear_solver != LinearSolver::dense))
    return "an ensemble solves with dense LU; leave Options::linear_solver and preconditioner alone";
  return options.dense_output
             ? "an ensemble keeps no dense output; ask for more times, or leave Options::ensemble empty"
             : "";
}

void Stepping::keep_to_constraints() {
  if (kind == Method::automatic) kind = Method::esdirk;
  if (kind != Method::esdirk && kind != Method::idas)
    fail("{} cannot solve the constraints or the mass matrix of this model; use esdirk or idas", name(kind));
}

void Stepping::check_precision(Precision precision, std::string_view what) const {
  const bool is_float = precision == Precision::f32;
  const double limit = is_float ? 1e-7 : std::numeric_limits<double>::epsilon();
  if (step > 0 || rtol >= limit || least_atol >= limit) return;
  fail("rtol = {} is beyond the precision of {}; use at least {:.1g}{}", rtol, what, is_float ? limit : 1e-15,
       is_float ? ", or Precision::f64" : "");
}

Method Stepping::first_method() const {
  return kind != Method::automatic ? kind : suits_high_order ? Method::dop853 : Method::tsit5;
}

double Stepping::stable_limit() const { return first_method() == Method::dop853 ? 3.5 : 2; }

float Stepping::stiffness_limit() const {
  const bool is_high = first_method() == Method::dop853;
  return static_cast<float>(
      std::min(stable_limit(), 25 * std::pow(std::max(rtol, least_atol), is_high ? 0.125 : 0.2)));
}

std::vector<double> Stepping::least_sizes(std::size_t first, std::size_t count) const {
  std::vector<double> sizes(count);
  for (std::size_t i = 0; !automatic_atol && i < count; ++i) {
    const double even = rtol > 0 ? atol[first + i] / rtol : 1;  // Where both tolerances allow the same.
    sizes[i] = std::max(even, std::min(1.0, even / floor_share));
  }
  return sizes;
}

double Stepping::next_breakpoint(double t, double end) const {
  if (end > t) {
    const auto after = std::ranges::upper_bound(breakpoints, t);
    return after == breakpoints.end() ? end : std::min(*after, end);
  }
  const auto from = std::ranges::lower_bound(breakpoints, t);
  return from == breakpoints.begin() ? end : std::max(*(from - 1), end);
}

Span Stepping::interior(double from, double to) const {
  const double low = std::min(from, to), high = std::max(from, to);
  if (!one_sided()) return {low, high};
  const double margin =
      std::min((high - low) / 2, 8 * std::numeric_limits<double>::epsilon() * std::max(-low, high));
  return {low + margin, high - margin};
}

}  // namespace detail
}  // namespace costate
