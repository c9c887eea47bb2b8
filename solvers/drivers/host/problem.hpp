// What the stepping loop integrates, and what it tells its client. A problem is a set of jobs. Those that are
// being stepped are the lanes; matrices have a row for each entry and a column for each lane.
#pragma once

#include <algorithm>
#include <costate/solution.hpp>
#include <cstddef>
#include <functional>
#include <span>
#include "src/model/batch_data.hpp"

namespace costate::detail {

class CompiledStep;
struct Lanes;
struct Tableau;

/// Equal arrays, one after the other.
template <class T>
struct Rows {
  T* data = nullptr;
  std::size_t stride = 0;
  T* operator[](std::size_t row) const { return data + row * stride; }
};

/// A stride for arrays of `size` doubles that keeps them out of each other's sets of the cache.
constexpr std::size_t skewed(std::size_t size) { return size < 256 ? size : size / 512 * 512 + 512 + 40; }

inline void repeat_first_row(double* matrix, int rows, int lanes) {
  if (lanes == 1) return std::fill(matrix + 1, matrix + rows, *matrix);
  for (int row = 1; row < rows; ++row) std::copy_n(matrix, lanes, matrix + row * lanes);
}

/// One evaluation of the right-hand side, for all lanes.
struct Stage {
  /// Stage 0 is evaluated only where a lane starts or passes a stop.
  static constexpr int trial = -1;  ///< Any evaluation that is not a stage of a tableau.

  int index;
  int lanes;
  const int* jobs;
  const double *t, *y, *context;
  double* dydt;
  /// Work that needs no `dydt` and changes none of the above. A problem may call it while it waits for a GPU.
  const std::function<void()>* meanwhile = nullptr;
};

/// One trial step of all lanes.
struct Round {
  int lanes;
  const int* jobs;
  const double *t, *t_next;
  const double* t_end;  ///< Where the step counts up to: t_next, unless an event cut it short.
  const char *accepted, *arriving;
  const double *y, *y_end;
  /// The interpolant from t to t_next, if an accepted lane asked for it; see runge_kutta.hpp.
  Rows<const double> terms;
  int term_count;
  const Tableau* method;  ///< Null for the steppers of other libraries.
};

class Problem {
 public:
  virtual ~Problem() = default;

  virtual void evaluate(const Stage& stage) = 0;

  /// The whole of an explicit step as compiled code, which then takes the place of `evaluate` for its stages.
  /// Null if the problem has none.
  virtual CompiledStep* compiled_step(const Tableau& /*method*/) { return nullptr; }
  /// Where that step is to leave the values that it saves, for its first `stages` stages. It is asked again
  /// if the interpolant needs more.
  virtual double* room_to_save(const CompiledStep& /*step*/, const Lanes& /*lanes*/, int /*stages*/) {
    return nullptr;
  }

  // For implicit methods. M is I - gamma J, with J close to the Jacobian of the right-hand side.
  /// The same as `evaluate`, but with the constraints in the algebraic rows.
  virtual void evaluate_residual(const Stage& stage) { evaluate(stage); }
  /// Takes each lane's J at the stage's point.
  virtual void linearise(const Stage& stage) = 0;
  /// Unless it must be `whole`, J may leave out terms that are seldom stiff.
  virtual void factor(int lane, double gamma, bool whole) = 0;
  /// x = M^-1 x for one lane, whose entries are `stride` apart. Not finite if that fails.
  virtual void solve(int lane, double* x, int stride) = 0;
  /// The iteration for a stage has ended at this point.
  virtual void solved(const Stage& /*stage*/) {}

  /// The next time after t that no step of the job may cross, at most its end. With t itself the job waits.
  virtual double next_stop(int job, double t) = 0;
  /// A bound on a multistep method's step from t. Zero for none.
  virtual double longest_step(int /*job*/, double /*t*/) { return 0; }
  virtual bool needs_interpolant(int job, double t_next) = 0;

  /// Looks for features that the stages may have missed, in the lanes whose Trial::share is 1. Lowers that to
  /// the share of the step that can be taken. See features.hpp.
  virtual void shorten(Lanes& /*lanes*/) {}
  /// Stage 0 has been evaluated, and is used by the lanes that are marked.
  virtual void restarted(const char* /*marked*/) {}
  /// May cut accepted steps short, by changing their Lanes::t_end and y_next and marking them as arriving.
  /// May also change the tolerances for the next round.
  virtual void cut(Lanes& /*lanes*/) {}
  virtual void stepped(const Round& round) = 0;
  /// The lanes marked as arriving are at their start, a stop or a cut. This may end them, or change their
  /// state and mark them as fresh.
  virtual void arrive(Lanes& lanes) = 0;
  /// Asked between rounds.
  virtual bool pauses() { return false; }
  /// Whether the automatic method should take bdf, and not esdirk, for the jobs that have proved stiff.
  virtual bool suits_bdf() { return false; }
};

}  // namespace costate::detail
