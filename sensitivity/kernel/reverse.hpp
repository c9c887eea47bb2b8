// The discrete adjoint of one member, in its thread. Freestanding; the equations are in reverse_stage.hpp.
//
// Where threads sum weight gradients together, all of a warp go through each loop as often as the busiest,
// and those with nothing to do have a zero cotangent.
#pragma once

#include "sensitivity/discrete/reverse_stage.hpp"
#include "sensitivity/kernel/tape.hpp"
#include "solvers/nonlinear/refinement.hpp"
#include "src/backend/cuda/warp_sums.hpp"

namespace costate::detail::ensemble {

/// The step that reverse_stage.hpp works on.
template <class M>
struct ReverseStages {
  using T = typename M::T;
  static constexpr int entries = M::rows, state_entries = M::states;

  const Member<M>& member;
  const Warp& warp;
  const Step<M, entries>& step;
  T *y0_bar, *by_own, *sums;
  const T* y1_bar;
  T (*k_bar)[entries];
  Uniform<T> h;  ///< Zero where an implicit method has nothing to solve.
  bool pulls;
  T *y, *bar, *w;           ///< `y` is the state at the stage.
  NewtonMatrix<M>* matrix;  ///< It has the factors of a later stage of this step, if there is one.

  COSTATE_PORTABLE void pull(int s, const T* cotangent) {
    if (!pulls) return;
    T own_copy[entries];
    COSTATE_EACH(i, entries) own_copy[i] = cotangent[i];
    if (M::has_constraints && s > 0) {
      M::pull_residual(step.time_of(s), y, member.own, member.p, own_copy, bar, warp, sums);
    } else {
      M::pull_rhs(step.time_of(s), y, member.own, member.p, own_copy, bar, warp, sums);
    }
    COSTATE_EACH(i, M::own_parameters) by_own[i] += bar[entries + i];
  }

  COSTATE_PORTABLE void spread(int s) {
    reverse_stage_state<T>(M::method(), s, entries, h, bar, y0_bar, k_bar);
  }

  COSTATE_PORTABLE bool pull_integrand(int s) {
    if (M::live == M::states || h.value == 0) return false;
    M::template pull_integrand<true>(step.time_of(s), y, member.own, member.p, w + M::states, bar);
    return true;
  }

  static COSTATE_PORTABLE bool is_algebraic(int i) { return M::is_algebraic(i); }

  COSTATE_PORTABLE void solve(int s) {
    if (h.value == 0) return;
    const T gamma = static_cast<T>(M::method().diagonal) * h.value;
    if constexpr (M::refines) {
      if (s < M::last && refine(s, gamma)) return;
    }
    matrix->factor(member, step.time_of(s), y, gamma, false);
    matrix->solve(true, w);
  }

  /// Solves with the factors that are there. If that converges slowly, it leaves `w` as it was and gives
  /// false.
  COSTATE_PORTABLE bool refine(int s, T gamma) {
    T found[M::states]{}, change[M::states];
    COSTATE_EACH(i, M::states) change[i] = w[i];
    for (Refinement refinement;;) {
      matrix->solve(true, change);
      Correction correction;
      COSTATE_EACH(i, M::states) correction.add(change[i], found[i] += change[i], y[i]);
      const Convergence::Verdict verdict =
          refinement.judge(correction.share(), costate_accuracy(member.task.settings.rtol));
      if (verdict == Convergence::diverged) return false;
      if (verdict == Convergence::converged) break;
      M::pull_states(step.time_of(s), y, member.own, member.p, found, change);
      COSTATE_EACH(i, M::states) change[i] = w[i] - (is_algebraic(i) ? 0 : found[i]) + gamma * change[i];
    }
    COSTATE_EACH(i, M::states) w[i] = found[i];
    return true;
  }
};

template <class M>
class Adjoint {
 public:
  using T = typename M::T;
  static constexpr int rows = M::rows;
  static constexpr bool together = M::scratch > 0;  ///< The threads of a warp sum weight gradients together.

  /// A step, or a jump from its y0 to its y1.
  struct Move {
    bool steps, interpolates = false;
    int first_output = 0;
    double end = 0;
    Step<M, rows> step{};
    T inputs[Events<M>::input_size + rows]{};  ///< Of a jump, with room for its cotangent.
  };

  /// `sums` has M::sums zeros. A loop may index them, so they must be no part of another object; see
  /// turn.hpp.
  COSTATE_PORTABLE Adjoint(const Member<M>& member, T* sums)
      : sums(sums),
        member_(member),
        warp_(member.warp),
        output_(member.count - 1),
        next_time_(member.time_or_never(output_)) {}

  static COSTATE_PORTABLE bool any(bool condition) { return together ? Warp::any(condition) : condition; }

  /// Goes back through the move in `slot`, which ends at t. Leaves t at its start.
  COSTATE_PORTABLE void reverse(bool active, const Tape<M>& tape, unsigned slot, double& t) {
    Move move{.steps = active};
    T y0_bar[rows]{}, y1_bar[rows], k_bar[M::stages][rows]{};
    open(active, tape, slot, t, move, y0_bar, y1_bar, k_bar);
    if constexpr (M::implicit) {
      if (any(move.steps))
        reverse_implicit(move, move.steps && tape.time(slot, slot_restarted) != 0, y0_bar, y1_bar, k_bar);
    } else if (!M::has_events || any(move.steps)) {
      reverse_explicit(move, y0_bar, y1_bar, k_bar);
    }
    if (active) COSTATE_EACH(i, rows) costate[i] = y0_bar[i];
  }

  /// Goes on through the outputs at the start and the initial state. The costate is then that of the given
  /// values.
  COSTATE_PORTABLE void finish(bool active) {
    T y[M::width], bar[rows + M::own_parameters];
    M::initial(static_cast<T>(member_.start), member_.given, member_.own, member_.p, nullptr, y);
    while (any(active && output_ >= 0)) {
      begin_turn<together>();
      pull_output(active && output_ >= 0, y, bar);
      COSTATE_EACH(i, rows) costate[i] += bar[i];
    }
    COSTATE_EACH(i, rows) y[i] = active ? costate[i] : 0;
    M::pull_initial(static_cast<T>(member_.start), member_.given, member_.own, member_.p, y, bar, warp_,
                    sums);
    if (M::has_constraints) COSTATE_EACH(i, rows) costate[i] = bar[i];  // Otherwise they are the same.
    add_own(bar);
  }

  T costate[rows + M::own_parameters]{};  ///< Then the gradient by the member's own parameters.
  T* const sums;
  unsigned evaluations = 0;
  // How the solve ended.
  bool stopped = false;
  double reached = 0;

 private:
  /// All of `reverse` that comes before the stages: it recalls the move, and goes back through its outputs,
  /// or through the whole of a jump.
  COSTATE_PORTABLE void open(bool active, const Tape<M>& tape, unsigned slot, double& t, Move& move,
                             T* y0_bar, T* y1_bar, T (*k_bar)[rows]) {
    Step<M, rows>& step = move.step;
    move.end = step.t_next = t;
    step.t = t = active ? tape.time(slot) : t;
    if constexpr (M::has_events) {
      if (active) recall_end(tape, slot, move);
    } else {
      int inner = output_;
      double inner_time = next_time_;
      while (active && inner_time == step.t_next) inner_time = member_.time_or_never(--inner);
      move.interpolates = active && member_.before(t, inner_time);
    }
    step.h = {static_cast<T>(step.t_next - step.t)};
    if (move.steps) recall(tape, slot, move.interpolates, step);

    COSTATE_EACH(i, rows) y1_bar[i] = active ? costate[i] : 0;
    if constexpr (!M::implicit) {
      COSTATE_EACH(i, M::states) {
        if (step.y1[i] == step.y0[i]) y1_bar[i] = tamed(y1_bar[i]);
      }
    }
    take_in_outputs(active, move, y0_bar, y1_bar, k_bar);
    if constexpr (M::has_events) {
      if (any(active && !move.steps)) reverse_jump(active && !move.steps, move, y0_bar, y1_bar);
    }
  }

  COSTATE_PORTABLE void recall_end(const Tape<M>& tape, unsigned slot, Move& move) const {
    Step<M, rows>& step = move.step;
    const double t_next = tape.time(slot, slot_next);
    move.interpolates = move.steps = t_next == t_next;
    move.end = tape.time(slot, slot_end);
    move.first_output = static_cast<int>(tape.time(slot, slot_output));
    step.t_next = move.steps ? t_next : step.t;
    if (move.steps) return;
    COSTATE_EACH(i, rows) step.y0[i] = tape.number(slot, i);
    COSTATE_EACH(i, Events<M>::input_size) move.inputs[i] = tape.number(slot, rows + i);
    M::template act<true>(static_cast<T>(step.t), step.y0, member_.own, member_.p, move.inputs, step.y1);
  }

  COSTATE_PORTABLE void reverse_jump(bool mine, Move& move, T* y0_bar, T* y1_bar) {
    T bar[rows + M::own_parameters];
    COSTATE_EACH(i, rows) move.inputs[Events<M>::input_size + i] = mine ? y1_bar[i] : 0;
    M::template pull_jump<true>(static_cast<T>(move.step.t), move.step.y0, member_.own, member_.p,
                                move.inputs, bar, warp_, sums);
    if (!mine) return;
    add_own(bar);
    COSTATE_EACH(i, rows) y0_bar[i] = bar[i], y1_bar[i] = 0;
  }

  /// The first stage counts as evaluated anew, so the last one matters only to the interpolant.
  COSTATE_PORTABLE void reverse_explicit(const Move& move, T* y0_bar, const T* y1_bar, T (*k_bar)[rows]) {
    const bool extended = any(move.interpolates);
    COSTATE_STAGES
    for (int s = M::stages - 1; s >= 0; --s) {
      if (s > M::last && !extended) continue;
      T y[rows], bar[rows + M::own_parameters]{};
      move.step.state_of(s, y);
      ReverseStages<M> stages{member_, warp_,  move.step, y0_bar,      costate + rows,
                              sums,    y1_bar, k_bar,     move.step.h, s < M::last || extended,
                              y,       bar,    nullptr,   nullptr};
      reverse_explicit_stage(stages, M::method(), s);
    }
    if (move.steps) evaluations += move.interpolates ? M::stages : M::last;
  }

  /// The first stage's cotangent is carried to the step before, as a stiff Jacobian would magnify it.
  COSTATE_PORTABLE void reverse_implicit(const Move& move, bool restarted, T* y0_bar, const T* y1_bar,
                                         T (*k_bar)[rows]) {
    COSTATE_EACH(i, rows) k_bar[M::last][i] += move.steps ? carried_[i] : 0;
    NewtonMatrix<M> matrix;
    COSTATE_KEEP_ROLLED
    for (int s = M::last; s >= 0; --s) {
      if (s == 0 && move.steps) {
        COSTATE_EACH(i, rows)
        carried_[i] = restarted ? 0 : k_bar[0][i], k_bar[0][i] = restarted ? k_bar[0][i] : 0;
      }
      if (s == 0 && !any(restarted)) continue;
      T y[rows], w[rows], bar[rows + M::own_parameters];
      move.step.state_of(s, y);
      ReverseStages<M> stages{member_,
                              warp_,
                              move.step,
                              y0_bar,
                              costate + rows,
                              sums,
                              y1_bar,
                              k_bar,
                              {s > 0 ? move.step.h.value : 0},
                              true,
                              y,
                              bar,
                              w,
                              &matrix};
      reverse_implicit_stage<T>(stages, M::method(), s);
    }
    if (move.steps) evaluations += M::last;
  }

  COSTATE_PORTABLE void add_own(const T* bar) {
    COSTATE_EACH(i, M::own_parameters) costate[rows + i] += bar[rows + i];
  }

  COSTATE_PORTABLE void recall(const Tape<M>& tape, unsigned slot, bool interpolates,
                               Step<M, rows>& step) const {
    COSTATE_EACH(i, rows) step.y0[i] = tape.number(slot, i);
    if constexpr (M::kept_stages > 0) {
      COSTATE_EACH(s, M::stages) {
        if (s <= M::last || interpolates) COSTATE_EACH(i, rows) step.k[s][i] = tape.stage(slot, s, i);
      }
      step.state_of(M::last, step.y1);
    } else {
      rare_rate<rows>(member_, step.time_of(0), step.y0, step.k[0]);
      step.take(member_);
      if (interpolates) step.extend(member_);
    }
  }

  COSTATE_PORTABLE void pull_output(bool active, const T* y, T* bar) {
    T data[M::data + marks]{};
    if (active) member_.load_output(output_, stopped, reached, data);
    const double time = M::stops && member_.before(reached, next_time_) ? reached : next_time_;
    M::pull_score(static_cast<T>(active ? time : 0), y, member_.own, member_.p, data, bar, warp_, sums);
    add_own(bar);
    if (active) next_time_ = member_.time_or_never(--output_);
  }

  /// A step that an event cut short ends on its interpolant, so `y1_bar` goes there too.
  COSTATE_PORTABLE void take_in_outputs(bool active, const Move& move, T* y0_bar, T* y1_bar,
                                        T (*k_bar)[rows]) {
    const Step<M, rows>& step = move.step;
    T terms[M::terms][rows]{}, terms_bar[M::terms][rows]{};
    if (move.interpolates) interpolant_terms<T>(M::method(), rows, step.h, step.y0, step.y1, step.k, terms);
    const auto basis_at = [&](bool inside, double t) {
      return Basis<T, M::terms>(inside ? static_cast<T>(t - step.t) / step.h.value : 0);
    };
    if (M::guards > 0 && move.steps && move.end != step.t_next) {
      const Basis<T, M::terms> basis = basis_at(true, move.end);
      COSTATE_EACH(i, rows) basis.reverse(y1_bar[i], y0_bar[i], terms_bar, i), y1_bar[i] = 0;
    }
    const auto is_mine = [&] {
      return active && (M::has_events ? output_ >= move.first_output : member_.before(step.t, next_time_));
    };
    while (any(is_mine())) {
      begin_turn<together>();
      const bool mine = is_mine();
      const double time = M::stops && member_.before(move.end, next_time_) ? move.end : next_time_;
      const bool inside = mine && move.steps && time != step.t_next;
      const Basis<T, M::terms> basis = basis_at(inside, time);
      T y[rows], bar[rows + M::own_parameters];
      COSTATE_EACH(i, rows) y[i] = inside ? basis.value(step.y0[i], terms, i) : step.y1[i];
      pull_output(mine, y, bar);
      COSTATE_EACH(i, rows)
      inside ? basis.reverse(bar[i], y0_bar[i], terms_bar, i) : void(y1_bar[i] += bar[i]);
    }
    if (move.interpolates)
      reverse_interpolant_terms<T>(M::method(), rows, step.h, terms_bar, y0_bar, y1_bar, k_bar);
  }

  const Member<M>& member_;
  const Warp& warp_;
  int output_;
  double next_time_;
  T carried_[rows]{};
};

}  // namespace costate::detail::ensemble
