// The environment of event_driver.hpp for the member of a GPU thread. Freestanding.
#pragma once

#include "solvers/drivers/kernel/member.hpp"
#include "solvers/events/event_driver.hpp"

namespace costate::detail::ensemble {

struct EventProgress {
  History history;
  int due;     ///< The next entry of the schedule.
  int output;  ///< The next to be written. Only a checkpoint's is kept up to date.
  Phase phase;
};

/// What lasts from one move to the next.
template <class M>
struct EventMemory : EventProgress {
  Watch<typename M::T> watch[M::guards + 1];
  typename M::T defect[M::live];
};

/// Room for it in a checkpoint, in either precision.
constexpr int event_memory_bytes(int live, int guards) {
  return static_cast<int>(sizeof(EventProgress) + (guards + 1) * sizeof(Watch<double>) +
                          live * sizeof(double));
}

template <class M>
struct Events {
  using T = typename M::T;
  static constexpr int guards = M::guards, switches = M::switches, first_stop = M::first_stop, rows = M::rows,
                       live = M::live, cue_size = M::cue;
  static constexpr bool timed = M::timed, curved = M::curved, differentiates = M::differentiates,
                        is_explicit = !M::implicit && !M::fixed;
  static constexpr int input_size = M::cue + 2 * live;

  /// The rate is kept at `slope`.
  COSTATE_PORTABLE Events(const Member<M>& member, const Tolerance<M>& atol, EventMemory<M>& memory, T* slope)
      : member(member),
        atol(atol),
        forward(member.stride),
        watch(memory.watch),
        history(&memory.history),
        rate(slope),
        defect(memory.defect),
        due_(memory.due) {}

  static COSTATE_PORTABLE int direction(int guard) { return M::direction(guard); }
  template <class Visit>
  static COSTATE_PORTABLE void each_guarded_row(const Visit& visit) {
    COSTATE_EACH(row, rows) visit(row);
  }
  COSTATE_PORTABLE const double* due() const { return member.schedule + due_ * cue_size; }
  COSTATE_PORTABLE void pass_due() { ++due_; }

  COSTATE_PORTABLE void rhs(double t, const T* y, T* out) const {
    T all[M::rows];
    rare_rate<M::rows>(member, static_cast<T>(t), y, all);
    COSTATE_EACH(i, live) out[i] = all[i];
  }
  COSTATE_PORTABLE void values(double t, const T* y, T* out) const {
    M::template guard_values<true>(static_cast<T>(t), y, member.own, member.p, nullptr, out);
  }
  COSTATE_PORTABLE void slopes(double t, const T* y, const T* rates, T* out) const {
    M::template guard_slopes<true>(static_cast<T>(t), y, member.own, member.p, rates, out);
  }

  COSTATE_PORTABLE void noises(double t, const T* y, T* out) const {
    T tolerances[live];
    COSTATE_EACH(i, live)
    tolerances[i] = atol[i] + static_cast<T>(member.task.settings.rtol) * ::fabs(y[i]);
    M::template guard_noises<true>(static_cast<T>(t), y, member.own, member.p, tolerances, out);
  }

  COSTATE_PORTABLE bool act(double t, const T* cue, T* y) {
    COSTATE_EACH(i, M::width) previous[i] = y[i];
    M::template act<true>(static_cast<T>(t), previous, member.own, member.p, cue, y);
    return all_finite(y, M::rows);
  }

  COSTATE_PORTABLE void jumped(double t, const T* /*cue*/, T* y) const {
    if constexpr (M::width > M::rows)
      M::template jump_tangents<true>(static_cast<T>(t), previous, member.own, member.p, inputs, y + M::rows);
  }

  const Member<M>& member;
  const Tolerance<M> atol;
  const int forward;
  Watch<T>* const watch;
  History* const history;
  T *const rate, *const defect;
  T samples[5][guards + 1];
  T previous[M::width];        ///< The state before the jump.
  T inputs[input_size + 1]{};  ///< Its cue, and the rates on both sides.
  T *const before = inputs + M::cue, *const after = before + live;

 private:
  int& due_;
};

}  // namespace costate::detail::ensemble
