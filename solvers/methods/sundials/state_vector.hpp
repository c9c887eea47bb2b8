// The N_Vector that costate gives to CVODES. It makes CVODES measure errors in the maximum norm, as costate's
// own methods do.
#pragma once

#include "solvers/methods/sundials/handles.hpp"

namespace costate::detail::sundials {

/// A serial vector whose weighted norm is the maximum, not the root mean square. Its clones inherit that, and
/// vectorised forms of the operations in which CVODES spends its time.
Handle<N_Vector> make_state_vector(int size, SUNContext context);

}  // namespace costate::detail::sundials
