// The ensemble kernel: everything that one thread does for its member. Freestanding.
#pragma once

#include "sensitivity/ensemble_reverse.hpp"
#include "src/graph/operations.hpp"

namespace costate::detail::ensemble {

/// The right-hand side at one end of the span, on its inner side.
template <class M>
COSTATE_PORTABLE void slope_at_end(const Member<M>& member, double t, const typename M::T* y,
                                   typename M::T* slope) {
  rare_rate<M::rows>(member,
                     stage_time<M>(t, member.next_stop(t, t == member.end ? member.start : member.end), 0), y,
                     slope);
}

/// Sees a member's accepted steps: writes or scores their outputs, and tapes them.
template <class M>
struct Observer {
  using T = typename M::T;
  /// The entries that outputs need: not the probe.
  static constexpr int width = M::probes ? M::rows : M::width;

  const Member<M>& member;
  Tape<M> tape;
  bool replays = false;  ///< The outputs have been seen before.
  unsigned slot = 0, extra_evaluations = 0;
  int output = 0;
  double next_time = member.time_or_never(0);
  double loss = 0;
  T by_direction[M::directions + 1]{};
  T by_start = 0, by_end = 0;
  T first_slope[M::rows]{};

  COSTATE_PORTABLE void start(const T* y, MemberOutcome& outcome) {
    if (M::by_initial) slope_at_end(member, member.start, y, first_slope);
    if (!all_finite(y, width))
      outcome = {member.start, 0, Ending::not_finite,
                 all_finite(y, M::rows) ? During::tangent : During::forward};
    while (next_time == member.start && outcome.ending == Ending::ok) observe(y, outcome);
  }

  COSTATE_PORTABLE void accept(Step<M, M::width>& step, MemberOutcome& outcome) {
    const bool interpolates = member.before(next_time, step.t_next);
    T terms[M::terms][width]{};
    if (interpolates) {
      step.extend(member);
      extra_evaluations += M::stages - M::last - 1;
      interpolant_terms<T>(M::method(), width, step.h, step.y0, step.y1, step.k, terms);
    }
    if constexpr (M::reverses) tape.write(slot++, step, interpolates ? M::stages : M::last + 1);
    while (!member.before(step.t_next, next_time) && outcome.ending == Ending::ok) {
      const Basis<T, M::terms> basis(static_cast<T>(next_time - step.t) / step.h.value);
      T y[width];
      COSTATE_EACH(i, width) y[i] = next_time == step.t_next ? step.y1[i] : basis.value(step.y0[i], terms, i);
      observe(y, outcome);
    }
  }

  /// Sets the cursor over outputs for a solve that goes on from t.
  COSTATE_PORTABLE void seek(double t) {
    while (output > 0 && member.before(t, member.time(output - 1))) --output;
    next_time = member.time_or_never(output);
  }

  COSTATE_PORTABLE void observe(const T* y, MemberOutcome& outcome) {
    if (!replays) {
      if (!all_finite(y, M::rows)) return void(outcome = {next_time, 0, Ending::not_finite, During::forward});
      const long long observation = member.observation(output);
      const bool at_end = next_time == member.end,
                 moves = M::by_initial && (at_end || next_time == member.start);
      T slope[M::rows]{};
      if (moves) slope_at_end(member, next_time, y, slope);
      if constexpr (M::scores) {
        score(observation, y, moves, at_end, slope, outcome);
      } else {
        write(observation, y, at_end, slope);
      }
    }
    next_time = member.time_or_never(++output);
  }

  COSTATE_PORTABLE void score(long long observation, const T* y, bool moves, bool at_end, const T* slope,
                              MemberOutcome& outcome) {
    T extra[M::data + M::rows]{}, scores[M::directions + 1];
    M::load_data(member.arguments.columns, observation, extra);
    M::score(static_cast<T>(next_time), y, member.own, member.p, extra, scores);
    if (!is_finite(scores[0])) outcome = {next_time, 0, Ending::not_finite, During::loss};
    loss += scores[0];
    COSTATE_EACH(j, M::directions) by_direction[j] += scores[j + 1];
    if (moves) {
      COSTATE_EACH(i, M::rows) extra[M::data + i] = slope[i];
      M::drift(static_cast<T>(next_time), y, member.own, member.p, extra, scores);
      (at_end ? by_end : by_start) += scores[0];
    }
    if constexpr (M::integral_row >= 0) {
      if (output + 1 < member.count) return;
      loss += y[M::integral_row];
      by_end += slope[M::integral_row];
      COSTATE_EACH(j, M::directions) by_direction[j] += y[(j + 1) * M::rows + M::integral_row];
    }
  }

  /// A state's tangents are a row: one for each direction, then with M::by_initial the start's and the end's.
  COSTATE_PORTABLE void write(long long observation, const T* y, bool at_end, const T* slope) const {
    constexpr int columns = M::directions + (M::by_initial ? 2 : 0);
    COSTATE_EACH(i, M::rows) {
      static_cast<T*>(member.task.states)[observation * M::rows + i] = y[i];
      T* row = static_cast<T*>(member.task.tangents) + (observation * M::rows + i) * columns;
      COSTATE_EACH(j, M::directions) row[j] = y[(j + 1) * M::rows + i];
      if constexpr (M::by_initial) {
        T by_earlier = at_end ? 0 : slope[i];
        COSTATE_EACH(r, M::rows)
        by_earlier -= op::scale(first_slope[r], y[(M::shared_directions + r + 1) * M::rows + i]);
        row[M::directions] = by_earlier;
        row[M::directions + 1] = at_end ? slope[i] : 0;
      }
    }
  }
};

template <class M>
class Job {
 public:
  using T = typename M::T;

  /// A thread beyond the last member does nothing but its share of the warp's sums.
  COSTATE_PORTABLE Job(const Member<M>& member, bool present, const Warp& warp, long long tape_lane)
      : present_(present),
        warp_(warp),
        member_(member),
        walker_(member),
        observer_{member, Tape<M>(member.task, tape_lane)} {}

  /// Adds to the warp's row of sums.
  COSTATE_PORTABLE void run(double* row) {
    if (present_ && member_.task.again != 0) outcome_ = member_.task.outcomes[member_.index];
    const bool left_out = !ok();
    if (ok()) observer_.start(walker_.at.y, outcome_);
    if constexpr (M::reverses) {
      solve_and_reverse(row, left_out);
    } else {
      if (ok()) walker_.advance(~0U, observer_, outcome_);
      count_work();
      if constexpr (M::scores && M::differentiates)
        conclude(observer_.by_direction + M::shared_directions - M::first_given_row, During::tangent);
      if (ok() && !all_finite(observer_.by_direction, M::directions))
        outcome_ = {member_.end, 0, Ending::not_finite, During::tangent};
      COSTATE_EACH(j, M::directions) observer_.by_direction[j] = ok() ? observer_.by_direction[j] : 0;
      if constexpr (M::scores) M::store(warp_, observer_.by_direction, row + totals);
    }
    report(row);
  }

 private:
  COSTATE_PORTABLE bool ok() const { return present_ && outcome_.ending == Ending::ok; }

  COSTATE_PORTABLE void count_work() {
    work_ = {0,
             0,
             {},
             {},
             walker_.at.probe_dropped,
             walker_.at.steps,
             walker_.at.rejected,
             walker_.at.evaluations + observer_.extra_evaluations};
  }

  /// The tape holds one stretch of steps. The first pass solves to the end; each later one takes the steps of
  /// an earlier stretch again, which the same code does in the same way.
  COSTATE_PORTABLE void solve_and_reverse(double* row, bool left_out) {
    Tape<M>& tape = observer_.tape;
    Cursor<M>& at = walker_.at;
    Adjoint<M> adjoint(member_, warp_);
    bool began = false;
    double t = member_.end;
    for (unsigned until = ~0U; Adjoint<M>::any(ok() && until > 0);) {
      while (ok() && at.steps < until && at.t != member_.end) {
        if (!observer_.replays && at.steps > 0) tape.offer(at);
        observer_.slot = 0;
        walker_.advance(at.steps + tape.capacity(), observer_, outcome_);
      }
      if (!observer_.replays) {
        count_work();
        began = ok();
      }
      until = ok() && until > 0 ? at.steps - observer_.slot : 0;
      for (unsigned& slot = observer_.slot; Adjoint<M>::any(ok() && slot > 0);) {
        const bool active = ok() && slot > 0;
        slot -= active ? 1 : 0;
        adjoint.reverse(active, tape, slot, t);
        if (active && !all_finite(adjoint.costate, M::rows))
          outcome_ = {t, 0, Ending::not_finite, During::backward};
      }
      observer_.replays = true;
      if (until > 0 && !tape.rewind(until - tape.capacity(), at)) at = Walker<M>(member_).at;
      if (until > 0) observer_.seek(at.t);
    }
    if (left_out) work_ = outcome_;
    if (!left_out && !began) count_work();
    adjoint.finish(ok());
    work_.backward_evaluations = adjoint.evaluations;
    conclude(adjoint.costate, During::backward);
    spoilt_ = began && !ok();
    M::store(warp_, adjoint.sums, row + totals);
  }

  /// Writes the gradient by the member's given values, which is at by_given[row] from M::first_given_row on.
  COSTATE_PORTABLE void conclude(const T* by_given, During during) {
    constexpr int rows = M::rows + M::own_parameters;
    if (M::by_initial)
      COSTATE_EACH(i, M::rows) observer_.by_start -= op::scale(observer_.first_slope[i], by_given[i]);
    const bool good = all_finite(by_given + M::first_given_row, rows - M::first_given_row) &&
                      is_finite(observer_.by_start + observer_.by_end);
    if (ok() && !good) outcome_ = {member_.start, 0, Ending::not_finite, during};
    if (!present_) return;
    COSTATE_UNROLL
    for (int i = M::first_given_row; i < rows + (M::by_initial ? 2 : 0); ++i) {
      const T value = i < rows ? by_given[i] : i == rows ? observer_.by_start : observer_.by_end;
      static_cast<T*>(member_.task.by_given)[i * member_.task.given_stride + member_.index] =
          ok() ? value : static_cast<T>(COSTATE_NAN);
    }
  }

  COSTATE_PORTABLE void report(double* row) {
    if (present_) {
      member_.task.outcomes[member_.index] = {
          outcome_.time, outcome_.step,  outcome_.ending,   outcome_.during,           work_.probe_dropped,
          work_.steps,   work_.rejected, work_.evaluations, work_.backward_evaluations};
      for (int output = observer_.output; !M::scores && output < member_.count; ++output) {
        COSTATE_EACH(i, M::rows)
        static_cast<T*>(member_.task.states)[member_.observation(output) * M::rows + i] =
            static_cast<T>(COSTATE_NAN);
      }
    }
    const auto add = [&](Total column, auto value) {
      const auto sum = warp_.total(present_ ? value : 0);
      if (warp_.lane == 0) row[column] += sum;
    };
    if (M::scores) add(total_loss, ok() ? observer_.loss : 0);
    add(total_failed, ok() ? 0U : 1U);
    add(total_steps, work_.steps);
    add(total_rejected, work_.rejected);
    add(total_evaluations, work_.evaluations);
    if (!M::reverses) return;
    add(total_spoilt, spoilt_ ? 1U : 0U);
    add(total_probes_dropped, work_.probe_dropped ? 1U : 0U);
    add(total_backward_steps, work_.backward_evaluations > 0 ? work_.steps : 0U);
    add(total_backward_evaluations, work_.backward_evaluations);
  }

  bool present_, spoilt_ = false;
  const Warp& warp_;
  const Member<M>& member_;
  Walker<M> walker_;
  Observer<M> observer_;
  MemberOutcome outcome_, work_;
};

#if defined(__CUDA_ARCH__)

/// Few parameters are read from the argument, as operands that cost no load. More go to shared memory.
template <class M>
__device__ __forceinline__ void run_thread(const Arguments<M>& arguments) {
  using T = typename M::T;
  extern __shared__ uint4 shared[];
  const Task& task = arguments.task;
  T* scratch = reinterpret_cast<T*>(shared);
  const T* p = arguments.parameters;
  if constexpr (M::parameters_in_argument < M::parameters) {
    T* copy = scratch + block_threads / Warp::size * M::scratch;
    for (int i = threadIdx.x; i < M::parameters; i += block_threads)
      copy[i] = static_cast<const T*>(task.parameters)[i];
    __syncthreads();
    p = copy;
  }
  const Warp warp{static_cast<int>(threadIdx.x % Warp::size),
                  scratch + threadIdx.x / Warp::size * M::scratch};
  const long long index = static_cast<long long>(blockIdx.x) * block_threads + threadIdx.x;
  if (index - warp.lane >= task.members) return;
  double* row = task.sums + index / row_members * M::sum_columns;
  for (int i = warp.lane; i < M::sum_columns; i += Warp::size) row[i] = 0;
  warp.sync();
  const Member<M> member(arguments, p, index < task.members ? index : 0);
  Job<M>(member, index < task.members, warp, index).run(row);
}

#else

/// Runs the members of one row of sums. The tape is the calling thread's own.
template <class M>
void run_members(const Arguments<M>& arguments, long long row) {
  const Task& task = arguments.task;
  const auto* p = M::parameters_in_argument < M::parameters
                      ? static_cast<const typename M::T*>(task.parameters)
                      : arguments.parameters;
  double* sums = task.sums + row * M::sum_columns;
  for (int i = 0; i < M::sum_columns; ++i) sums[i] = 0;
  const Warp warp{};
  for (long long index = row * row_members; index < task.members && index < (row + 1) * row_members;
       ++index) {
    const Member<M> member(arguments, p, index);
    Job<M>(member, true, warp, 0).run(sums);
  }
}

#endif

}  // namespace costate::detail::ensemble
