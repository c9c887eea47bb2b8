// The kernels of BiCGStab, after van der Vorst, 1992, with the incomplete factors P on the right. An
// iteration is
//
//   p = r + beta (p - omega v),   z = P^-1 p,   v = M z,   alpha = rho / (shadow v),   x += alpha z,   r -=
//   alpha v,
//                                 z = P^-1 r,   t = M z,   omega = (t r) / (t t),      x += omega z,   r -=
//                                 omega t.
//
// Each plane of each lane is a *system* with its own numbers, which stay on the GPU. Freestanding; arrays.hpp
// describes a kernel.
#pragma once

#include "solvers/drivers/device/kernels/incomplete_lu.hpp"

namespace costate::detail::on_gpu {

struct Iteration {
  double rho, alpha, omega, beta;
  double scale;  ///< Keeps squares from overflowing.
  int count;
  bool goes_on;
};

struct KrylovArrays : SparseMatrices {
  COSTATE_PORTABLE Size systems() const { return Size(planes) * lanes; }
  COSTATE_PORTABLE Size first_of(Size system) const {
    return system / lanes * plane_size + system % lanes * rows;
  }

  /// The first residual would do badly: if it has one entry, the next one is often exactly zero there.
  static COSTATE_PORTABLE double shadow(unsigned row) {
    const unsigned mixed = (row + 1) * 0x9E3779B1U;
    return 0.5 + 0x1p-32 * ((mixed ^ mixed >> 15) * 0x85EBCA6BU);
  }

  int planes;
  Size plane_size;
  double *x, *r, *p, *v, *z, *t;
  double* weights;  ///< Each entry counts times its own.
  Iteration* iterations;
  Findings* sums;  ///< `parts` for each system.
};

enum class Phase : int { start, first_half, second_half, end };

/// Solves for one level with the lower factor, or on the way `back` with the upper one.
struct SolveLevel : KrylovArrays {
  static constexpr const char* name = "SolveLevel";

  COSTATE_PORTABLE Size threads(int /*warp*/) const { return systems() * level.count; }

  template <const Tableau&>
  COSTATE_PORTABLE void run(Size thread) const {
    const Size system = thread / level.count, first = first_of(system);
    const Iteration& own = iterations[system];
    if (!own.goes_on) return;
    const int row = level.rows[thread % level.count], middle = diagonals[row];
    const Size i = first + row;
    const double* lu = factors + system % lanes * entries_each;
    if (back) {
      z[i] -= product(lu, middle + 1, starts[row + 1], z + first) / lu[middle];
      return;
    }
    if (phase == Phase::first_half) {
      p[i] = own.count == 0 ? r[i] : r[i] + own.beta * (p[i] - own.omega * v[i]);
    } else {
      x[i] += own.alpha * z[i];
      r[i] -= own.alpha * v[i];
    }
    z[i] =
        ((phase == Phase::first_half ? p : r)[i] - product(lu, starts[row], middle, z + first)) / lu[middle];
  }

  Phase phase;
  Level level;
  bool back;
};

/// All of a phase but the solves. It leaves the parts of that phase's sums.
struct MeasurePhase : KrylovArrays {
  static constexpr const char* name = "MeasurePhase";

  COSTATE_PORTABLE Size threads(int warp) const { return systems() * parts * warp; }

  template <const Tableau&>
  COSTATE_PORTABLE void run(Size thread) const {
    const unsigned team = parts * Warp::size;
    const Size system = thread / team, first = first_of(system);
    const Iteration& own = iterations[system];
    const bool counts = phase == Phase::start ? moves[system % lanes].counts : own.goes_on;
    Findings found{};
    for (auto row = static_cast<unsigned>(thread % team); counts && row < size; row += team) {
      const Size i = first + row;
      if (phase == Phase::start || phase == Phase::end) {
        x[i] = phase == Phase::start ? 0 : x[i] + own.omega * z[i];
        if (phase == Phase::end) r[i] -= own.omega * t[i];
        found.note(0, ::fabs(weights[i] * r[i]));
        found.note(1, ::fabs(weights[i] * x[i]));
        found.total[0] += shadow(row) * weights[i] * r[i];
        continue;
      }
      const double image =
          product(values + system % lanes * entries_each, starts[row], starts[row + 1], z + first);
      const double weight = weights[i] * own.scale;
      (phase == Phase::first_half ? v : t)[i] = image;
      found.total[0] +=
          phase == Phase::first_half ? shadow(row) * weights[i] * image : (weight * image) * (weight * r[i]);
      found.total[1] += (weight * image) * (weight * image);
    }
    report(found, thread, sums);
  }

  Phase phase;
};

/// Joins those sums, and works out the next number.
///
/// A system is solved when its residual is small beside its solution. Where the model is stable, that bounds
/// the error, which a residual that is only small beside the first one does not.
struct EndPhase : KrylovArrays {
  static constexpr const char* name = "EndPhase";
  static constexpr int most_iterations = 500;
  static constexpr double least_residual = 1e-250;  ///< What decays stiffly soon underflows.
  enum : int { has_ended, goes_on, has_failed };  ///< One that was not finite from the start has not failed.

  COSTATE_PORTABLE Size threads(int warp) const { return systems() * warp; }

  template <const Tableau&>
  COSTATE_PORTABLE void run(Size thread) const {
    const Findings found = across_warp(share_of(sums, parts, thread));
    const Size system = thread / Warp::size;
    Iteration& own = iterations[system];
    if (thread % Warp::size != 0 || (phase != Phase::start && !own.goes_on)) return;
    const double sum = found.total[0], residual = found.largest[0];
    if (phase == Phase::first_half) own.alpha = own.rho / sum;
    if (phase == Phase::second_half) own.omega = found.total[1] > 0 ? sum / found.total[1] : 0;
    if (phase == Phase::first_half || phase == Phase::second_half) return;

    if (phase == Phase::start) {
      own = {sum, 0, 0, 0, 1 / residual, 0, true};
    } else {
      own.beta = sum / own.rho * (own.alpha / own.omega);
      own.rho = sum;
      ++own.count;
    }
    const bool is_solved = residual <= accuracy * found.largest[1] + least_residual;
    own.goes_on = !is_solved && is_finite(residual + own.beta) && own.count < most_iterations;
    flags[system] = own.goes_on ? goes_on : is_solved || own.count == 0 ? has_ended : has_failed;
    // A tangent that was finite takes the state with it, or a probe would be dropped for this.
    if (!is_solved && !own.goes_on) x[first_of(own.count > 0 ? system % lanes : system)] = COSTATE_NAN;
  }

  Phase phase;
  double accuracy;
  int* flags;  ///< In the host's memory, for each system.
};

}  // namespace costate::detail::on_gpu
