// The two functions of features.hpp, as a transformation of the right-hand side.
//
// Each node gets an interval, which encloses it over the step. A nonlinear operation is rough if its operand
// ranges so far that a polynomial of low degree cannot follow: an exponent or a phase by 3, a denominator
// by a factor of 5. All of its width may then be hidden from the stages, and that bound passes on to the
// rates as an error does. Sums and products of operations that are not rough are as smooth as those, so a
// polynomial model has no features, and pays nothing.
//
// Networks and external calls are not enclosed, and count with their value in the middle of the step. Arrays
// of kinks that are not located, as those of a relu layer, are followed through the three points by a
// parabola.
#pragma once

#include <vector>

#include "src/graph/graph.hpp"

namespace costate::detail {

struct Dynamics;
struct System;

struct FeatureEquations {
  bool any() const { return !survey.empty(); }

  /// Leaves, laid out as `write_feature_inputs` does. The system's own time and state are the step's start.
  std::vector<Expr> inputs;
  std::vector<Expr> survey;  ///< See Survey.
  /// For each of the rows that have a rate. It also reads ParameterSizes::leaves.
  std::vector<Expr> hidden;
  bool reads_states = false;  ///< The survey depends on them, and so needs an interpolant.
};

FeatureEquations features_of(const System& system, const Dynamics& dynamics);

}  // namespace costate::detail
