// The contract between a model and the code that steps it. Freestanding: it needs no library, allocation or
// exceptions, so the library's compiler and NVRTC read the same text.
//
// Step control is written once, as templates over a *member* and a *group* of members. A driver supplies
// both. On the host a group is the lanes of a matrix, and sizes are known at run time. On a GPU a group is
// the one member of a thread, and sizes are constants, so that its arrays stay in registers.
//
// A member `m` is a view of one solve. It has
//
//   T, Rough                     the type of its states, and one with enough digits for an error
//   model, settings              the facts below, and StepSettings
//   control, trial               its StepControl, and what is known of its Trial step
//   t, t_next, t_end             where the trial step starts, where it ends, and up to where it counts
//   fresh, accepted, arriving    its slope must be evaluated; the step passed; it ends at a stop or an event
//   y, slope, y_next, atol       arrays of `model.width` entries
//   k[stage], terms[term]        the slopes of the stages, and the `term_count` terms of the interpolant
//   stage_time, work             time and result of an evaluation that is no stage of an explicit step
//   inside(t)                    the nearest time at which the right-hand side may be evaluated
//
// A group has `each(visit)` and `any(test)` over its members, and does for all of them at once whatever calls
// the model. The functions that take a group say which of its operations they use.
#pragma once

#include "src/base/portable.hpp"

namespace costate::detail {

/// What step control knows of a model, as X(type, name). The state has `width` entries: the system's `rows`,
/// and then their tangents. The model's own `states` come first.
#define COSTATE_STEP_FACTS(X)                                                                \
  X(int, states)                                                                             \
  X(int, rows)                                                                               \
  X(int, width)                                                                              \
  X(bool, fixed)             /* The steps have a given size. */                              \
  X(bool, has_max_step)      /* StepSettings::max_step is finite. */                         \
  X(bool, detects_stiffness) /* A member that proves stiff changes to an implicit method. */ \
  X(bool, probes)            /* The tangent only steers the steps, and may be dropped. */    \
  X(int, probe_weight)       /* It multiplies the probe's error. */

#define COSTATE_FIELD(type, name) type name{};
struct StepFacts {
  COSTATE_STEP_FACTS(COSTATE_FIELD)
};

/// The numbers that step control reads. Unlike the facts, they are never compiled into a kernel.
struct StepSettings {
  double rtol = 0;
  double max_step = 0;
  unsigned long long most_steps =
      0;             ///< The limit of trial steps is raised up to this while a solve progresses.
  float safety = 0;  ///< See Controller.
  float stiffness_limit = 0, stable_limit = 0;  ///< See StiffnessTest.
};

}  // namespace costate::detail
