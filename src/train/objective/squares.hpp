// Recognises a weighted sum of squares in a system's graph.
#pragma once

#include <costate/error.hpp>

#include "src/system/system.hpp"

namespace costate::detail {

/// A term is sum(weights * square(roots)), plus what no parameter moves. All are arrays in double on the
/// host, and no parameter moves a weight. Where a weight is zero, its root may be NaN.
struct Squares {
  std::vector<Expr> roots, weights;
};

/// Throws, with advice, if the sum of the term's entries has no such form. `name` is for the message.
Squares squares_of(const System& system, std::string_view name, const Expr& term);

/// What that throws.
struct NoSquares : Error {
  using Error::Error;
};
[[noreturn]] void refuse_as_squares(std::string_view name, std::string_view reason);

}  // namespace costate::detail
