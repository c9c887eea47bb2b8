// Loops over log, sin, pow and the like that take a whole vector at a time, from glibc's libmvec. They err by
// at most four units in the last place. Without that library, or where it lacks a function, the scalar one is
// used.
#pragma once

#include "src/backend/interpreter/loops.hpp"

namespace costate::detail {

/// Null if there is none for this processor.
ElementwiseLoop vector_function_loop(Op op, Precision precision);

}  // namespace costate::detail
