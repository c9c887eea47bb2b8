// A model with a direction, whose gradient is a product with the Hessian; see src/system/second_order.hpp.
#pragma once

#include <costate/model.hpp>

namespace costate::detail {

/// Gives each parameter that is not frozen a frozen twin for its direction, after all other blocks and in the
/// same order. That adds to the model's graph, so no other model should share it.
void add_direction(Model& model);

}  // namespace costate::detail
