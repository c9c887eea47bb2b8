// Evaluates an expression once, slowly, while a model is prepared. That tells what its form cannot, such as
// whether the terms of a matrix cancel.
#pragma once

#include <functional>

#include "src/graph/graph.hpp"

namespace costate::detail {

/// `given` has the entries of each leaf, and of each node that is no formula.
std::vector<double> sample(const Expr& expr, const std::function<std::vector<double>(const Node&)>& given);

}  // namespace costate::detail
