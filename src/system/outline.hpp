// Automatic tolerances and parameter scales need only the magnitudes of the rates. They take them from an
// outline of the equations, which evaluates no network.
#pragma once

#include "src/graph/graph.hpp"

namespace costate::detail {

struct System;

/// A copy of a system's expressions that is cheap to evaluate and has about their size. It lies wholly on the
/// host. Each product of a network is 1 in it, as is each parameter on a GPU.
std::vector<Expr> outline(const System& system, std::span<const Expr> exprs);

}  // namespace costate::detail
