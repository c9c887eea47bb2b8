// What one GPU thread reads of its member, and the arithmetic of one of its steps. Freestanding; model.hpp
// describes M.
#pragma once

#include "solvers/drivers/kernel/model.hpp"
#include "src/graph/operations.hpp"

namespace costate::detail::ensemble {

template <class M>
struct Arguments {
  Task task;
  Column columns[M::columns + 1];
  double atol[M::rows];
  typename M::T parameters[M::parameters_in_argument + 1];
};

/// A member's inputs.
template <class M>
struct Member {
  using T = typename M::T;

  const Arguments<M>& arguments;
  const Task& task;
  const T* p;
  const Warp& warp;
  long long index, first;  ///< `first` is the number of its first observation.
  const double* times;
  const int* order;
  int count, stride = 1;
  double start, end;
  const double* schedule = nullptr;  ///< Its entries.
  T given[M::rows]{}, own[M::own + 1]{};

  COSTATE_PORTABLE Member(const Arguments<M>& arguments, const T* p, const Warp& warp, long long index)
      : arguments(arguments), task(arguments.task), p(p), warp(warp), index(index) {
    const bool shared = task.offsets == nullptr;
    count = shared ? task.count : static_cast<int>(task.offsets[index + 1] - task.offsets[index]);
    first = shared ? index * count : task.offsets[index] - task.offsets[0];
    times = task.times + (shared ? 0 : first);
    order = task.order + (shared ? 0 : first);
    start = end = task.starts == nullptr ? task.start : task.starts[index];
    if (count > 0) end = time(count - 1) > start ? time(count - 1) : time(0);
    if (end < start) {
      order += count - 1;
      stride = -1;
    }
    M::load_member(arguments.columns, index, given, own);
    if constexpr (M::has_events) {
      schedule =
          task.schedule +
          (task.schedule_offsets == nullptr ? 0 : task.schedule_offsets[index] - task.schedule_offsets[0]);
      COSTATE_EACH(i, M::input_rows) given[M::first_input_row + i] = static_cast<T>(*schedule++);
    }
    if constexpr (M::sizes > 0) {
      const auto last = static_cast<T>(end);
      M::template find_sizes<true>(static_cast<T>(start), given, own, p, &last, own + M::own - M::sizes);
    }
  }

  COSTATE_PORTABLE double first_step() const {
    if constexpr (M::first_step >= 0 && !M::fixed) {
      if (own[M::first_step] > 0) return own[M::first_step];
    }
    return task.first_step;
  }

  // Outputs are numbered in the order in which the solve reaches them.
  COSTATE_PORTABLE int slot(int output) const { return order[output * stride] & ~before_events; }
  COSTATE_PORTABLE bool precedes_events(int output) const {
    return (order[output * stride] & before_events) != 0;
  }
  COSTATE_PORTABLE long long observation(int output) const { return first + slot(output); }
  COSTATE_PORTABLE double time(int output) const { return times[slot(output)]; }
  /// The same, with a time that is never reached beyond either end.
  COSTATE_PORTABLE double time_or_never(int output) const {
    return output < 0       ? -stride * COSTATE_INFINITY
           : output < count ? time(output)
                            : stride * COSTATE_INFINITY;
  }
  COSTATE_PORTABLE bool before(double a, double b) const { return stride > 0 ? a < b : a > b; }

  COSTATE_PORTABLE bool closes(int output) const { return task.closes != 0 && slot(output) == count - 1; }
  /// `reached` is the time of a stop, or else the end.
  COSTATE_PORTABLE bool is_beyond(int output, double reached) const {
    return M::stops && before(reached, time(output)) && !closes(output);
  }

  /// Writes what the loss reads at an output: M::data numbers, then the marks.
  COSTATE_PORTABLE void load_output(int output, bool stopped, double reached, T* extra) const {
    const bool counts = M::pulls_states || !(closes(output) || is_beyond(output, reached)),
               last = output == count - 1;
    if (counts)
      M::load_data(arguments.columns, observation(output) - (M::pulls_states ? 0 : task.closes * index),
                   extra);
    extra[M::data + mark_counts] = counts ? 1 : 0;
    extra[M::data + mark_last] = last ? 1 : 0;
    extra[M::data + mark_stopped] = last && stopped ? 1 : 0;
  }

  /// The first breakpoint on the way from t to `limit`, or `limit`.
  COSTATE_PORTABLE double next_stop(double t, double limit) const {
    for (int i = 0; i < task.breakpoint_count; ++i) {
      const double at = task.breakpoints[i];
      if (limit > t ? at > t && at < limit : at < t && at > limit) limit = at;
    }
    return limit;
  }
};

/// Begins each turn of a loop that a warp goes through together. Without it the compiler may merge that loop
/// with one inside it, which the threads leave one by one, and ptxas 13 then never brings them together
/// again.
template <bool Together>
COSTATE_PORTABLE void begin_turn() {
  if (Together) Warp::sync();
}

/// Whether a loop goes on. Where threads step together, all of a warp go through it as often as the busiest.
template <class M>
COSTATE_PORTABLE bool any_steps(bool steps) {
  return M::multiplies_in_warps ? Warp::any(steps) : steps;
}

/// Where the right-hand side jumps, a time keeps a few roundings inside the interval from a to b.
template <class M>
COSTATE_PORTABLE double inside(double t, double a, double b) {
  if (!M::one_sided) return t;
  const double low = ::fmin(a, b), high = ::fmax(a, b);
  const double margin =
      ::fmin((high - low) / 2, (sizeof(typename M::T) == 4 ? 0x1p-21 : 0x1p-49) * ::fmax(-low, high));
  return ::fmin(::fmax(t, low + margin), high - margin);
}

template <class M>
COSTATE_PORTABLE typename M::T stage_time(double t, double t_next, double c) {
  return static_cast<typename M::T>(inside<M>(c == 1 ? t_next : t + c * (t_next - t), t, t_next));
}

template <class M>
struct RareCall {
  typename M::T y[M::width], own[M::own + 1], rate[M::width];
};

template <class M>
COSTATE_APART void call_rhs(typename M::T t, const typename M::T* p, RareCall<M>& call) {
  M::template rhs<M::rolled>(t, call.y, call.own, p, nullptr, call.rate);
}

/// The right-hand side outside the main stages. A large one is called, not repeated, to save compiling it
/// again.
template <int Width, class M>
COSTATE_PORTABLE void rare_rate(const Member<M>& member, typename M::T t, const typename M::T* y,
                                typename M::T* out) {
  RareCall<M> call;
  COSTATE_EACH(i, M::width) call.y[i] = i < Width ? y[i] : 0;
  COSTATE_EACH(i, M::own) call.own[i] = member.own[i];
  call_rhs(t, member.p, call);
  COSTATE_EACH(i, Width) out[i] = call.rate[i];
}

/// The tolerance of a tangent is that of the state, for a change of the size that matters.
template <class M>
struct Tolerance {
  using T = typename M::T;

  const double* given;
  const T* automatic;  ///< For each group of rows.
  const T* factor;     ///< For the state, and for each tangent.

  COSTATE_PORTABLE T operator[](int i) const {
    const int row = i % M::rows;
    return (row < M::scaled_rows ? automatic[M::group_of(row)] : static_cast<T>(given[row])) *
           factor[i / M::rows];
  }
};

/// A step of `Width` entries.
template <class M, int Width>
struct Step {
  using T = typename M::T;

  double t, t_next;
  Uniform<T> h;
  T y0[Width], y1[Width];
  T k[M::stages][Width];

  COSTATE_PORTABLE T time_of(int s) const { return stage_time<M>(t, t_next, M::method().c[s]); }

  /// The state at a stage whose slope is known.
  COSTATE_PORTABLE void state_of(int s, T* y) const {
    stage_state<T>(M::method(), s, Width, h, y0, k, y);
    if (M::implicit && s > 0)
      COSTATE_EACH(i, Width) y[i] += static_cast<T>(M::method().diagonal) * h.value * k[s][i];
  }

  /// Evaluates the stages from `First` to `Last`. Leaves the last one's state in `y`.
  template <int First, int Last>
  COSTATE_PORTABLE void evaluate(const Member<M>& member, T* y) {
    COSTATE_STAGES
    for (int s = First; s <= Last; ++s) {
      T slope[Width];
      stage_state<T>(M::method(), s, Width, h, y0, k, y);
      if constexpr (Width == M::width && First == 1 && M::multiplies_in_warps) {
        M::rhs_in_warp(time_of(s), y, member.own, member.p, nullptr, slope, member.warp, nullptr);
      } else if constexpr (Width == M::width && First == 1) {
        M::rhs(time_of(s), y, member.own, member.p, nullptr, slope);
      } else {
        rare_rate<Width>(member, time_of(s), y, slope);
      }
      COSTATE_EACH(i, Width) k[s][i] = slope[i];
    }
  }

  COSTATE_PORTABLE void take(const Member<M>& member) { evaluate<1, M::last>(member, y1); }

  /// Adds the stages that only the interpolant needs.
  COSTATE_PORTABLE void extend(const Member<M>& member) {
    T y[Width];
    evaluate<M::last + 1, M::stages - 1>(member, y);
  }
};

}  // namespace costate::detail::ensemble
