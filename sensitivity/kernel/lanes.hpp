// The stages of several members' steps, and their pullbacks, with a member in each lane of a CPU's vectors.
// For CPU kernels only. Nothing passes between lanes, so a member's numbers do not depend on the others', or
// on what an idle lane holds.
//
// Both classes work in rounds: `give` puts a member's next step in a lane, or says that it has none; `work`
// does all lanes; and `take` hands a member its result.
#pragma once

#include "sensitivity/kernel/job.hpp"
#include "src/backend/cuda/simd_operations.hpp"

namespace costate::detail::ensemble {

/// All that is a member's own.
template <class M>
struct LaneSlot {
  LaneSlot(const Arguments<M>& arguments, const typename M::T* p, long long index, const Warp& warp, int tape)
      : member(arguments, p, index), job(member, true, warp, tape), adjoint(member, warp) {}

  Member<M> member;
  Job<M> job;
  Adjoint<M> adjoint;
  // What Job::run and MemberLoop::advance keep in local variables.
  bool left_out = false, began = false;
  unsigned until = ~0U;
  unsigned stretch_end = 0;  ///< Zero if it has none open.
  double t = member.end, near = 0;
};

template <class T>
struct LaneTimes {
  double at[simd_lanes<T>];
};

template <class M, class T>
COSTATE_PORTABLE Simd<T> stage_time(const LaneTimes<T>& t, const LaneTimes<T>& t_next, double c) {
  Simd<T> times;
  COSTATE_ENTRIES(l, simd_lanes<T>) lanes_of(times)[l] = stage_time<M>(t.at[l], t_next.at[l], c);
  return times;
}

template <class T>
COSTATE_PORTABLE void put_lane(const T* from, Simd<T>* to, int n, int l) {
  COSTATE_EACH(i, n) lanes_of(to[i])[l] = from[i];
}

template <class T>
COSTATE_PORTABLE void get_lane(Simd<T>* from, T* to, int n, int l) {
  COSTATE_EACH(i, n) to[i] = lanes_of(from[i])[l];
}

/// A step in each lane, with what the model's functions read of its Member.
template <class M, int Width, class T = typename M::T>
struct LaneSteps : Step<M, Width, Simd<T>, LaneTimes<T>> {
  const T* p;
  Simd<T> own[M::own + 1];

  /// The times and the first state, with `slopes` of the stages.
  COSTATE_PORTABLE void put(const Step<M, Width>& step, int slopes, int l) {
    this->t.at[l] = step.t, this->t_next.at[l] = step.t_next;
    lanes_of(this->h.value)[l] = step.h.value;
    put_lane(step.y0, this->y0, Width, l);
    COSTATE_EACH(s, slopes) put_lane(step.k[s], this->k[s], Width, l);
  }

  COSTATE_PORTABLE void get(Step<M, Width>& step, int l) {
    step.t = this->t.at[l], step.t_next = this->t_next.at[l];
    step.h = {lanes_of(this->h.value)[l]};
    get_lane(this->y0, step.y0, Width, l);
    get_lane(this->y1, step.y1, Width, l);
    COSTATE_EACH(s, M::last + 1) get_lane(this->k[s], step.k[s], Width, l);
  }
};

/// Takes members to the end of a pass, as MemberLoop::advance does for one.
template <class M>
class ForwardLanes {
 public:
  using T = typename M::T;
  using V = Simd<T>;

  ForwardLanes(const Arguments<M>& arguments, const T* p) : arguments_(arguments) { steps_.p = p; }

  COSTATE_PORTABLE void enter(const LaneSlot<M>& seat, int l) {
    put_lane(seat.member.own, steps_.own, M::own, l);
    put_lane(seat.job.loop.tolerance, tolerance_, M::width / M::rows, l);
  }

  COSTATE_PORTABLE bool give(LaneSlot<M>& seat, int l) {
    Job<M>& job = seat.job;
    Step<M, M::width> step;
    if (runs_ahead) ahead_[l] = 0;
    while (seat.stretch_end == 0 ||
           !job.loop.propose(seat.stretch_end, seat.near, job.observer, job.outcome, step)) {
      seat.stretch_end = 0;
      if (!job.goes_on(seat.until) && !job.starts_over()) return false;
      job.open_stretch();
      seat.stretch_end = job.stretch_end();
      seat.near = job.loop.first_nearness();
    }
    if (runs_ahead) ahead_[l] = job.loop.steps_ahead(job.observer.next_time);
    if (runs_ahead && ahead_[l] > 0) job.loop.aim_ahead(0, step.t, step.t_next, step.h.value);
    steps_.put(step, 1, l);
    put_lane(job.loop.automatic_atol, automatic_atol_, M::scales, l);
    return true;
  }

  /// The verdicts are formed together, so that their waits overlap.
  COSTATE_PORTABLE void work(LaneSlot<M>* const* seats) {
    for (unsigned done = 1;; ++done) {
      steps_.take(steps_);
      if (!runs_ahead || !go_ahead(seats, done)) break;
    }
    const Errors<V> errors = errors_of(steps_, arguments_.task.rtol,
                                       Tolerance<M, V>{arguments_.atol, automatic_atol_, tolerance_});
    COSTATE_ENTRIES(l, lanes) {
      if (seats[l] == nullptr) continue;
      Step<M, M::width> step;
      steps_.get(step, l);
      verdicts_[l] = seats[l]->job.loop.appraise(
          step, Status::ok, {static_cast<float>(errors.state[l]), static_cast<float>(errors.tangent[l])});
    }
  }

  COSTATE_PORTABLE void take(LaneSlot<M>& seat, int l) {
    Job<M>& job = seat.job;
    Step<M, M::width> step;
    steps_.get(step, l);
    if (runs_ahead && ahead_[l] > 0) return job.loop.settle_ahead(ahead_[l], step);
    job.loop.settle(step, verdicts_[l], seat.near, job.observer, job.outcome);
  }

 private:
  static constexpr int lanes = simd_lanes<T>;
  static constexpr bool runs_ahead = MemberLoop<M>::runs_ahead;

  /// Starts the next fixed step in the lanes that have one. The others will repeat their last.
  COSTATE_PORTABLE bool go_ahead(LaneSlot<M>* const* seats, unsigned done) {
    bool any = false;
    V goes;
    COSTATE_ENTRIES(l, lanes) {
      lanes_of(goes)[l] = done < ahead_[l] ? 1 : 0;
      any |= done < ahead_[l];
    }
    COSTATE_EACH(i, M::width) {
      steps_.y0[i] = goes > 0 ? steps_.y1[i] : steps_.y0[i];
      steps_.k[0][i] = goes > 0 ? steps_.k[M::last][i] : steps_.k[0][i];
    }
    for (int l = 0; M::reads_time && l < lanes; ++l) {
      T h;
      if (done < ahead_[l]) seats[l]->job.loop.aim_ahead(done, steps_.t.at[l], steps_.t_next.at[l], h);
    }
    return any;
  }

  const Arguments<M>& arguments_;
  LaneSteps<M, M::width> steps_{};
  V tolerance_[M::width / M::rows]{}, automatic_atol_[M::scales + 1]{};
  Verdict verdicts_[lanes];
  unsigned ahead_[lanes]{};
};

/// Takes members back through the moves on their tapes, as Adjoint::reverse does for one.
template <class M>
class ReverseLanes {
 public:
  using T = typename M::T;
  using V = Simd<T>;

  explicit ReverseLanes(const T* p) { steps_.p = p; }

  COSTATE_PORTABLE void enter(const LaneSlot<M>& seat, int l) {
    put_lane(seat.member.own, steps_.own, M::own, l);
  }

  COSTATE_PORTABLE bool give(LaneSlot<M>& seat, int l) {
    Job<M>& job = seat.job;
    if (!job.has_move()) {
      drain(by_own_, seat.adjoint.costate + rows, M::own_parameters, l);
      drain(sums_, seat.adjoint.sums, M::sums, l);
      return false;
    }
    typename Adjoint<M>::Move move{.steps = true};
    T y0_bar[rows]{}, y1_bar[rows], k_bar[M::stages][rows]{};
    seat.adjoint.open(true, job.observer.tape, --job.observer.slot, seat.t, move, y0_bar, y1_bar, k_bar);
    seat.adjoint.count(move);
    extended_ = extended_ || move.interpolates;
    steps_.put(move.step, M::stages, l);
    put_lane(y0_bar, y0_bar_, rows, l);
    put_lane(y1_bar, y1_bar_, rows, l);
    if (move.interpolates) COSTATE_EACH(s, M::stages) put_lane(k_bar[s], k_bar_[s], rows, l);
    return true;
  }

  /// A jump has been reversed already. Its stages, like those that a step did not need, get a zero cotangent.
  COSTATE_PORTABLE void work(LaneSlot<M>* const* /*seats*/) {
    reverse_stages<M>(steps_, steps_, extended_, y0_bar_, y1_bar_, k_bar_, by_own_, Warp{}, sums_);
    extended_ = false;
    COSTATE_EACH(s, M::stages) COSTATE_EACH(i, rows) k_bar_[s][i] = V{};
  }

  COSTATE_PORTABLE void take(LaneSlot<M>& seat, int l) {
    get_lane(y0_bar_, seat.adjoint.costate, rows, l);
    seat.job.check(seat.adjoint, seat.t);
  }

 private:
  static constexpr int rows = M::rows;

  /// Adds a lane of sums to its member's, and clears it for the next.
  static COSTATE_PORTABLE void drain(V* from, T* to, int n, int l) {
    COSTATE_ENTRIES(i, n) to[i] += lanes_of(from[i])[l], lanes_of(from[i])[l] = 0;
  }

  LaneSteps<M, rows> steps_{};
  V y0_bar_[rows]{}, y1_bar_[rows]{}, k_bar_[M::stages][rows]{};
  V by_own_[M::own_parameters + 1]{}, sums_[M::sums + 1]{};
  bool extended_ = false;
};

}  // namespace costate::detail::ensemble
