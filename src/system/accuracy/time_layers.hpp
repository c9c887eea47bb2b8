// Powers and logarithms of the time since something began, as in (t - lag)^(b - 1).
//
// Such a rate, or its derivative, is infinite at first, but can be integrated. No step can be shorter than a
// few roundings of the time, so the infinity is smoothed in a thin layer. The integral over the layer
// is kept, and beyond it nothing changes.
//
// If the power is infinite and its lag is a parameter, the derivative by the lag is the small difference of
// terms that are as large as the power is in the layer. The steps there must then be short enough to keep the
// digits that will cancel. A multistep method needs a tighter tolerance for that.
#pragma once

#include "src/graph/graph.hpp"
#include "src/system/stepping.hpp"

namespace costate::detail {

struct TimeLayers {
  std::vector<Expr> rates;
  std::vector<Expr> longest_steps;  ///< See Dynamics.
  Expr span;  ///< A leaf for the length of the solve, which is read only if there are any of those.
};

/// `moving` are the leaves that change between events, with time first. Derivatives are taken by `unknowns`.
TimeLayers with_layers_in_time(const std::vector<Expr>& written, std::span<const Expr> moving,
                               std::span<const Expr> unknowns, const Stepping& stepping);

/// A quotient by a power of the time, as in exp(-1 / t) / t, is not defined at a time of zero, though it has
/// a limit. There the time is read as later by less than any step.
std::vector<Expr> with_limits_at_time_zero(const std::vector<Expr>& rates, const Expr& time);

}  // namespace costate::detail
