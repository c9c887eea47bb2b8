// An input whose values are fitted, piece by piece. Each piece costs the same however many there are, so a
// solve through n knots takes time in proportion to n.
#pragma once

#include "src/model/declarations.hpp"

namespace costate::detail {

/// The coefficients of a piece, from the constant on, for an input whose values are expressions. pieces.hpp
/// says how pieces are numbered.
class FittedPieces {
 public:
  FittedPieces(const Declarations::Input& input, const Expr& values);

  std::vector<Expr> operator()(const Expr& piece) const;

 private:
  Interpolation interpolation_;
  Expr values_, slopes_;
  // For each piece: the knots at its ends, which are the same outside the knots, and there zero for 1 / its
  // width.
  Expr left_, right_, inverse_width_;
};

}  // namespace costate::detail
