// What a generated model is, as a GPU thread sees it. Freestanding.
//
// The kernel's templates take a type M, which src/engine/ensemble/source.cpp writes for each model and job.
// It has each of COSTATE_STEP_FACTS and COSTATE_KERNEL_FACTS as a constant, and it derives from `Functions`,
// of which it hides those that the job needs.
//
// The state has M::width entries: M::rows of the system's own, and then as many again for each tangent.
#pragma once

#include "solvers/drivers/kernel/task.hpp"
#include "src/backend/cuda/warp.hpp"

namespace costate::detail::ensemble {

// clang-format off
#define COSTATE_KERNEL_FACTS(X) \
  /* The method. */ \
  X(int, last) X(int, stages) X(int, terms)  /* As in its Tableau. */ \
  X(bool, implicit) \
  X(bool, rosenbrock)      /* Then it has `by_time`. */ \
  X(bool, has_constraints) /* Then it has `residual` and `is_algebraic`. */ \
  X(bool, takes_over)      /* It solves the members that an explicit kernel has found stiff. */ \
  X(bool, rolled)          /* The right-hand side is too large to be repeated for each stage. */ \
  X(bool, whole_jacobian)  /* `jacobian` gives all columns at once. */ \
  X(int, sparse_entries)   /* Of Newton's factors, unless they are dense. `jacobian` then gives its product */ \
  X(int, colours)          /* with the columns of each colour. */ \
  X(bool, refines)         /* The way back keeps its factors through a step. Then it has `pull_states`. */ \
  X(bool, multiplies_in_warps)  /* The threads of a warp take their explicit steps together. */ \
  /* Step control. */ \
  X(bool, one_sided)       /* The right-hand side jumps at stops, so stages stay just inside their step. */ \
  X(int, scales)           /* The groups of rows with an automatic tolerance, */ \
  X(int, scaled_rows)      /* and the rows in them. */ \
  X(bool, has_features) X(bool, features_read_states) \
  X(int, first_step)       /* The entry of `own` with the size of a member's first step, or -1. */ \
  /* Events; see EventEquations. */ \
  X(bool, has_events) X(bool, timed) X(bool, curved) X(bool, stops) \
  X(int, live) X(int, guards) X(int, switches) X(int, first_stop) X(int, cue) \
  X(int, first_input_row) X(int, input_rows) \
  /* What a member reads. `own` has its own parameters, then its constants, and last the sizes. */ \
  X(int, own) X(int, own_parameters) X(int, sizes) \
  X(int, data)             /* Numbers at each observation. */ \
  X(int, columns)          /* Of the batch. */ \
  X(int, parameters) X(int, parameters_in_argument) X(int, parameters_in_shared) \
  /* The job. */ \
  X(bool, scores)          /* It sums a loss, instead of writing the outputs. */ \
  X(bool, observes)        /* That loss has terms at observations. */ \
  X(bool, pulls_states)    /* The data are the cotangents of the outputs. */ \
  X(int, written)          /* The rows of each output. */ \
  X(bool, hides_beyond_stop) \
  X(bool, differentiates) X(bool, by_initial) \
  X(int, directions) X(int, shared_directions)  /* Of forward mode. */ \
  X(bool, reverses)        /* It runs the discrete adjoint. */ \
  X(int, kept_stages) X(int, slot_times) X(int, slot_numbers)  /* What a slot of the tape holds. */ \
  X(int, scratch)          /* Numbers in shared memory for a warp's products and sums. */ \
  X(int, sum_columns)
// clang-format on

struct KernelFacts {
  COSTATE_KERNEL_FACTS(COSTATE_FIELD)
};

/// Each function reads the time, the state `y`, the member's `own` values, the shared parameters `p` and
/// maybe something `extra`, and writes `out`. With `Compact` it has less code, and is slower.
#define COSTATE_FUNCTION(name)                                                                 \
  template <bool Compact = false>                                                              \
  static COSTATE_PORTABLE void name(T /*t*/, const T* /*y*/, const T* /*own*/, const T* /*p*/, \
                                    const T* /*extra*/, T* /*out*/) {}

/// A pullback writes the cotangents of the state and of the own parameters, and adds those of the shared
/// parameters to the warp's `sums`. So all threads of a warp must call it together if M::scratch is not zero.
#define COSTATE_PULLBACK(name)                                                                 \
  template <bool Compact = false>                                                              \
  static COSTATE_PORTABLE void name(T /*t*/, const T* /*y*/, const T* /*own*/, const T* /*p*/, \
                                    const T* /*extra*/, T* /*out*/, const Warp& /*warp*/, T* /*sums*/) {}

/// M also has `T`, `method()`, `sums`, and
///
///   load_member(columns, member, given, own), load_data(columns, observation, data)
///   group(g), group_of(row)       the ScaleGroups;
///   direction(guard)              in which a crossing counts;
///   rhs_in_warp(...)              `rhs` with the arguments of a pullback, which all threads must call
///   together; factor_sparse(gamma, products, least_pivot, entries), solve_sparse(entries, transposed, x)
///   store(warp, sums, gradient)   which adds the warp's sums to its row.
template <class T>
struct Functions {
  // clang-format off
  COSTATE_FUNCTION(rhs)
  COSTATE_FUNCTION(residual)        // See System.
  COSTATE_FUNCTION(initial)         // From the given state.
  COSTATE_FUNCTION(tolerances)      // The factors of a Tolerance.
  COSTATE_FUNCTION(find_sizes)      // The sizes in `own`. Extra: the end of the span.
  COSTATE_FUNCTION(rounding)        // See ScaleEquations.
  COSTATE_FUNCTION(survey)          // See FeatureEquations. Extra: `write_feature_inputs`.
  COSTATE_FUNCTION(hidden)          // Likewise.
  COSTATE_FUNCTION(jacobian)        // Column after column; or its product with the extra.
  COSTATE_FUNCTION(by_time)         // The derivative of the rates by time.
  COSTATE_FUNCTION(pull_states)     // The product of the transposed Jacobian with the extra.
  COSTATE_FUNCTION(pull_integrand)  // What the integral's cotangent, the extra, passes to the states.
  COSTATE_FUNCTION(guard_values)
  COSTATE_FUNCTION(guard_slopes)    // Extra: the rates.
  COSTATE_FUNCTION(guard_noises)    // Extra: the tolerances.
  COSTATE_FUNCTION(act)             // The state after an event. Extra: its cue.
  COSTATE_FUNCTION(jump_tangents)   // The tangents after it. Extra: the cue, and the rates on both sides.
  COSTATE_FUNCTION(score)           // A term of the loss, and its tangents. Extra: the data and the marks.
  COSTATE_FUNCTION(drift)           // How that moves with its time. Extra: the same, and the slope.
  COSTATE_PULLBACK(pull_rhs)        // Extra: the cotangent.
  COSTATE_PULLBACK(pull_residual)   // Likewise.
  COSTATE_PULLBACK(pull_initial)    // Likewise.
  COSTATE_PULLBACK(pull_jump)       // Extra: as for `jump_tangents`, and the cotangent.
  COSTATE_PULLBACK(pull_score)      // Extra: as for `score`.
  // clang-format on
  static COSTATE_PORTABLE bool is_algebraic(int /*row*/) { return false; }
};

}  // namespace costate::detail::ensemble
