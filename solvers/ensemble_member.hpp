// One member of an ensemble, solved by one thread. Freestanding: NVRTC compiles it for GPUs, and the host's
// compiler for CPU threads. M is the generated model; sensitivity/ensemble_source.cpp writes it.
//
// The state has M::width entries: M::rows of the system's own, then as many for each tangent.
#pragma once

#include "solvers/controller.hpp"
#include "solvers/ensemble_task.hpp"
#include "solvers/runge_kutta.hpp"
#include "src/graph/operations.hpp"

namespace costate::detail::ensemble {

constexpr double time_epsilon = 0x1p-52;

template <class M>
struct Arguments {
  Task task;
  Column columns[M::columns + 1];
  double atol[M::rows];
  typename M::T parameters[M::parameters_in_argument + 1];
};

template <class T>
COSTATE_PORTABLE bool is_finite(T x) {
  return x - x == 0;
}

template <class T>
COSTATE_PORTABLE bool all_finite(const T* x, int n) {
  T poison = 0;
  COSTATE_EACH(i, n) poison += 0 * x[i];
  return poison == 0;
}

/// A member's inputs.
template <class M>
struct Member {
  using T = typename M::T;

  const Arguments<M>& arguments;
  const Task& task;
  const T* p;
  long long index, first;  ///< `first` is the number of its first observation.
  const double* times;
  const int* order;
  int count, stride = 1;
  double start, end;
  T given[M::rows]{}, own[M::own + 1]{};

  COSTATE_PORTABLE Member(const Arguments<M>& arguments, const T* p, long long index)
      : arguments(arguments), task(arguments.task), p(p), index(index) {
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
  }

  // Outputs are numbered in the order in which the solve reaches them.
  COSTATE_PORTABLE long long observation(int output) const { return first + order[output * stride]; }
  COSTATE_PORTABLE double time(int output) const { return times[order[output * stride]]; }
  /// The same, with a time that is never reached beyond either end.
  COSTATE_PORTABLE double time_or_never(int output) const {
    return output < 0       ? -stride * COSTATE_INFINITY
           : output < count ? time(output)
                            : stride * COSTATE_INFINITY;
  }
  COSTATE_PORTABLE bool before(double a, double b) const { return stride > 0 ? a < b : a > b; }

  /// The first breakpoint on the way from t to `limit`, or `limit`.
  COSTATE_PORTABLE double next_stop(double t, double limit) const {
    for (int i = 0; i < task.breakpoint_count; ++i) {
      const double at = task.breakpoints[i];
      if (limit > t ? at > t && at < limit : at < t && at > limit) limit = at;
    }
    return limit;
  }
};

/// The time of a stage. Where the right-hand side jumps, it keeps a few roundings inside its step.
template <class M>
COSTATE_PORTABLE typename M::T stage_time(double t, double t_next, double c) {
  using T = typename M::T;
  const double at = c == 1 ? t_next : t + c * (t_next - t);
  if (!M::one_sided) return static_cast<T>(at);
  const double low = ::fmin(t, t_next), high = ::fmax(t, t_next);
  const double margin = ::fmin((high - low) / 2, (sizeof(T) == 4 ? 0x1p-21 : 0x1p-49) * ::fmax(-low, high));
  return static_cast<T>(::fmin(::fmax(at, low + margin), high - margin));
}

template <class M>
struct RareCall {
  typename M::T y[M::width], own[M::own + 1], rate[M::width];
};

template <class M>
COSTATE_APART void call_rhs(typename M::T t, const typename M::T* p, RareCall<M>& call) {
  M::template rhs<(M::kept_stages > 0)>(t, call.y, call.own, p, nullptr, call.rate);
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

/// A trial step of `Width` entries.
template <class M, int Width>
struct Step {
  using T = typename M::T;

  double t, t_next;
  Uniform<T> h;
  T y0[Width], y1[Width], k[M::stages][Width];

  /// Evaluates the stages from `First` to `Last`. Leaves the last one's state in `y`.
  template <int First, int Last>
  COSTATE_PORTABLE void evaluate(const Member<M>& member, T* y) {
    COSTATE_STAGES
    for (int s = First; s <= Last; ++s) {
      T slope[Width];
      stage_state<T>(M::method(), s, Width, h, y0, k, y);
      const T time = stage_time<M>(t, t_next, M::method().c[s]);
      if constexpr (Width == M::width && First == 1) {
        M::rhs(time, y, member.own, member.p, nullptr, slope);
      } else {
        rare_rate<Width>(member, time, y, slope);
      }
      COSTATE_EACH(i, Width) k[s][i] = slope[i];
    }
  }

  COSTATE_PORTABLE void take(const Member<M>& member) { evaluate<1, M::last>(member, y1); }

  COSTATE_PORTABLE void extend(const Member<M>& member) {
    T y[Width];
    evaluate<M::last + 1, M::stages - 1>(member, y);
  }
};

/// All that a solve needs to go on. A checkpoint is a copy of it.
template <class M>
struct Cursor {
  double t, size, origin, stop;
  unsigned steps, rejected, evaluations, grid;
  Controller controller;
  bool probe_dropped;
  typename M::T y[M::width], slope[M::width];
};

template <class M>
class Walker {
 public:
  using T = typename M::T;

  COSTATE_PORTABLE explicit Walker(const Member<M>& member)
      : at{member.start,
           M::fixed ? member.task.step : member.task.first_step,
           member.start,
           member.start,
           0,
           0,
           0,
           0,
           {},
           false,
           {},
           {}},
        member_(member) {
    M::initial(0, member.given, member.own, member.p, nullptr, at.y);
    M::tolerances(0, nullptr, member.own, member.p, nullptr, tolerance_);
  }

  /// Steps until the end, a failure, or `until` accepted steps. `client.accept(step)` sees each of those, and
  /// may fail the member; `client.next_time` is where it next needs to see one.
  template <class Client>
  COSTATE_PORTABLE void advance(unsigned until, Client& client, MemberOutcome& outcome) {
    while (at.t != member_.end && at.steps < until && outcome.ending == Ending::ok) {
      if (at.steps + at.rejected >= member_.task.max_steps)
        return fail(Ending::max_steps, During::forward, outcome);
      if (at.t == at.stop) restart();
      if (M::fixed && !M::reverses) run_ahead(client.next_time);
      Step<M, M::width> step;
      step.t = at.t;
      step.t_next = M::fixed ? grid_point<double>(at.origin, at.grid + 1, at.size, at.stop, time_epsilon)
                             : step_end(at.t, at.size, at.stop);
      step.h = {static_cast<T>(step.t_next - step.t)};
      begin(step);
      step.take(member_);
      at.evaluations += M::last;
      if (!judge(step, outcome)) continue;
      client.accept(step, outcome);
      finish(step);
      at.t = step.t_next;
      ++at.steps;
      ++at.grid;
    }
  }

  Cursor<M> at;

 private:
  /// The tolerance of a tangent is that of the state, for a change of the size that matters.
  struct Tolerance {
    const double* atol;
    const T* factor;
    COSTATE_PORTABLE T operator[](int i) const {
      return static_cast<T>(atol[i % M::rows]) * factor[i / M::rows];
    }
  };

  COSTATE_PORTABLE void begin(Step<M, M::width>& step) const {
    COSTATE_EACH(i, M::width) step.y0[i] = at.y[i];
    COSTATE_EACH(i, M::width) step.k[0][i] = at.slope[i];
  }

  COSTATE_PORTABLE void finish(const Step<M, M::width>& step) {
    COSTATE_EACH(i, M::width) at.y[i] = step.y1[i];
    COSTATE_EACH(i, M::width) at.slope[i] = step.k[M::last][i];
  }

  COSTATE_PORTABLE void fail(Ending ending, During during, MemberOutcome& outcome) const {
    outcome = {at.t, static_cast<float>(at.size), ending, during};
  }

  COSTATE_PORTABLE void restart() {
    at.origin = at.t;
    at.stop = member_.next_stop(at.t, member_.end);
    at.grid = 0;
    rare_rate<M::width>(member_, stage_time<M>(at.t, at.stop, 0), at.y, at.slope);
    ++at.evaluations;
    if (!M::fixed && at.size == 0) choose_first_step();
  }

  COSTATE_PORTABLE float norm(const T* values) const {
    float worst = 0;
    COSTATE_EACH(i, M::rows) {
      const T tolerance =
          static_cast<T>(member_.arguments.atol[i]) + static_cast<T>(member_.task.rtol) * ::fabs(at.y[i]);
      worst = worse(worst, static_cast<float>(rough_quotient(::fabs(values[i]), tolerance)));
    }
    return worst;
  }

  COSTATE_PORTABLE void choose_first_step() {
    const double span = ::fabs(member_.end - member_.start), room = ::fabs(at.stop - at.t);
    const float slope = norm(at.slope),
                trial = ::fminf(trial_step(norm(at.y), slope, static_cast<float>(span)),
                                static_cast<float>(room));
    T y[M::rows], change[M::rows];
    COSTATE_EACH(i, M::rows) y[i] = at.y[i] + static_cast<T>(member_.stride * trial) * at.slope[i];
    rare_rate<M::rows>(
        member_, stage_time<M>(at.t, at.stop, ::fmin(rough_quotient<double>(trial, room), 0.999)), y, change);
    ++at.evaluations;
    COSTATE_EACH(i, M::rows) change[i] -= at.slope[i];
    at.size = ::fmax(static_cast<double>(first_step(trial, slope, norm(change), M::order)),
                     16 * smallest_step(at.t, span, time_epsilon));
  }

  /// Takes the fixed steps that end well before `until` and the stop, with no thought of either.
  COSTATE_PORTABLE void run_ahead(double until) {
    const double room = ::fabs((member_.before(until, at.stop) ? until : at.stop) - at.t) / at.size - 1.5;
    const unsigned allowed = member_.task.max_steps - at.steps - 1;
    if (!(room >= 1) || stumbled_ || allowed == 0) return;
    const unsigned count = room < allowed ? static_cast<unsigned>(room) : allowed;
    const double h = member_.stride * at.size;
    const Cursor<M> before = at;
    for (unsigned done = 0; done < count; ++done) {
      Step<M, M::width> step;
      step.t = at.origin + (at.grid + done) * h;
      step.t_next = step.t + h;
      step.h = {static_cast<T>(h)};
      begin(step);
      step.take(member_);
      finish(step);
    }
    at.grid += count;
    at.steps += count;
    at.evaluations += count * M::last;
    at.t = at.origin + at.grid * h;
    stumbled_ = !all_finite(at.y, M::width) || !all_finite(at.slope, M::width);
    if (stumbled_) at = before;  // Go again step by step, to learn when it failed.
  }

  /// Whether the step is accepted. Chooses the next size, or fails the member.
  COSTATE_PORTABLE bool judge(const Step<M, M::width>& step, MemberOutcome& outcome) {
    T errors[M::width], scratch[M::width];
    step_errors<T, float>(M::method(), M::width, step.h, step.y0, step.y1, step.k,
                          static_cast<T>(member_.task.rtol), Tolerance{member_.arguments.atol, tolerance_},
                          errors, scratch);
    float state = 0, tangent = 0;
    COSTATE_EACH(i, M::width) {
      const float error = M::fixed ? static_cast<float>(0 * step.y1[i] + 0 * step.k[M::last][i])
                                   : static_cast<float>(errors[i]);
      (i < M::rows ? state : tangent) = worse(i < M::rows ? state : tangent, error);
    }
    const double taken = ::fabs(step.t_next - step.t),
                 least = smallest_step(at.t, ::fabs(member_.end - member_.start), time_epsilon);
    if (M::probes && is_finite(state)) {
      tangent *= static_cast<float>(member_.task.probe_weight);
      const bool lost = !all_finite(step.y1 + M::rows, M::width - M::rows) || tangent != tangent;
      at.probe_dropped = at.probe_dropped || lost || (state <= 1 && tangent > 1 && taken < 8 * least);
    }
    const float error = at.probe_dropped ? state : worse(state, tangent);
    const bool accepted = error <= 1;
    at.rejected += accepted ? 0 : 1;
    if (!M::fixed) {
      const double wanted = taken * at.controller.factor(accepted, error, M::order);
      at.size = accepted && step.t_next == at.stop && at.size > wanted ? at.size : wanted;
    }
    const bool stuck =
        M::fixed ? !accepted || taken == 0 : at.size < least && !(accepted && step.t_next == member_.end);
    if (!stuck && (accepted || all_finite(at.slope, M::probes ? M::rows : M::width))) return accepted;
    fail(stuck && error == error ? Ending::step_too_small : Ending::not_finite,
         state <= 1 && !accepted ? During::tangent : During::forward, outcome);
    return false;
  }

  const Member<M>& member_;
  T tolerance_[M::width / M::rows];
  bool stumbled_ = false;
};

}  // namespace costate::detail::ensemble
