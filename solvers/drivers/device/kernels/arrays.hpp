// The arrays of a solve whose states lie on a GPU, and what the host tells its kernels. Freestanding.
//
// A member is a lane, and a matrix has one lane's rows after the other. A state with a tangent has two such
// planes. Each kernel is a struct, which is its argument, with
//
//   name               its type's;
//   threads(warp)      how many it needs, if a warp has so many;
//   run<Method>(i)     the work of thread i.
#pragma once

#include "solvers/methods/runge_kutta.hpp"
#include "src/backend/cuda/warp.hpp"

namespace costate::detail::on_gpu {

using Size = unsigned long long;

/// What the host has decided for one lane.
struct Move {
  COSTATE_PORTABLE double h() const { return t_next - t; }

  double t = 0, t_next = 0, t_end = 0;
  double earliest = 0, latest = 0;  ///< The times at which the right-hand side may be evaluated.
  double origin = 0;                ///< The latest stop.
  double number = 0;                ///< Each kernel that reads it says what it is.
  unsigned first_output = 0, end_output = 0;
  bool counts = false;  ///< Otherwise the lane is left as it is.
  bool asks_for_rounding = false;
};

/// What a kernel reports about a lane.
struct Findings {
  COSTATE_PORTABLE void note(int which, double value) { largest[which] = worse(largest[which], value); }

  double largest[4], total[2];
};

/// What all kernels of a batch share.
struct Lanes {
  COSTATE_PORTABLE Size entries() const { return Size(lanes) * rows; }

  unsigned lanes, rows, live_rows;
  unsigned parts;  ///< The warps that share a lane's findings.
  const Move* moves;
  Findings* findings;  ///< One for each of those warps.
  /// All lanes' outputs in the order of the solve: their times, and their numbers as observations.
  const double* output_times;
  const unsigned* output_places;
};

/// Those of a forward pass. The evaluations of a step have a *slot* each in its *frame*: their times, their
/// states without the tangent, and whatever the right-hand side keeps for its pullback.
struct Arrays : Lanes {
  COSTATE_PORTABLE double* times_in(int slot) const {
    return reinterpret_cast<double*>(*frame + slot * slot_bytes);
  }
  COSTATE_PORTABLE double* state_in(int slot) const { return times_in(slot) + times_size; }
  COSTATE_PORTABLE double* slope(int stage, int plane) const {
    return k + (stage * planes + plane) * plane_size;
  }
  COSTATE_PORTABLE const double* y_next(int plane) const {
    return plane == 0 ? state_in(last_slot) : tangent_next;
  }

  COSTATE_PORTABLE double tolerance(unsigned lane, unsigned row) const {
    const int group = group_count == 0 ? -1 : group_of_row[row];
    return group < 0 ? atol[row] : group_atol[Size(lane) * group_count + group];
  }

  int planes, last_slot;
  Size plane_size, times_size, slot_bytes;
  char* const* frame;  ///< Where the address of the current frame is.
  double *y, *k, *tangent_next;
  double rtol;
  const double* atol;  ///< For each row that is in no ScaleGroup.
  unsigned group_count;
  const int* group_of_row;
  double* group_atol;
};

/// One entry of a lane's step, as the arrays of a state with one row.
template <const Tableau& Method>
struct Entry {
  using T = double;
  static constexpr int term_count = Method.terms;

  /// Unless it `interpolates`, it has no terms.
  COSTATE_PORTABLE Entry(const Arrays& arrays, const Move& move, Size i, int plane, bool interpolates)
      : t(move.t),
        t_next(move.t_next),
        h{move.h()},
        y{arrays.y[plane * arrays.plane_size + i]},
        y_next{arrays.y_next(plane)[i]} {
    COSTATE_EACH(s, Method.stages) k[s][0] = interpolates || s <= Method.last ? arrays.slope(s, plane)[i] : 0;
    if (interpolates) interpolant_terms<double>(Method, 1, h, y, y_next, k, terms);
  }

  COSTATE_PORTABLE NestedBasis<double> basis(double time) const { return {term_count, (time - t) / h.value}; }
  COSTATE_PORTABLE double at(double time) const {
    return time == t_next ? y_next[0] : basis(time).value(y[0], terms, 0);
  }

  double t, t_next;
  Uniform<double> h;
  double y[1], y_next[1], k[Method.stages][1], terms[term_count][1]{};
};

/// A kernel with a thread for each entry of a matrix.
template <class Base>
struct OnEntries : Base {
  COSTATE_PORTABLE Size threads(int /*warp*/) const { return this->entries(); }
  COSTATE_PORTABLE unsigned lane_of(Size i) const { return static_cast<unsigned>(i) / this->rows; }
  COSTATE_PORTABLE unsigned row_of(Size i) const { return static_cast<unsigned>(i) % this->rows; }
  COSTATE_PORTABLE const Move& move_of(Size i) const { return this->moves[lane_of(i)]; }
};

COSTATE_PORTABLE Findings across_warp(Findings own) {
  COSTATE_ENTRIES(i, 4) own.largest[i] = Warp::largest(own.largest[i]);
  COSTATE_ENTRIES(i, 2) own.total[i] = Warp::total(own.total[i]);
  return own;
}

COSTATE_PORTABLE void report(const Findings& own, Size thread, Findings* to) {
  const Findings all = across_warp(own);
  if (thread % Warp::size == 0) to[thread / Warp::size] = all;
}

/// Each warp joins so many findings, always in the same order. This is one thread's share of that.
COSTATE_PORTABLE Findings share_of(const Findings* findings, unsigned parts, Size thread) {
  Findings own{};
#if defined(__CUDA_ARCH__)
#pragma unroll 8
#endif
  for (unsigned part = thread % Warp::size; part < parts; part += Warp::size) {
    const Findings& one = findings[thread / Warp::size * parts + part];
    COSTATE_ENTRIES(i, 4) own.note(i, one.largest[i]);
    COSTATE_ENTRIES(i, 2) own.total[i] += one.total[i];
  }
  return own;
}

/// A kernel that gives Findings.
template <class Base>
struct OnLanes : Base {
  COSTATE_PORTABLE Size threads(int warp) const { return Size(this->lanes) * this->parts * warp; }

  /// Calls `visit(lane, row, findings)` for the thread's share of the first rows of a lane that counts.
  template <class Visit>
  COSTATE_PORTABLE void survey(Size thread, unsigned count, const Visit& visit) const {
    const unsigned team = this->parts * Warp::size, lane = static_cast<unsigned>(thread / team);
    Findings own{};
    if (this->moves[lane].counts) {
      for (auto row = static_cast<unsigned>(thread % team); row < count; row += team) visit(lane, row, own);
    }
    report(own, thread, this->findings);
  }
};

template <const Tableau& Method, class Kernel>
COSTATE_PORTABLE void run(const Kernel& kernel, Size thread) {
  if (thread < kernel.threads(Warp::size)) kernel.template run<Method>(thread);
}

}  // namespace costate::detail::on_gpu
