// What the host hands an ensemble kernel, and what it gets back. Freestanding.
#pragma once

#include "solvers/control/step_control.hpp"
#include "src/model/marks.hpp"

namespace costate::detail::ensemble {

/// Sums over members are formed in a fixed order: over a row, then over a group, then over all groups.
constexpr int row_members = 32, group_members = 4096;
constexpr int block_threads = 64;

/// An Outcome, in as few registers as will do.
struct MemberOutcome {
  struct Counts {
    unsigned steps = 0, rejected_steps = 0, rhs_evals = 0, events = 0;
  };

  double time = 0;
  float step = 0;
  Status status = Status::ok;
  Pass pass = Pass::forward;
  bool probe_dropped = false, stopped = false;
  bool stiff = false;  ///< Under the automatic method, this hands the member to a second kernel.
  Counts stats{};
  unsigned backward_evaluations = 0;
};

using Control = StepControl<MemberOutcome>;

/// The first columns of a row of sums over members. The shared parameters' gradient follows.
enum Total : int {
  total_loss,
  total_failed,
  total_spoilt,  ///< Members that failed after they had added to the gradient.
  total_probes_dropped,
  total_steps,
  total_rejected,
  total_evaluations,
  total_backward_steps,
  total_backward_evaluations,
  total_events,
  total_stopped,
  total_stiff,
  total_factorisations,
  total_backward_factorisations,
  totals,
};

/// Values that a batch gives: item i starts at data + i * stride numbers.
struct Column {
  const void* data = nullptr;
  long long stride = 0;
};

/// One chunk of members. Pointers to void are in the kernel's precision. The kernel's argument is this, then
/// a Column for each of the batch's, the tolerances and the parameters.
struct Task {
  long long members = 0;
  const double* times = nullptr;
  const int* order = nullptr;
  const long long* offsets = nullptr;  ///< Null if all members have the same `count` times.
  int count = 0;
  int breakpoint_count = 0;
  const double* breakpoints = nullptr;
  const double* starts = nullptr;  ///< Null if all start at `start`.
  double start = 0;
  const double* schedule = nullptr;
  const long long* schedule_offsets = nullptr;  ///< Null if all members have the same one.
  int closes = 0, skip_beyond_stop = 0;

  StepSettings settings{};
  double first_step = 0;  ///< Zero lets the member choose; fixed steps all have this size.
  unsigned max_steps = 0;
  int again = 0;                     ///< Members that `outcomes` holds as failed are left out.
  const void* parameters = nullptr;  ///< Where they are too many for the argument.

  void* states = nullptr;
  void* tangents = nullptr;
  void* by_given = nullptr;
  long long given_stride = 0;
  MemberOutcome* outcomes = nullptr;
  double* sums = nullptr;  ///< For each row of members.

  char* tape = nullptr;
  long long tape_lanes = 0;  ///< Members whose tapes are interleaved there.
  int tape_steps = 0;
};

struct GroupTask {
  const double* rows;
  double* groups;
  long long row_count, columns, entries;
};

/// Forms one entry of the groups' sums.
COSTATE_PORTABLE void sum_group(const GroupTask& task, long long entry) {
  constexpr int rows = group_members / row_members;
  if (entry >= task.entries) return;
  const long long first = entry / task.columns * rows,
                  count = task.row_count - first < rows ? task.row_count - first : rows;
  const double* column = task.rows + first * task.columns + entry % task.columns;
  double sum = 0;
#if defined(__CUDA_ARCH__)
#pragma unroll 16
#endif
  for (int row = 0; row < count; ++row) sum += column[row * task.columns];
  task.groups[entry] = sum;
}

constexpr int checkpoint_slots = 8;

/// What a checkpoint keeps of a Control: all that changes during a solve that goes well.
struct SavedControl {
  struct Report {
    MemberOutcome::Counts stats;
    bool probe_dropped;
  };

  double origin, stop, size, reviewed;
  unsigned count, limit;
  Controller controller;
  Report outcome;
  StiffnessTest stiffness;
};

/// Room for one checkpoint of a solve with `width` numbers of `bytes` bytes, and that many scales.
constexpr int checkpoint_bytes(int width, int bytes, int scales) {
  return static_cast<int>(sizeof(SavedControl)) + 16 + (2 * width * bytes + 7) / 8 * 8 +
         (scales + 1) * (8 * bytes + 16);
}

/// What a slot of the tape holds in double. Without events, only the first are there.
enum SlotTime : int { slot_start, slot_restarted, slot_next, slot_end, slot_output, slot_times };

}  // namespace costate::detail::ensemble
