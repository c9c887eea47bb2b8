// A Fourier transform has two forms. In double on the host it is an external call of FFTW, for which a fused
// program has cuFFT. Anywhere else it is written in stages, as small matrix products with a sparse map
// between them. Those run in every back end, also inside a kernel, where no library can be called.
#pragma once

#include <costate/expr.hpp>

#include "src/device/cpu/fftw.hpp"

namespace costate::detail {

/// The call of FFTW on a vector in double on the host.
Expr call_fftw(const Fourier& fourier, const Expr& x);

/// The same transform in stages, for a vector anywhere.
Expr in_stages(const Fourier& fourier, const Expr& x);

}  // namespace costate::detail
