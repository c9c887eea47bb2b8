// The discrete adjoint of one member, in its thread. Freestanding; the equations are in discrete.cpp.
//
// Where threads sum weight gradients together, all of a warp go through each loop as often as the busiest,
// and those with nothing to do have a zero cotangent.
#pragma once

#include "sensitivity/ensemble_sums.hpp"
#include "solvers/ensemble_member.hpp"

namespace costate::detail::ensemble {

/// A member's latest steps, in a ring, and checkpoints from which the earlier ones can be taken again.
/// Checkpoints are evenly spaced; when their slots are full, every other one goes.
template <class M>
class Tape {
 public:
  using T = typename M::T;
  static_assert(sizeof(Cursor<M>) <= checkpoint_bytes(M::width, sizeof(T)));

  COSTATE_PORTABLE Tape(const Task& task, long long lane)
      : task_(task), lane_(lane), spacing_(task.tape_steps) {}

  COSTATE_PORTABLE unsigned capacity() const { return task_.tape_steps; }

  /// `stages` says how many have been evaluated.
  COSTATE_PORTABLE void write(unsigned slot, const Step<M, M::width>& step, int stages) const {
    time(slot) = step.t;
    COSTATE_EACH(i, M::rows) number(slot, i) = step.y0[i];
    COSTATE_EACH(s, M::kept_stages) {
      if (s < stages) COSTATE_EACH(i, M::rows) number(slot, (s + 1) * M::rows + i) = step.k[s][i];
    }
  }

  COSTATE_PORTABLE double& time(unsigned slot) const {
    return reinterpret_cast<double*>(task_.tape)[slot * task_.tape_lanes + lane_];
  }

  COSTATE_PORTABLE T& number(unsigned slot, int entry) const {
    char* numbers =
        task_.tape +
        (8LL * capacity() + checkpoint_slots * checkpoint_bytes(M::width, sizeof(T))) * task_.tape_lanes;
    return reinterpret_cast<T*>(
        numbers)[(static_cast<long long>(slot) * (M::kept_stages + 1) * M::rows + entry) * task_.tape_lanes +
                 lane_];
  }

  /// Keeps the cursor if a checkpoint is due. The start needs none.
  COSTATE_PORTABLE void offer(const Cursor<M>& cursor) {
    if (cursor.steps % spacing_ != 0) return;
    if (cursor.steps / spacing_ <= checkpoint_slots) return copy(cursor, checkpoint(cursor.steps / spacing_));
    COSTATE_STAGES
    for (int number = 1; 2 * number <= checkpoint_slots; ++number)
      copy(checkpoint(2 * number), checkpoint(number));
    spacing_ *= 2;
  }

  /// Moves to the last checkpoint at or before `steps`. False if that is the start.
  COSTATE_PORTABLE bool rewind(unsigned steps, Cursor<M>& cursor) const {
    if (steps >= spacing_) copy(checkpoint(steps / spacing_), cursor);
    return steps >= spacing_;
  }

 private:
  /// Field by field: NVRTC would copy the whole byte by byte.
  static COSTATE_PORTABLE void copy(const Cursor<M>& from, Cursor<M>& to) {
    to.t = from.t, to.size = from.size, to.origin = from.origin, to.stop = from.stop;
    to.steps = from.steps, to.rejected = from.rejected, to.evaluations = from.evaluations,
    to.grid = from.grid;
    to.controller = from.controller, to.probe_dropped = from.probe_dropped;
    COSTATE_EACH(i, M::width) to.y[i] = from.y[i], to.slope[i] = from.slope[i];
  }

  COSTATE_PORTABLE Cursor<M>& checkpoint(unsigned number) const {
    return reinterpret_cast<Cursor<M>*>(
        task_.tape + 8LL * capacity() * task_.tape_lanes)[(number - 1) * task_.tape_lanes + lane_];
  }

  const Task& task_;
  long long lane_;
  unsigned spacing_;
};

template <class M>
class Adjoint {
 public:
  using T = typename M::T;
  static constexpr int rows = M::rows;

  COSTATE_PORTABLE Adjoint(const Member<M>& member, const Warp& warp)
      : member_(member), warp_(warp), output_(member.count - 1), next_time_(member.time_or_never(output_)) {
    if constexpr (M::integral_row >= 0) costate[M::integral_row] = member.count > 0 ? 1 : 0;
  }

  static COSTATE_PORTABLE bool any(bool condition) {
    return M::cooperates ? Warp::any(condition) : condition;
  }

  /// Goes back through the step in `slot`, which ends at t. Leaves t at its start.
  COSTATE_PORTABLE void reverse(bool active, const Tape<M>& tape, unsigned slot, double& t) {
    Step<M, rows> step{};
    step.t_next = t;
    step.t = t = active ? tape.time(slot) : t;
    step.h = {static_cast<T>(step.t_next - step.t)};
    int inner = output_;
    double inner_time = next_time_;
    while (active && inner_time == step.t_next) inner_time = member_.time_or_never(--inner);
    const bool interpolates = active && member_.before(t, inner_time);
    if (active) recall(tape, slot, interpolates, step);

    T y0_bar[rows]{}, y1_bar[rows], k_bar[M::stages][rows]{};
    COSTATE_EACH(i, rows) y1_bar[i] = active ? costate[i] : 0;
    take_in_outputs(active, interpolates, step, y0_bar, y1_bar, k_bar);

    const bool extended = any(interpolates);
    COSTATE_STAGES
    for (int s = M::stages - 1; s >= 0; --s) {
      if (s > M::last && !extended) continue;
      T bar[rows + M::own_parameters]{};
      if (s < M::last || extended) {
        T y[rows], cotangent[rows];
        stage_state<T>(M::method(), s, rows, step.h, step.y0, step.k, y);
        COSTATE_EACH(i, rows) cotangent[i] = k_bar[s][i];
        M::pull_rhs(stage_time<M>(step.t, step.t_next, M::method().c[s]), y, member_.own, member_.p,
                    cotangent, bar, warp_, sums);
        add_own(bar);
      }
      if (s == M::last) COSTATE_EACH(i, rows) bar[i] += y1_bar[i];
      reverse_stage_state<T>(M::method(), s, rows, step.h, bar, y0_bar, k_bar);
    }
    if (!active) return;
    evaluations += interpolates ? M::stages : M::last;
    COSTATE_EACH(i, rows) costate[i] = y0_bar[i];
  }

  /// Goes on through the outputs at the start and the initial state. The costate is then that of the given
  /// values.
  COSTATE_PORTABLE void finish(bool active) {
    T y[M::width], bar[rows + M::own_parameters];
    M::initial(0, member_.given, member_.own, member_.p, nullptr, y);
    while (any(active && output_ >= 0)) {
      pull_output(active && output_ >= 0, y, bar);
      COSTATE_EACH(i, rows) costate[i] += bar[i];
    }
    COSTATE_EACH(i, rows) y[i] = active ? costate[i] : 0;
    M::pull_initial(0, member_.given, member_.own, member_.p, y, bar, warp_, sums);
    add_own(bar);
  }

  T costate[rows + M::own_parameters]{};  ///< Then the gradient by the member's own parameters.
  T sums[M::sums + 1]{};
  unsigned evaluations = 0;

 private:
  COSTATE_PORTABLE void add_own(const T* bar) {
    COSTATE_EACH(i, M::own_parameters) costate[rows + i] += bar[rows + i];
  }

  COSTATE_PORTABLE void recall(const Tape<M>& tape, unsigned slot, bool interpolates,
                               Step<M, rows>& step) const {
    COSTATE_EACH(i, rows) step.y0[i] = tape.number(slot, i);
    if constexpr (M::kept_stages > 0) {
      COSTATE_EACH(s, M::stages) {
        if (s <= M::last || interpolates)
          COSTATE_EACH(i, rows) step.k[s][i] = tape.number(slot, (s + 1) * rows + i);
      }
      stage_state<T>(M::method(), M::last, rows, step.h, step.y0, step.k, step.y1);
    } else {
      rare_rate<rows>(member_, stage_time<M>(step.t, step.t_next, 0), step.y0, step.k[0]);
      step.take(member_);
      if (interpolates) step.extend(member_);
    }
  }

  COSTATE_PORTABLE void pull_output(bool active, const T* y, T* bar) {
    T data[M::data + 1]{};
    if (active) M::load_data(member_.arguments.columns, member_.observation(output_), data);
    data[M::data] = active ? 1 : 0;
    M::pull_score(static_cast<T>(active ? next_time_ : 0), y, member_.own, member_.p, data, bar, warp_, sums);
    add_own(bar);
    if (active) next_time_ = member_.time_or_never(--output_);
  }

  COSTATE_PORTABLE void take_in_outputs(bool active, bool interpolates, const Step<M, rows>& step, T* y0_bar,
                                        T* y1_bar, T (*k_bar)[rows]) {
    T terms[M::terms][rows]{}, terms_bar[M::terms][rows]{};
    if (interpolates) interpolant_terms<T>(M::method(), rows, step.h, step.y0, step.y1, step.k, terms);
    while (any(active && member_.before(step.t, next_time_))) {
      const bool mine = active && member_.before(step.t, next_time_),
                 inside = mine && next_time_ != step.t_next;
      const Basis<T, M::terms> basis(inside ? static_cast<T>(next_time_ - step.t) / step.h.value : 0);
      T y[rows], bar[rows + M::own_parameters];
      COSTATE_EACH(i, rows) y[i] = inside ? basis.value(step.y0[i], terms, i) : step.y1[i];
      pull_output(mine, y, bar);
      COSTATE_EACH(i, rows)
      inside ? basis.reverse(bar[i], y0_bar[i], terms_bar, i) : void(y1_bar[i] += bar[i]);
    }
    if (interpolates)
      reverse_interpolant_terms<T>(M::method(), rows, step.h, terms_bar, y0_bar, y1_bar, k_bar);
  }

  const Member<M>& member_;
  const Warp& warp_;
  int output_;
  double next_time_;
};

}  // namespace costate::detail::ensemble
