// The ensemble kernel: everything that one thread does for its member. Freestanding.
//
// Under the automatic method a kernel gives up the members that prove stiff. A second one then takes them
// over, solves them from their start with the implicit method, and adds to the same sums.
#pragma once

#include "sensitivity/kernel/observer.hpp"
#include "sensitivity/kernel/reverse.hpp"
#include "src/backend/cuda/simd.hpp"

namespace costate::detail::ensemble {

template <class M>
class Job {
 public:
  using T = typename M::T;

  /// A thread beyond the last member does nothing but its share of the warp's sums.
  COSTATE_PORTABLE Job(const Member<M>& member, bool present, const Warp& warp, long long tape_lane)
      : loop(member),
        observer{member, Tape<M>(member.task, tape_lane)},
        present_(present),
        warp_(warp),
        member_(member) {}

  /// Adds to the warp's row of sums.
  COSTATE_PORTABLE void run(double* row) {
    const bool left_out = begin();
    if constexpr (M::reverses) {
      solve_and_reverse(row, left_out);
    } else {
      do {
        if (ok()) loop.advance(stretch_end(), observer, outcome);
      } while (starts_over());
      end(row);
    }
    report(row);
  }

  // The parts of `run`, which pack.hpp interleaves with those of other members. The moves before
  // `until` are still to be reversed. It, `began` and `t` are the caller's: as fields they slow a GPU down.

  /// True if the member is left out.
  COSTATE_PORTABLE bool begin() {
    if (present_ && (member_.task.again != 0 || M::takes_over)) {
      const MemberOutcome earlier = member_.task.outcomes[member_.index];
      if (M::takes_over || M::detects_stiffness) present_ = earlier.stiff == M::takes_over;
      if (member_.task.again != 0) outcome = earlier;
    }
    const bool left_out = !ok();
    if (ok()) observer.start(loop.at.y, outcome);
    return left_out;
  }

  COSTATE_PORTABLE bool has_stretch(unsigned until) const { return ok() && until > 0; }
  COSTATE_PORTABLE bool has_move() const { return ok() && observer.slot > 0; }

  /// Whether the pass has further to go.
  COSTATE_PORTABLE bool goes_on(unsigned until) const {
    return ok() && loop.at.moves() < until && !loop.at.has_ended(member_.end);
  }

  /// At the end of a pass. If it has shown a guess of the automatic tolerance to be wrong, the solve begins
  /// again.
  COSTATE_PORTABLE bool starts_over() {
    if (M::scales == 0 || !present_ || observer.replays || outcome.status == Status::max_steps) return false;
    if (!loop.at.scales.revise()) return false;
    observer.extra_evaluations += loop.at.evaluations;
    outcome = {};
    loop.start_again();
    observer.clear();
    observer.start(loop.at.y, outcome);
    return true;
  }

  /// Empties the tape.
  COSTATE_PORTABLE void open_stretch() {
    Cursor<M>& at = loop.at;
    at.events.output = observer.output;
    if (M::reverses && !observer.replays && at.moves() > 0) observer.tape.offer(at);
    observer.slot = 0;
  }

  COSTATE_PORTABLE unsigned stretch_end() const {
    return M::reverses ? loop.at.moves() + observer.tape.capacity() : ~0U;
  }

  /// Between a pass and the way back.
  COSTATE_PORTABLE void turn(Adjoint<M>& adjoint, unsigned& until, bool& began) {
    if (!observer.replays) {
      count_work();
      began = ok();
      adjoint.stopped = observer.stopped;
      adjoint.reached = observer.reached;
    }
    until = ok() && until > 0 ? loop.at.moves() - observer.slot : 0;
  }

  /// After each move back.
  COSTATE_PORTABLE void check(const Adjoint<M>& adjoint, double t) {
    if (!all_finite(adjoint.costate, M::rows)) outcome = {t, 0, Status::not_finite, Pass::backward};
  }

  /// Between the way back and the next pass.
  COSTATE_PORTABLE void rewind(unsigned until) {
    observer.replays = true;
    if (until > 0 && !observer.tape.rewind(until - observer.tape.capacity(), loop.at)) loop.start_again();
    if (until > 0) observer.seek(loop.at);
  }

  COSTATE_PORTABLE void end(Adjoint<M>& adjoint, bool left_out, bool began, double* row) {
    if (left_out) work_ = outcome;
    if (!left_out && !began) count_work();
    adjoint.finish(ok());
    work_.backward_evaluations = adjoint.evaluations;
    conclude(adjoint.costate, adjoint.costate + M::rows, Pass::backward);
    spoilt_ = began && !ok();
    M::store(warp_, adjoint.sums, row + totals);
  }

  COSTATE_PORTABLE void end(double* row) {
    count_work();
    if constexpr (M::scores && M::differentiates)
      conclude(observer.by_direction + M::shared_directions,
               observer.by_direction + M::directions - M::own_parameters, Pass::tangent);
    if (ok() && !all_finite(observer.by_direction, M::directions))
      outcome = {member_.end, 0, Status::not_finite, Pass::tangent};
    COSTATE_EACH(j, M::directions) observer.by_direction[j] = ok() ? observer.by_direction[j] : 0;
    if constexpr (M::scores) M::store(warp_, observer.by_direction, row + totals);
  }

  COSTATE_PORTABLE void report(double* row) {
    const bool handed_over = M::detects_stiffness && present_ && outcome.stiff;
    if (present_) {
      work_.time = M::stops && ok() && work_.stopped ? observer.reached : outcome.time;
      work_.step = outcome.step, work_.status = outcome.status, work_.pass = outcome.pass;
      if (M::resumes && ok()) work_.step = static_cast<float>(loop.at.size);
      work_.stiff = M::takes_over || handed_over;
      member_.task.outcomes[member_.index] = work_;
      for (int output = observer.output; !M::scores && output < member_.count; ++output) {
        COSTATE_EACH(i, M::written)
        static_cast<T*>(member_.task.states)[member_.observation(output) * M::written + i] =
            static_cast<T>(COSTATE_NAN);
      }
    }
    const auto add = [&](Total column, auto value) {
      const auto sum = warp_.total(present_ && (!handed_over || column == total_stiff) ? value : 0);
      if (warp_.lane == 0) row[column] += sum;
    };
    if (M::scores) add(total_loss, ok() ? observer.loss : 0);
    add(total_failed, ok() ? 0U : 1U);
    add(total_steps, work_.steps);
    add(total_rejected, work_.rejected);
    add(total_evaluations, work_.evaluations);
    if (M::has_events) add(total_events, work_.events);
    if (M::stops) add(total_stopped, work_.stopped ? 1U : 0U);
    if (M::implicit) add(total_factorisations, work_.steps + work_.rejected);

    if (M::detects_stiffness) add(total_stiff, handed_over ? 1U : 0U);
    if (M::takes_over && member_.task.again != 0)
      add(total_stiff, 1U);  // The first kernel has left them alone.
    if (!M::reverses) return;
    add(total_spoilt, spoilt_ ? 1U : 0U);
    add(total_probes_dropped, work_.probe_dropped ? 1U : 0U);
    add(total_backward_steps, work_.backward_evaluations > 0 ? work_.steps : 0U);
    add(total_backward_evaluations, work_.backward_evaluations);
    if (M::implicit) add(total_backward_factorisations, work_.backward_evaluations);
  }

  MemberLoop<M> loop;
  Observer<M> observer;
  MemberOutcome outcome;

 private:
  COSTATE_PORTABLE bool ok() const { return present_ && outcome.status == Status::ok; }

  /// The tape holds one stretch of steps. The first pass solves to the end; each later one takes the steps of
  /// an earlier stretch again, which the same code does in the same way.
  COSTATE_PORTABLE void solve_and_reverse(double* row, bool left_out) {
    Adjoint<M> adjoint(member_, warp_);
    bool began = false;
    double t = member_.end;
    for (unsigned until = ~0U; Adjoint<M>::any(has_stretch(until));) {
      while (goes_on(until) || starts_over()) {
        open_stretch();
        loop.advance(stretch_end(), observer, outcome);
      }
      turn(adjoint, until, began);
      while (Adjoint<M>::any(has_move())) {
        const bool active = has_move();
        observer.slot -= active ? 1 : 0;
        adjoint.reverse(active, observer.tape, observer.slot, t);
        if (active) check(adjoint, t);
      }
      rewind(until);
    }
    end(adjoint, left_out, began, row);
  }

  COSTATE_PORTABLE void count_work() {
    const Cursor<M>& at = loop.at;
    work_ = {.probe_dropped = at.probe_dropped,
             .stopped = at.stopped(),
             .steps = at.steps,
             .rejected = at.rejected,
             .evaluations = at.evaluations + observer.extra_evaluations,
             .events = at.moves() - at.steps};
  }

  /// Writes the gradient by the member's given values: its live rows with M::by_initial, and its own
  /// parameters.
  COSTATE_PORTABLE void conclude(const T* by_live, const T* by_own, Pass pass) {
    constexpr int live = M::by_initial ? M::live : 0;
    COSTATE_EACH(i, live) observer.by_start -= op::scale(observer.first_slope[i], by_live[i]);
    const bool good = all_finite(by_live, live) && all_finite(by_own, M::own_parameters) &&
                      is_finite(observer.by_start + observer.by_end);
    if (ok() && !good) outcome = {member_.start, 0, Status::not_finite, pass};
    if (!present_) return;
    const auto write = [&](int row, T value) {
      static_cast<T*>(member_.task.by_given)[row * member_.task.given_stride + member_.index] =
          ok() ? value : static_cast<T>(COSTATE_NAN);
    };
    COSTATE_EACH(i, live) write(i, by_live[i]);
    COSTATE_EACH(i, M::own_parameters) write(M::rows + i, by_own[i]);
    if (M::by_initial) write(M::rows + M::own_parameters, observer.by_start);
    if (M::by_initial) write(M::rows + M::own_parameters + 1, observer.by_end);
  }

  bool present_, spoilt_ = false;
  const Warp& warp_;
  const Member<M>& member_;
  MemberOutcome work_;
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
  for (int i = warp.lane; i < M::sum_columns && !M::takes_over; i += Warp::size) row[i] = 0;
  warp.sync();
  const Member<M> member(arguments, p, index < task.members ? index : 0);
  Job<M>(member, index < task.members, warp, index).run(row);
}

#else

/// What a thread needs for the members of one row of sums.
template <class M>
struct Row {
  Row(const Arguments<M>& arguments, long long row)
      : first(row * row_members), sums(arguments.task.sums + row * M::sum_columns) {
    const Task& task = arguments.task;
    count = task.members - first < row_members ? static_cast<int>(task.members - first) : row_members;
    __builtin_memcpy(p, M::parameters_in_argument < M::parameters ? task.parameters : arguments.parameters,
                     M::parameters * sizeof *p);
    M::transpose(p);
    for (int i = 0; i < M::sum_columns && !M::takes_over; ++i) sums[i] = 0;
  }

  long long first;
  int count;
  double* sums;
  alignas(simd_bytes) typename M::T p[M::parameters_with_transposes + 1];
};

/// Runs them one by one. The tape is the calling thread's own.
template <class M>
void run_members(const Arguments<M>& arguments, long long index) {
  const Row<M> row(arguments, index);
  const Warp warp{};
  for (int i = 0; i < row.count; ++i) {
    const Member<M> member(arguments, row.p, row.first + i);
    Job<M>(member, true, warp, 0).run(row.sums);
  }
}

#endif

}  // namespace costate::detail::ensemble
