// An input whose values are fitted, piece by piece. Each piece costs the same however many there are, so a
// solve through n knots takes time in proportion to n.
#pragma once

#include "src/model/declarations.hpp"

namespace costate::detail {

/// The coefficients of a piece, from the constant on, for an input whose values are expressions. pieces.hpp
/// says how pieces are numbered.
std::vector<Expr> fitted_piece(const Declarations::Input& input, const Expr& values, const Expr& piece);

}  // namespace costate::detail
