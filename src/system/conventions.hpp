// The numbers and layouts that a system's functions and the solvers agree on. Freestanding.
#pragma once

#include "src/base/portable.hpp"

namespace costate::detail {

/// Unless the user has set a limit, the progress of a solve is looked at after every so many trial steps.
constexpr unsigned steps_between_reviews = 50000;

/// Stands for zero in a switch's guard, with the sign that its comparison gives.
constexpr double tiny_guard = 1e-37;

/// The direction of a kink's guard. Like that of any switch, it counts as falling.
constexpr int kink_direction = -2;

/// A cue describes a jump by its event's number, whether it follows, and its data. An entry of an event
/// schedule is the same, with the time in the second place.
enum Cue : int { cue_event, cue_follows, cue_time = cue_follows, cue_data };

/// How far below its peak a state keeps its relative accuracy.
enum class Depth : unsigned char {
  peak,  ///< By a factor of 100.
  far,   ///< By a further 1e12, unless it has changed its sign.
  full,  ///< As far as the numbers go.
};

/// Rows that share a scale: a single one, or a field, whose entries are coupled and so have one unit.
struct ScaleGroup {
  int first, count;
  Depth depth;
  bool in_loop;  ///< It feeds itself through other rows.
  bool is_algebraic = false;
  /// It is the tangent in a product with the Hessian. The probe rises from zero just as it does, and is held
  /// to the state's tolerance. So until it is nearly of a state's size, it needs no tighter one.
  bool is_tangent = false;
};

/// The absolute tolerance is this times rtol times the size.
constexpr double floor_share = 0.01;

/// The results of FeatureEquations::survey.
enum Survey : int {
  survey_rough,       ///< Operations that the samples cannot represent.
  survey_excursions,  ///< Kinks of arrays that are passed twice, and limits on its length that it breaks.
  survey_results,
};

/// What the functions of FeatureEquations read beyond the start: the two other times, then the live rows at
/// each of them.
COSTATE_PORTABLE constexpr int feature_inputs(int live) { return 2 + 2 * live; }

}  // namespace costate::detail
