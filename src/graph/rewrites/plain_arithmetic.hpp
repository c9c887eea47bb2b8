// Cheaper forms of the operations in a compiled step, where they give the same.
//
// Derivative rules multiply with `scale` and `damp`, in which zero wins over infinity, and those take three
// instructions. A step counts only if its states and rates are finite. A factor that must then be finite too
// needs a plain product. And a division by what stays the same through a step becomes a product with its
// reciprocal.
#pragma once

#include "src/graph/graph.hpp"

namespace costate::detail {

/// The result holds wherever all leaves and `rates` are finite. `moving` are the leaves that change within a
/// step.
std::vector<Expr> with_plain_arithmetic(std::span<const Expr> exprs, std::span<const Expr> rates,
                                        std::span<const Expr> moving);

}  // namespace costate::detail
