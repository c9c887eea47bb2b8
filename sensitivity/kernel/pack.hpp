// Runs a row of members on a CPU side by side. For CPU kernels only.
//
// Each has its own Job, with its step size, outputs, events, tape and failure. Only their stages are
// evaluated together, in lanes. A member that is done gives its lane to the next, so a long solve holds up
// one lane only.
#pragma once

#include <new>

#include "sensitivity/kernel/lanes.hpp"

namespace costate::detail::ensemble {

template <class M>
class Pack {
 public:
  Pack(const Arguments<M>& arguments, const Row<M>& row) : arguments_(arguments), row_(row) {
    for (int i = 0; i < row.count; ++i)
      new (&rooms_[i].seat) LaneSlot<M>(arguments, row.p, row.first + i, warp_, i);
  }

  /// Does what Job::run does for each member, and adds to the sums in their order.
  void run() {
    each([](LaneSlot<M>& seat) { seat.left_out = seat.job.begin(); });
    if constexpr (M::reverses) {
      for (bool more = true; more;) {
        in_lanes(ForwardLanes<M>(arguments_, row_.p));
        each([](LaneSlot<M>& seat) { seat.job.turn(seat.adjoint, seat.until, seat.began); });
        in_lanes(ReverseLanes<M>(row_.p));
        more = false;
        each([&](LaneSlot<M>& seat) {
          seat.job.rewind(seat.until);
          more = more || seat.job.has_stretch(seat.until);
        });
      }
      each([&](LaneSlot<M>& seat) { seat.job.end(seat.adjoint, seat.left_out, seat.began, row_.sums); });
    } else {
      in_lanes(ForwardLanes<M>(arguments_, row_.p));
      each([&](LaneSlot<M>& seat) { seat.job.end(row_.sums); });
    }
    each([&](LaneSlot<M>& seat) { seat.job.report(row_.sums); });
  }

 private:
  static constexpr int lanes = simd_lanes<typename M::T>;

  union Room {
    Room() {}  // NOLINT(modernize-use-equals-default): that would be deleted.
    LaneSlot<M> seat;
  };

  template <class Visit>
  COSTATE_PORTABLE void each(const Visit& visit) {
    for (int i = 0; i < row_.count; ++i) visit(rooms_[i].seat);
  }

  /// Gives the members lanes in turn, until none has work left.
  template <class Lanes>
  COSTATE_PORTABLE void in_lanes(Lanes&& pass) {
    LaneSlot<M>* seats[lanes]{};
    for (int next = 0;;) {
      bool busy = false;
      for (int l = 0; l < lanes; ++l) {
        LaneSlot<M>*& seat = seats[l];
        if (seat != nullptr) pass.take(*seat, l);
        for (; seat != nullptr || next < row_.count; seat = nullptr) {
          if (seat == nullptr) seat = &rooms_[next++].seat, pass.enter(*seat, l);
          if (pass.give(*seat, l)) break;
        }
        busy = busy || seat != nullptr;
      }
      if (!busy) return;
      pass.work(seats);
    }
  }

  const Arguments<M>& arguments_;
  const Row<M>& row_;
  const Warp warp_{};
  Room rooms_[row_members];
};

/// The calling thread has a tape for each member of a row.
template <class M>
void run_pack(const Arguments<M>& arguments, long long index) {
  const Row<M> row(arguments, index);
  Pack<M>(arguments, row).run();
}

}  // namespace costate::detail::ensemble
