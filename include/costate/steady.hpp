// A steady state is reached by an event, which replaces the states by those at which they would come to rest:
//
//   model.at({0.0}, steady_state(model));   // Starts each solve from there.
#pragma once

#include <costate/model.hpp>

namespace costate {

struct SteadyOptions {
  /// The equations see the time of the event throughout. Otherwise time runs on, and the result is the limit
  /// of the solution. Inputs keep their values in both cases.
  bool holds_time = true;
  /// Of the solve that finds it.
  double rtol = 1e-8;
};

/// The assignments of such an event. It takes the equations and the crossings that the model has now, and
/// follows them from the state before the event. So conserved totals keep their values, and of several steady
/// states it finds the one that is reached. If none is, the member fails with Status::no_steady_state.
std::vector<Assignment> steady_state(const Model& model, SteadyOptions options = {});

}  // namespace costate
