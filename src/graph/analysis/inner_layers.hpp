// Finds the dense layers of a function that stand between two activations.
#pragma once

#include "src/graph/graph.hpp"

namespace costate::detail {

/// The product of a matrix that all lanes share and a vector. The vector is an entrywise function of
/// `before`, and the product reaches the function's result only through `after`, which is an entrywise
/// function of it.
struct InnerLayer {
  Expr before, vector, matrix, product, after;
  bool has_row_for_each_output;  ///< How the matrix is stored.
};

/// Whatever does not depend on `inputs` counts as a constant.
std::vector<InnerLayer> inner_layers(const Expr& function, std::span<const Expr> inputs);

}  // namespace costate::detail
