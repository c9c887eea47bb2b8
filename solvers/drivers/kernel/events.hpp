// The environment of crossings.hpp and instant.hpp for one member of an ensemble. Freestanding.
#pragma once

#include "solvers/drivers/kernel/member.hpp"
#include "solvers/events/instant.hpp"

namespace costate::detail::ensemble {

/// At a start, a stop or a cut, a member takes the outputs that come before its events, then its jumps, then
/// the other outputs.
enum class Phase : unsigned char { arriving, jumping, leaving, stepping };

struct EventProgress {
  History history;
  int due;     ///< The next entry of the agenda.
  int output;  ///< The next to be written. Only a checkpoint's is kept up to date.
  unsigned count;
  Phase phase;
  bool stopped;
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
                       live = M::live;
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
        defect(memory.defect) {}

  static COSTATE_PORTABLE int direction(int guard) { return M::direction(guard); }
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
    tolerances[i] = atol[i] + static_cast<T>(member.task.rtol) * ::fabs(y[i]);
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
};

}  // namespace costate::detail::ensemble
