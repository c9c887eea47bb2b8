// Refuses, when it is declared, a crossing that could never trigger its event, such as a square that is to
// pass through zero.
#pragma once

#include "src/graph/graph.hpp"

namespace costate::detail {

/// Throws, with what to write instead, if a crossing's value can by its form only touch zero or never reach
/// it. `value` is the difference of what crosses and its level.
void require_crossable(const Expr& value);

}  // namespace costate::detail
