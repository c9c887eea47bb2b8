// A sparse LU factorisation in dense blocks, for matrices whose factors fill in, as those of grids do.
//
// With the pivots first, a front is [A B; C S]. It keeps
//
//   upper = [A^-1, -A^-1 B],   lower = (-C A^-1)',
//
// and passes S - C A^-1 B on. So factorising is a few matrix products for each supernode, and a solve has no
// triangular loops. No rows are exchanged: the caller must check that the result is accurate.
#pragma once

#include "src/base/isa.hpp"
#include "src/linear/supernodes.hpp"

namespace costate::detail {

/// So many right-hand sides share a vector register, and are solved for in the time of one.
constexpr int sides_together = 4;

/// `entries` are in the order of the pattern. `scratch` is resized, and may be kept for the next call.
void supernodal_factor(const Supernodes& structure, std::span<const double> entries, AlignedDoubles& factors,
                       AlignedDoubles& scratch);

/// `x` has `sides_together` numbers for each row.
void supernodal_solve(const Supernodes& structure, const double* factors, bool transposed, double* x);

}  // namespace costate::detail
