// The model that a steady state is the end of. It has the equations and crossings of another, and a parameter
// for each thing that those read: the states that it starts from, the time, inputs, features and parameters.
// So the steady state is a function of one vector, its flat parameters.
#pragma once

#include <costate/steady.hpp>

#include "src/model/declarations.hpp"

namespace costate::detail {

struct Relaxation {
  Relaxation(const Declarations& source, bool holds_time);

  Model model;
  /// In the source. The targets are its states, and the parameters that its crossings assign to: the states
  /// of `model`. The arguments are the targets, and then all else that is read: the parameters of `model`.
  std::vector<Expr> targets, arguments;
};

}  // namespace costate::detail
