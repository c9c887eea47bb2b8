// How a solve ended. It includes nothing, since GPU kernels read it too.
#pragma once

namespace costate {

/// Host programs store these numbers, so they never change, and new ones are added at the end.
enum class Status : unsigned char {
  ok = 0,
  max_steps = 1,
  step_too_small = 2,
  not_finite = 3,
  no_convergence = 4,     ///< Of an implicit method's iteration.
  events_accumulate = 5,  ///< Ever more events in a finite time.
  sliding = 6,            ///< Both sides of a switch push the state onto it.
  beyond_stop = 7,        ///< The loss needs an output after an event stopped the member.
  grazing = 8,            ///< A level is touched with no speed, so the time of its event has no derivative.
  no_steady_state = 9,    ///< One was asked for, but the states do not come to rest.
};

/// The part of a computation in which something failed.
enum class Pass : unsigned char { forward, loss, tangent, backward };

}  // namespace costate
