// The ensemble kernel: everything that one thread does for its member. Freestanding.
//
// Under the automatic method a kernel gives up the members that prove stiff. A second one then takes them
// over, solves them from their start with the implicit method, and adds to the same sums.
#pragma once

#include "sensitivity/kernel/observer.hpp"
#include "sensitivity/kernel/reverse.hpp"

namespace costate::detail::ensemble {

template <class M>
class MemberJob {
 public:
  using T = typename M::T;

  /// A thread beyond the last member does nothing but its share of the warp's sums.
  COSTATE_PORTABLE MemberJob(const Member<M>& member, bool present, long long tape_lane)
      : loop_(member),
        observer_{member, Tape<M>(member.task, tape_lane)},
        present_(present),
        warp_(member.warp),
        member_(member) {}

  /// Adds to the warp's row of sums.
  COSTATE_PORTABLE void run(double* row) {
    const bool solves = begin();
    if constexpr (M::reverses) {
      solve_and_reverse(solves, row);
    } else {
      solve(solves, row);
    }
    report(row);
  }

 private:
  COSTATE_PORTABLE bool ok() const { return present_ && outcome_.status == Status::ok; }

  COSTATE_PORTABLE void fail(Pass pass, double t) {
    outcome_.status = Status::not_finite, outcome_.pass = pass, outcome_.time = t, outcome_.step = 0;
  }

  /// False if the member is left out: it has failed before, or belongs to the other kernel.
  COSTATE_PORTABLE bool begin() {
    if (present_ && (member_.task.again != 0 || M::takes_over)) {
      const MemberOutcome earlier = member_.task.outcomes[member_.index];
      if (M::takes_over || M::detects_stiffness) present_ = earlier.stiff == M::takes_over;
      if (member_.task.again != 0) outcome_ = earlier;
    }
    if (ok()) observer_.start(loop_.at);
    return ok();
  }

  /// At the end of the first pass. If it has shown a guess of the automatic tolerance to be wrong, the solve
  /// begins again.
  COSTATE_PORTABLE bool starts_over() {
    const MemberOutcome& outcome = loop_.at.control.outcome;
    if (M::scales == 0 || observer_.replays || outcome.status == Status::max_steps ||
        !revise_scales(loop_.at.scales))
      return false;
    spent_evaluations_ += outcome.stats.rhs_evals;
    loop_.start_again();
    observer_.clear();
    observer_.start(loop_.at);
    return true;
  }

  COSTATE_PORTABLE void keep_outcome() {
    const Control& control = loop_.at.control;
    const MemberOutcome& found = control.outcome;
    outcome_ = {found.time,          found.step,    found.status, found.pass,
                found.probe_dropped, found.stopped, found.stiff,  found.stats};
    outcome_.stats.rhs_evals += spent_evaluations_;
    if (M::first_step >= 0 && ok()) outcome_.step = static_cast<float>(control.size);
  }

  /// With the tangents of forward mode, if there are any.
  COSTATE_PORTABLE void solve(bool solves, double* row) {
    for (bool active = solves; any_steps<M>(active); active = active && starts_over())
      loop_.advance(active, ~0U, observer_);
    if (solves) keep_outcome();
    T* by_direction = observer_.by_direction;
    if constexpr (M::scores && M::differentiates)
      conclude(by_direction + M::shared_directions, by_direction + M::directions - M::own_parameters,
               Pass::tangent);
    if (ok() && !all_finite(by_direction, M::directions)) fail(Pass::tangent, member_.end);
    COSTATE_EACH(j, M::directions) by_direction[j] = ok() ? by_direction[j] : 0;
    if constexpr (M::scores) M::store(warp_, by_direction, row + totals);
  }

  /// The tape holds one segment of moves. The first pass solves to the end; each later one takes the moves of
  /// an earlier segment again, which the same code does in the same way. Those before `until` are still to be
  /// reversed.
  COSTATE_PORTABLE void solve_and_reverse(bool solves, double* row) {
    T sums[M::sums + 1]{};
    Adjoint<M> adjoint(member_, sums);
    Cursor<M>& at = loop_.at;
    Tape<M>& tape = observer_.tape;
    bool began = false;
    double t = member_.end;
    for (unsigned until = solves ? ~0U : 0; Adjoint<M>::any(until > 0);) {
      begin_turn<Adjoint<M>::together>();
      for (bool active = until > 0;
           any_steps<M>(active = active && ((at.moves() < until && !at.has_ended()) || starts_over()));) {
        if (active) {
          at.events.output = observer_.output;
          tape.offer(at);
          observer_.slot = 0;
        }
        loop_.advance(active, at.moves() + tape.capacity(), observer_);
      }
      if (until > 0 && !observer_.replays) {
        keep_outcome();
        began = ok();
        adjoint.stopped = observer_.stopped;
        adjoint.reached = observer_.reached;
      }
      until = until > 0 ? at.moves() - observer_.slot : 0;
      go_back(adjoint, t);

      observer_.replays = true;
      if (!ok()) until = 0;
      if (until > 0 && !tape.rewind(until - tape.capacity(), at)) loop_.start_again();
      if (until > 0) observer_.seek(at);
    }

    adjoint.finish(ok());
    if (solves) outcome_.backward_evaluations = adjoint.evaluations;
    conclude(adjoint.costate, adjoint.costate + M::rows, Pass::backward);
    spoilt_ = began && !ok();
    M::store(warp_, adjoint.sums, row + totals);
  }

  /// Through the moves on the tape, the last of which ends at t.
  COSTATE_PORTABLE void go_back(Adjoint<M>& adjoint, double& t) {
    while (Adjoint<M>::any(ok() && observer_.slot > 0)) {
      begin_turn<Adjoint<M>::together>();
      const bool active = ok() && observer_.slot > 0;
      observer_.slot -= active ? 1 : 0;
      adjoint.reverse(active, observer_.tape, observer_.slot, t);
      if (active && !all_finite(adjoint.costate, M::rows)) fail(Pass::backward, t);
    }
  }

  COSTATE_PORTABLE void report(double* row) {
    const bool handed_over = M::detects_stiffness && present_ && outcome_.stiff;
    if (present_) {
      outcome_.stiff = M::takes_over || handed_over;
      member_.task.outcomes[member_.index] = outcome_;
      for (int output = observer_.output; !M::scores && output < member_.count; ++output) {
        COSTATE_EACH(i, M::written)
        static_cast<T*>(member_.task.states)[member_.observation(output) * M::written + i] =
            static_cast<T>(COSTATE_NAN);
      }
    }
    const auto add = [&](Total column, auto value) {
      const auto sum = warp_.total(present_ && (!handed_over || column == total_stiff) ? value : 0);
      if (warp_.lane == 0) row[column] += sum;
    };
    const MemberOutcome::Counts& stats = outcome_.stats;
    if (M::scores) add(total_loss, ok() ? observer_.loss : 0);
    add(total_failed, ok() ? 0U : 1U);
    add(total_steps, stats.steps);
    add(total_rejected, stats.rejected_steps);
    add(total_evaluations, stats.rhs_evals);
    if (M::has_events) add(total_events, stats.events);
    if (M::stops) add(total_stopped, outcome_.stopped ? 1U : 0U);
    if (M::implicit) add(total_factorisations, stats.steps + stats.rejected_steps);

    if (M::detects_stiffness) add(total_stiff, handed_over ? 1U : 0U);
    if (M::takes_over && member_.task.again != 0)
      add(total_stiff, 1U);  // The first kernel has left them alone.
    if (!M::reverses) return;
    add(total_spoilt, spoilt_ ? 1U : 0U);
    add(total_probes_dropped, outcome_.probe_dropped ? 1U : 0U);
    add(total_backward_steps, outcome_.backward_evaluations > 0 ? stats.steps : 0U);
    add(total_backward_evaluations, outcome_.backward_evaluations);
    if (M::implicit) add(total_backward_factorisations, outcome_.backward_evaluations);
  }

  /// Writes the gradient by the member's given values: its live rows with M::by_initial, and its own
  /// parameters.
  COSTATE_PORTABLE void conclude(const T* by_live, const T* by_own, Pass pass) {
    constexpr int live = M::by_initial ? M::live : 0;
    COSTATE_EACH(i, live) observer_.by_start -= op::scale(observer_.first_slope[i], by_live[i]);
    const bool good = all_finite(by_live, live) && all_finite(by_own, M::own_parameters) &&
                      is_finite(observer_.by_start + observer_.by_end);
    if (ok() && !good) fail(pass, member_.start);
    if (!present_) return;
    const auto write = [&](int row, T value) {
      static_cast<T*>(member_.task.by_given)[row * member_.task.given_stride + member_.index] =
          ok() ? value : static_cast<T>(COSTATE_NAN);
    };
    COSTATE_EACH(i, live) write(i, by_live[i]);
    COSTATE_EACH(i, M::own_parameters) write(M::rows + i, by_own[i]);
    if (M::by_initial) write(M::rows + M::own_parameters, observer_.by_start);
    if (M::by_initial) write(M::rows + M::own_parameters + 1, observer_.by_end);
  }

  MemberLoop<M> loop_;
  Observer<M> observer_;
  bool present_, spoilt_ = false;
  const Warp& warp_;
  const Member<M>& member_;
  MemberOutcome outcome_;           // Of the first pass, and of the way back.
  unsigned spent_evaluations_ = 0;  // In solves that were done again.
};

#if defined(__CUDA_ARCH__)

/// Few parameters are read from the argument, as operands that cost no load. More go to shared memory, and
/// still more stay where they are.
template <class M>
__device__ __forceinline__ void run_thread(const Arguments<M>& arguments) {
  using T = typename M::T;
  extern __shared__ uint4 shared[];
  const Task& task = arguments.task;
  T* scratch = reinterpret_cast<T*>(shared);
  const T* stored = static_cast<const T*>(task.parameters);
  const T* p = M::parameters_in_argument < M::parameters ? stored : arguments.parameters;
  if constexpr (M::parameters_in_shared > 0) {
    T* copy = scratch + block_threads / Warp::size * M::scratch;
    for (int i = threadIdx.x; i < M::parameters; i += block_threads) copy[i] = stored[i];
    __syncthreads();
    p = copy;
  }
  const Warp warp{static_cast<int>(threadIdx.x % Warp::size), scratch + threadIdx.x / Warp::size * M::scratch,
                  stored};
  const long long index = static_cast<long long>(blockIdx.x) * block_threads + threadIdx.x;
  if (index - warp.lane >= task.members) return;
  double* row = task.sums + index / row_members * M::sum_columns;
  for (int i = warp.lane; i < M::sum_columns && !M::takes_over; i += Warp::size) row[i] = 0;
  warp.sync();
  const Member<M> member(arguments, p, warp, index < task.members ? index : 0);
  MemberJob<M>(member, index < task.members, index).run(row);
}

#endif

}  // namespace costate::detail::ensemble
