// What the discrete adjoint of one member keeps of its solve. Freestanding.
#pragma once

#include "sensitivity/common/checkpoint_policy.hpp"
#include "solvers/drivers/kernel/member_loop.hpp"
#include "src/backend/cuda/warp_sums.hpp"

namespace costate::detail::ensemble {

/// A member's latest moves, in a ring, and checkpoints from which the earlier ones can be taken again.
/// The tapes of neighbouring threads are interleaved, so that a warp reads and writes whole lines.
template <class M>
class Tape {
 public:
  using T = typename M::T;
  using Saved = Position<M, SavedControl>;
  static constexpr int position_bytes = checkpoint_bytes(M::width, sizeof(T), M::scales),
                       event_bytes = M::has_events ? event_memory_bytes(M::live, M::guards) : 0;
  static_assert(position_bytes % 8 == 0 && event_bytes % 8 == 0, "a GPU needs its doubles aligned");
  static_assert(sizeof(Saved) <= position_bytes &&
                sizeof(EventMemory<M>) <= event_memory_bytes(M::live, M::guards));

  COSTATE_PORTABLE Tape(const Task& task, long long lane) : task_(task), lane_(lane) {}

  COSTATE_PORTABLE unsigned capacity() const { return task_.tape_steps; }

  /// Forgets the checkpoints.
  COSTATE_PORTABLE void clear() { checkpoints_ = 0; }

  /// `stages` says how many have been evaluated.
  COSTATE_PORTABLE void write(unsigned slot, const Step<M, M::width>& step, bool restarted,
                              int stages) const {
    time(slot) = step.t;
    if constexpr (M::slot_times > slot_restarted) time(slot, slot_restarted) = restarted ? 1 : 0;
    COSTATE_EACH(i, M::rows) number(slot, i) = step.y0[i];
    COSTATE_EACH(s, M::kept_stages) {
      if (s < stages) COSTATE_EACH(i, M::rows) stage(slot, s, i) = step.k[s][i];
    }
  }

  /// Adds where a move ends, and its first output. A jump has no next time.
  COSTATE_PORTABLE void write_end(unsigned slot, double t_next, double t_end, int output) const {
    time(slot, slot_next) = t_next;
    time(slot, slot_end) = t_end;
    time(slot, slot_output) = output;
  }

  COSTATE_PORTABLE void write_jump(unsigned slot, double t, const Events<M>& events, int output) const {
    time(slot) = t;
    write_end(slot, COSTATE_NAN, t, output);
    COSTATE_EACH(i, M::rows) number(slot, i) = events.previous[i];
    COSTATE_EACH(i, Events<M>::input_size) number(slot, M::rows + i) = events.inputs[i];
  }

  COSTATE_PORTABLE double& time(unsigned slot, SlotTime which = slot_start) const {
    return reinterpret_cast<double*>(
        task_.tape)[(static_cast<long long>(slot) * M::slot_times + which) * task_.tape_lanes + lane_];
  }

  COSTATE_PORTABLE T& number(unsigned slot, int entry) const {
    char* numbers = task_.tape + head_bytes() * task_.tape_lanes;
    return reinterpret_cast<T*>(
        numbers)[(static_cast<long long>(slot) * M::slot_numbers + entry) * task_.tape_lanes + lane_];
  }

  COSTATE_PORTABLE T& stage(unsigned slot, int s, int entry) const {
    return number(slot, (s + 1) * M::rows + entry);
  }

  /// Keeps the cursor as a checkpoint, at the start of a segment. The first segment needs none.
  COSTATE_PORTABLE void offer(const Cursor<M>& cursor) {
    if (cursor.moves() == (checkpoints_ == 0 ? 0 : moves_at(checkpoints_ - 1))) return;
    if (checkpoints_ == checkpoint_slots) {
      drop(checkpoint_to_drop(checkpoint_slots + 1,
                              [&](int i) { return i < checkpoint_slots ? moves_at(i) : cursor.moves(); }));
    }
    copy(cursor, position(checkpoints_));
    if (M::has_events) events(checkpoints_) = cursor.events;
    ++checkpoints_;
  }

  /// Moves to the last checkpoint at or before `moves`, and forgets the later ones. False if that is the
  /// start.
  COSTATE_PORTABLE bool rewind(unsigned moves, Cursor<M>& cursor) {
    while (checkpoints_ > 0 && moves_at(checkpoints_ - 1) > moves) --checkpoints_;
    if (checkpoints_ == 0) return false;
    copy(position(checkpoints_ - 1), cursor);
    if (M::has_events) cursor.events = events(checkpoints_ - 1);
    cursor.fresh = cursor.control.count == 0;
    cursor.control.done = cursor.control.outcome.stopped = false;
    return true;
  }

 private:
  COSTATE_PORTABLE long long times_bytes() const { return 8LL * M::slot_times * capacity(); }
  /// Of the times and the checkpoints, which the numbers follow.
  COSTATE_PORTABLE long long head_bytes() const {
    return times_bytes() + checkpoint_slots * (position_bytes + event_bytes);
  }

  /// Field by field, since NVRTC would copy a whole struct byte by byte.
  template <class From, class To>
  static COSTATE_PORTABLE void copy(const From& from, To& to) {
    const auto& a = from.control;
    auto& b = to.control;
    b.origin = a.origin, b.stop = a.stop, b.size = a.size, b.reviewed = a.reviewed;
    b.count = a.count, b.limit = a.limit, b.controller = a.controller;
    b.outcome.stats = a.outcome.stats, b.outcome.probe_dropped = a.outcome.probe_dropped;
    if (M::detects_stiffness) b.stiffness = a.stiffness;
    to.t = from.t;
    COSTATE_EACH(i, M::width) to.y[i] = from.y[i], to.slope[i] = from.slope[i];
    COSTATE_EACH(g, M::scales) to.scales.scales[g] = from.scales.scales[g];
    if (M::scales > 0) to.scales.rounding_watch = from.scales.rounding_watch;
  }

  // Checkpoints are numbered by their age, oldest first.

  COSTATE_PORTABLE unsigned place_of(int number) const { return places_ >> 4 * number & 15; }

  COSTATE_PORTABLE void drop(int number) {
    const unsigned older = (1U << 4 * number) - 1;
    places_ = (places_ & older) | (places_ >> 4 & ~older) | place_of(number) << 4 * (checkpoint_slots - 1);
    --checkpoints_;
  }

  COSTATE_PORTABLE char* checkpoint(int number) const {
    return task_.tape + times_bytes() * task_.tape_lanes +
           (place_of(number) * task_.tape_lanes + lane_) * (position_bytes + event_bytes);
  }
  COSTATE_PORTABLE Saved& position(int number) const { return *reinterpret_cast<Saved*>(checkpoint(number)); }
  COSTATE_PORTABLE EventMemory<M>& events(int number) const {
    return *reinterpret_cast<EventMemory<M>*>(checkpoint(number) + (M::has_events ? position_bytes : 0));
  }
  COSTATE_PORTABLE unsigned moves_at(int number) const {
    const MemberOutcome::Counts& stats = position(number).control.outcome.stats;
    return stats.steps + stats.events;
  }

  const Task& task_;
  long long lane_;
  int checkpoints_ = 0;
  unsigned places_ =
      0x76543210;  // Four bits for each checkpoint say where it lies, so that none has to move.
  static_assert(checkpoint_slots == 8);
};

}  // namespace costate::detail::ensemble
