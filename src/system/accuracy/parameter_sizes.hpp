// The size of a change that matters, for each thing that a derivative is taken by. Tangents are taken for
// such changes, so that one tolerance serves them all, and in the probe none hides another.
//
// A parameter's own magnitude will not do if it is zero, or nearly so. Its size is therefore at least the
// change that would alter a rate by as much as that rate is, or would double a state within the span. The
// effect is that at the start, with each bounded function taken as 1 and nothing cancelling. So it errs
// toward the large side, and the size toward the magnitude.
#pragma once

#include <map>

#include "src/graph/graph.hpp"

namespace costate::detail {

struct System;

struct ParameterSizes {
  ParameterSizes() = default;
  /// `rates` are those of the live rows, as they were written.
  ParameterSizes(const System& system, std::span<const Expr> rates);

  /// Of a trainable leaf or a member's own parameter. It may read `leaves`.
  Expr of(const Expr& parameter) const { return sizes.at(id_of(parameter)); }

  /// The short arrays and scalars on the host whose size follows from their effect, and a leaf for each size.
  std::vector<Expr> parameters, leaves;
  std::map<Id, Expr> sizes;

  /// These are functions of the time and the state at the start, of the context and of `end`.
  Expr end;
  std::vector<Expr> values;   ///< Of `leaves`.
  std::vector<Expr> of_rows;  ///< For each of the system's rows, as something that a derivative is taken by.

 private:
  /// `rates` are the sizes of the live rows' rates, and `speeds` what a change of each is compared with.
  void weigh_effects(const System& system, const std::vector<Expr>& rates, const std::vector<Expr>& speeds);
};

}  // namespace costate::detail
