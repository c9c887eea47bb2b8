// What the discrete adjoint of one member keeps of its solve. Freestanding.
#pragma once

#include "sensitivity/kernel/sums.hpp"
#include "solvers/drivers/kernel/member_loop.hpp"

namespace costate::detail::ensemble {

/// A member's latest moves, in a ring, and checkpoints from which the earlier ones can be taken again.
/// Checkpoints are evenly spaced; when their slots are full, every other one goes.
template <class M>
class Tape {
 public:
  using T = typename M::T;
  static constexpr int position_bytes = checkpoint_bytes(M::width, sizeof(T), M::scales),
                       event_bytes = M::has_events ? event_memory_bytes(M::live, M::guards) : 0;
  static_assert(position_bytes % 8 == 0 && event_bytes % 8 == 0, "a GPU needs its doubles aligned");
  static_assert(sizeof(Position<M>) <= position_bytes &&
                sizeof(EventMemory<M>) <= event_memory_bytes(M::live, M::guards));

  COSTATE_PORTABLE Tape(const Task& task, long long lane)
      : task_(task), lane_(lane), offset_(lane * bytes()), spacing_(task.tape_steps) {}

  COSTATE_PORTABLE unsigned capacity() const { return task_.tape_steps; }

  /// Forgets the checkpoints.
  COSTATE_PORTABLE void clear() { spacing_ = capacity(); }

  /// `stages` says how many have been evaluated.
  COSTATE_PORTABLE void write(unsigned slot, const Step<M, M::width>& step, bool restarted,
                              int stages) const {
    time(slot) = step.t;
    if constexpr (M::slot_times > slot_restarted) time(slot, slot_restarted) = restarted ? 1 : 0;
    COSTATE_EACH(i, M::rows) number(slot, i) = step.y0[i];
    COSTATE_EACH(s, M::kept_stages) {
      if (s < stages) COSTATE_EACH(i, M::rows) stage(slot, s, i) = step.k[s][i];
      if (s < stages && s > 0)
        COSTATE_ENTRIES(i, M::activations) stage(slot, s, M::rows + i) = step.k[s][M::width + i];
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
        memory())[(static_cast<long long>(slot) * M::slot_times + which) * lanes() + lane()];
  }

  COSTATE_PORTABLE T& number(unsigned slot, int entry) const {
    char* numbers = memory() + head_bytes() * lanes();
    return reinterpret_cast<T*>(
        numbers)[(static_cast<long long>(slot) * M::slot_numbers + entry) * lanes() + lane()];
  }

  /// Of a stage's slope, and then its activations.
  COSTATE_PORTABLE T& stage(unsigned slot, int s, int entry) const {
    return number(slot, M::rows + s * (M::rows + M::activations) + entry);
  }

  /// Keeps the cursor if a checkpoint is due. The start needs none.
  COSTATE_PORTABLE void offer(const Cursor<M>& cursor) {
    if (cursor.moves() % spacing_ != 0) return;
    if (cursor.moves() / spacing_ <= checkpoint_slots)
      return store(cursor, cursor.events, cursor.moves() / spacing_);
    COSTATE_STAGES
    for (int number = 1; 2 * number <= checkpoint_slots; ++number)
      store(position(2 * number), events(2 * number), number);
    spacing_ *= 2;
  }

  /// Moves to the last checkpoint at or before `moves`. False if that is the start.
  COSTATE_PORTABLE bool rewind(unsigned moves, Cursor<M>& cursor) const {
    if (moves < spacing_) return false;
    copy(position(moves / spacing_), cursor);
    if (M::has_events) cursor.events = events(moves / spacing_);
    return true;
  }

 private:
  // A GPU interleaves its members' tapes. A CPU lays those of a thread one after the other.
  static constexpr bool interleaved = Warp::size > 1;
  COSTATE_PORTABLE long long lanes() const { return interleaved ? task_.tape_lanes : 1; }
  COSTATE_PORTABLE long long lane() const { return interleaved ? lane_ : 0; }
  COSTATE_PORTABLE char* memory() const { return task_.tape + (interleaved ? 0 : offset_); }
  COSTATE_PORTABLE long long times_bytes() const { return 8LL * M::slot_times * capacity(); }
  /// Of the times and the checkpoints, which the numbers follow.
  COSTATE_PORTABLE long long head_bytes() const {
    return times_bytes() + checkpoint_slots * (position_bytes + event_bytes);
  }
  COSTATE_PORTABLE long long bytes() const {
    return head_bytes() + (sizeof(T) * M::slot_numbers * capacity() + 7) / 8 * 8;
  }

  /// Field by field: NVRTC would copy the whole byte by byte.
  static COSTATE_PORTABLE void copy(const Position<M>& from, Position<M>& to) {
    to.t = from.t, to.size = from.size, to.origin = from.origin, to.stop = from.stop;
    to.steps = from.steps, to.rejected = from.rejected, to.evaluations = from.evaluations,
    to.grid = from.grid;
    to.controller = from.controller, to.probe_dropped = from.probe_dropped;
    COSTATE_EACH(i, M::width) to.y[i] = from.y[i], to.slope[i] = from.slope[i];
    to.limit = from.limit;
    to.reviewed = from.reviewed;
    COSTATE_EACH(i, M::scales) to.scales.rows[i] = from.scales.rows[i];
    if (M::scales > 0) to.scales.watch = from.scales.watch;
    if (M::detects_stiffness) to.stiffness = from.stiffness;
  }

  COSTATE_PORTABLE void store(const Position<M>& from, const EventMemory<M>& memory, unsigned number) const {
    copy(from, position(number));
    if (M::has_events) events(number) = memory;
  }

  COSTATE_PORTABLE char* checkpoint(unsigned number) const {
    return memory() + times_bytes() * lanes() +
           ((number - 1) * lanes() + lane()) * (position_bytes + event_bytes);
  }
  COSTATE_PORTABLE Position<M>& position(unsigned number) const {
    return *reinterpret_cast<Position<M>*>(checkpoint(number));
  }
  COSTATE_PORTABLE EventMemory<M>& events(unsigned number) const {
    return *reinterpret_cast<EventMemory<M>*>(checkpoint(number) + (M::has_events ? position_bytes : 0));
  }

  const Task& task_;
  long long lane_, offset_;
  unsigned spacing_;
};

}  // namespace costate::detail::ensemble
