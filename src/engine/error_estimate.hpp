// Options::check. A result's global error is taken to be its distance from the same result at tolerances a
// thousand times tighter, or with fixed steps a quarter as long, in double. That is an estimate and no bound,
// but unlike the errors of single steps it includes how the equations magnify them.
#pragma once

#include <costate/solver.hpp>

namespace costate::detail {

/// The options of that second computation.
Options much_tighter(Options options);

/// Of values that come in rows of `width`, member after member. Each column counts by itself.
ErrorEstimate estimate_values(const Result& result, const Result& tight, std::size_t width);
ErrorEstimate estimate_jacobian(const Jacobian& result, const Jacobian& tight);
/// Of the loss, if there is one, and of the gradient at `parameters`.
ErrorEstimate estimate_gradient(const Gradient& result, const Gradient& tight, const Parameters& parameters);

/// Gives a result its estimate.
void attach(const Result& result, const ErrorEstimate& estimate);

}  // namespace costate::detail
